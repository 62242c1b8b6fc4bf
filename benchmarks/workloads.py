"""The functions that every library is given."""

import asyncio
import inspect
import threading
import time
import types
from typing import Literal

from pydantic import BaseModel, Field

ARGS = '{"city": "Tokyo", "days": 3, "metric": true}'


def weather(city: str, days: int = 1, metric: bool = True) -> dict:
    """Get the forecast for a city.

    Args:
        city: Name of the city.
        days: Number of days ahead.
        metric: Whether to use metric units.
    """
    return {"city": city, "days": days, "temp": 21.5}


async def aweather(city: str, days: int = 1, metric: bool = True) -> dict:
    return {"city": city, "days": days, "temp": 21.5}


aweather.__doc__ = weather.__doc__


class Address(BaseModel):
    street: str
    city: str
    postcode: str | None = None


class Item(BaseModel):
    sku: str
    quantity: int = Field(ge=1)


class Order(BaseModel):
    items: list[Item]
    ship_to: Address
    speed: Literal["slow", "fast"] = "slow"


def place(order: Order, note: str = "") -> str:
    """Place an order.

    Args:
        order: What to order.
        note: Note for the courier.
    """
    return "ok"


class Gauge:
    """Counts finished calls and the peak number running at once."""

    lock, now, peak, done = threading.Lock(), 0, 0, 0

    def __enter__(self):
        with self.lock:
            self.now += 1
            self.peak = max(self.peak, self.now)

    def __exit__(self, *exc):
        with self.lock:
            self.now -= 1
            self.done += 1


GAUGE = Gauge()


def nap(n: int) -> str:
    """Sleep for 50 ms.

    Args:
        n: Index of the call.
    """
    with GAUGE:
        time.sleep(0.05)
    return "ok"


async def anap(n: int) -> str:
    with GAUGE:
        await asyncio.sleep(0.05)
    return "ok"


anap.__doc__ = nap.__doc__


def clone(fn, name):
    """A new function object, so that caches keyed on the function do not hit."""
    new = types.FunctionType(fn.__code__, fn.__globals__, name, fn.__defaults__)
    new.__qualname__, new.__doc__ = name, fn.__doc__
    new.__annotations__ = dict(fn.__annotations__)
    return new


is_async = inspect.iscoroutinefunction
