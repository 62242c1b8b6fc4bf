"""Requests, the right call for each, and the slips that are planted in it. Model-written."""

import json
from datetime import date
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

Count = Annotated[int, Field(gt=0)]


class Address(BaseModel):
    street: str
    city: str


def refund(order_id: Count, reason: Literal["damaged", "late", "unwanted"], notify: bool = True):
    """Refund an order."""


def ship(sku: str, quantity: Count, speed: Literal["standard", "express"] = "standard", gift_wrap: bool = False):
    """Ship a product."""


def book_table(guests: Count, day: date, area: Literal["inside", "terrace"] = "inside"):
    """Book a table."""


def transfer(amount: Count, recipient: str, currency: Literal["USD", "EUR", "GBP"] = "USD", instant: bool = False):
    """Send money."""


def open_ticket(customer_id: Count, topic: Literal["billing", "login", "delivery"], urgent: bool = False):
    """Open a support ticket."""


def set_thermostat(room: str, degrees: Count, mode: Literal["heat", "cool"] = "heat"):
    """Set a room's temperature."""


def export_report(year: Count, file_type: Literal["csv", "pdf"] = "csv", compress: bool = False):
    """Export a yearly report."""


def scale_service(service: str, replicas: Count, region: Literal["us", "eu", "asia"] = "us", dry_run: bool = False):
    """Change how many replicas a service has."""


def invite_user(email: str, team_id: Count, role: Literal["viewer", "editor", "admin"] = "viewer"):
    """Invite somebody to a team."""


def print_document(path: str, copies: Count, paper: Literal["A4", "A3"] = "A4", color: bool = True):
    """Print a document."""


def send_parcel(address: Address, kilos: Count, carrier: Literal["post", "courier"] = "post"):
    """Send a parcel."""


def tag_photo(photo_id: Count, tags: list[str], visibility: Literal["public", "private"] = "public"):
    """Add tags to a photo."""


class Request(NamedTuple):
    function: object
    prompt: str
    right: dict
    near_miss: dict
    """A value that a model might write for the function's `Literal` parameter."""


REQUESTS = [
    Request(refund, "Refund order 1042, which arrived damaged. Do not notify the customer.",
            {"order_id": 1042, "reason": "damaged", "notify": False}, {"reason": "broken"}),
    Request(ship, "Ship 3 of product A-17 by express, gift wrapped.",
            {"sku": "A-17", "quantity": 3, "speed": "express", "gift_wrap": True}, {"speed": "fast"}),
    Request(book_table, "Book a table for 4 guests on 2030-05-17, on the terrace.",
            {"guests": 4, "day": "2030-05-17", "area": "terrace"}, {"area": "outside"}),
    Request(transfer, "Send 250 euros to Maria as an instant transfer.",
            {"amount": 250, "recipient": "Maria", "currency": "EUR", "instant": True}, {"currency": "euros"}),
    Request(open_ticket, "Open an urgent billing ticket for customer 88.",
            {"customer_id": 88, "topic": "billing", "urgent": True}, {"topic": "invoice"}),
    Request(set_thermostat, "Cool the kitchen to 19 degrees.",
            {"room": "kitchen", "degrees": 19, "mode": "cool"}, {"mode": "cooling"}),
    Request(export_report, "Export the 2029 report as a compressed PDF.",
            {"year": 2029, "file_type": "pdf", "compress": True}, {"file_type": ".pdf"}),
    Request(scale_service, "As a dry run, scale checkout to 6 replicas in the eu region.",
            {"service": "checkout", "replicas": 6, "region": "eu", "dry_run": True}, {"region": "europe"}),
    Request(invite_user, "Invite sam@example.com to team 12 as an editor.",
            {"email": "sam@example.com", "team_id": 12, "role": "editor"}, {"role": "edit"}),
    Request(print_document, "Print 5 copies of plan.pdf on A3 paper, without color.",
            {"path": "plan.pdf", "copies": 5, "paper": "A3", "color": False}, {"paper": "A3 paper"}),
    Request(send_parcel, "Send a parcel of 7 kilos by courier to the street 9 Elm Road in the city Leeds.",
            {"address": {"street": "9 Elm Road", "city": "Leeds"}, "kilos": 7, "carrier": "courier"},
            {"carrier": "by courier"}),
    Request(tag_photo, "Tag photo 301 with beach and sunset, and keep it private.",
            {"photo_id": 301, "tags": ["beach", "sunset"], "visibility": "private"}, {"visibility": "hidden"}),
]  # fmt: skip


def slips(request):
    """{kind of slip: (the tool's name, its arguments as text)}"""
    name, right = request.function.__name__, request.right
    first, *_, last = right
    number = next(key for key, value in right.items() if type(value) is int)

    def renamed(old, new):
        return {new if key == old else key: value for key, value in right.items()}

    arguments = {
        "words for a number": right | {number: f"about {right[number]}"},
        "out of range": right | {number: -right[number]},
        "not in the enum": right | request.near_miss,
        "required argument missing": {key: value for key, value in right.items() if key != number},
        "required name misspelt": renamed(first, first + "s"),
        "optional name misspelt": renamed(last, last[:-1]),
        "invented argument": right | {"confirm": True},
    }
    return {kind: (name, json.dumps(each)) for kind, each in arguments.items()} | {
        "cut off": (name, json.dumps(right)[:-4]),
        "tool's name misspelt": (name + "s", json.dumps(right)),
    }
