"""The functions that every library is given."""

import asyncio
import inspect
import json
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


class Line(BaseModel):
    sku: str
    count: int
    price: float


class Cart(BaseModel):
    lines: list[Line]
    note: str | None = None


class CheckOutArguments(BaseModel):
    cart: Cart


def check_out(cart: Cart) -> int:
    """Pay for a cart.

    Args:
        cart: What to pay for.
    """
    return len(cart.lines)


def cart_of(size):
    return json.dumps({"cart": {"lines": [{"sku": "A-1", "count": n, "price": 2.5} for n in range(size)]}})


class WeatherArguments(BaseModel):
    city: str
    days: int = 1
    metric: bool = True


def sdk_responses():
    """One call of `weather`, as each provider's SDK returns it."""
    from anthropic.types import Message
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion

    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": ARGS}}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    block = {"type": "tool_use", "id": "c", "name": "weather", "input": json.loads(ARGS)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    content = {"role": "model", "parts": [{"function_call": {"name": "weather", "args": json.loads(ARGS)}}]}
    return {
        "openai-chat": ChatCompletion(id="r", created=1, model="m", object="chat.completion", choices=[choice]),
        "anthropic": Message(
            id="r", model="m", role="assistant", type="message", stop_reason="tool_use", usage=usage, content=[block]
        ),
        "gemini": GenerateContentResponse(candidates=[{"finish_reason": "STOP", "content": content}]),
    }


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
