"""A shop with money and dates. Its tools can also be called as plain functions, by a script that CPython runs."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from toolrail import ToolError, tool

Status = Literal["open", "shipped", "delivered", "cancelled"]


class Line(BaseModel):
    sku: str
    quantity: int
    unit_price: Decimal


class Order(BaseModel):
    id: int
    customer_id: int
    status: Status
    placed_at: datetime
    promised: date
    delivered: date | None
    lines: list[Line]
    shipping: Decimal
    total: Decimal
    note: str | None


class Customer(BaseModel):
    id: int
    name: str
    email: str
    tier: Literal["basic", "gold"]
    joined: date
    cards: list[str]


class Receipt(BaseModel):
    id: str
    amount: Decimal


class Slot(BaseModel):
    day: date
    starts: time
    lasts: timedelta


def _order(number):
    placed = date.today() - timedelta(days=4 * number)
    status = ("delivered", "open", "delivered", "shipped", "delivered", "cancelled")[number % 6]
    lines = [
        Line(sku=f"SKU-{(number + n) % 5 + 1}", quantity=n + 1, unit_price=Decimal("7.25") * (number + n))
        for n in range(number % 3 + 1)
    ]
    return Order(
        id=number,
        customer_id=number % 4 + 1,
        status=status,
        placed_at=datetime.combine(placed, time(9, 30), UTC),
        promised=placed + timedelta(days=3),
        delivered=placed + timedelta(days=number % 9) if status == "delivered" else None,
        lines=lines,
        shipping=Decimal("4.50"),
        total=sum(line.quantity * line.unit_price for line in lines) + Decimal("4.50"),
        note=(None, "Gift, leave at the door", "Arrived damaged")[number % 3],
    )


class Market:
    def __init__(self):
        self.writes = []
        orders = {number: _order(number) for number in range(1, 13)}

        @tool(effect="read")
        def list_orders(status: Status | None = None, since: date | None = None) -> list[Order]:
            """List the orders, or those with a status, or those placed on or after a day."""
            wanted = [order for order in orders.values() if status in (None, order.status)]
            return [order for order in wanted if not since or order.placed_at.date() >= since]

        @tool(effect="read")
        def get_customer(customer_id: int) -> Customer:
            """Look a customer up."""
            if not 1 <= customer_id <= 4:
                raise ToolError("No such customer.")
            name = ("Ann Lee", "Bo Chen", "Cy Diaz", "Di Roy")[customer_id - 1]
            return Customer(
                id=customer_id,
                name=name,
                email=f"{name[:2].lower()}@example.com",
                tier=("basic", "gold")[customer_id % 2],
                joined=date(2020 + customer_id, 3 * customer_id, 15),
                cards=["expired", "visa", "amex"][customer_id % 2 :],
            )

        @tool(effect="read")
        def stock_levels() -> dict:
            """Give each SKU's `count` in stock, and its `cost`."""
            return {f"SKU-{n}": {"count": 3 * (n - 1), "cost": Decimal("2.10") * n} for n in range(1, 6)}

        @tool(effect="read")
        def delivery_slots(day: date) -> list[Slot]:
            """List a day's free delivery slots."""
            return [Slot(day=day, starts=time(hour), lasts=timedelta(minutes=10 * hour)) for hour in (9, 12, 15)]

        @tool(approve=True)
        def refund(order_id: int, amount: Decimal, reason: str = "") -> Receipt:
            """Pay money back, in euros."""
            self.writes.append(("refund", order_id, amount, reason))
            return Receipt(id=f"R{order_id}", amount=amount)

        @tool(approve=True)
        def charge_card(customer_id: int, card: str, amount: Decimal) -> bool:
            """Charge one of a customer's cards, and tell whether that worked."""
            self.writes.append(("charge_card", customer_id, card, amount))
            return card != "expired"

        @tool(effect="write")
        def send_email(to: str, subject: str, body: str) -> None:
            """Send an email."""
            self.writes.append(("send_email", to, subject, body))

        @tool(effect="write", undo=lambda arguments, output: None)
        def book_delivery(order_id: int, at: datetime) -> str:
            """Book an order's delivery, and give the booking's code."""
            self.writes.append(("book_delivery", order_id, at))
            return f"B{order_id}"

        self.tools = [list_orders, get_customer, stock_levels, delivery_slots]
        self.tools += [refund, charge_card, send_email, book_delivery]
