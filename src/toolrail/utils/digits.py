"""Numbers with more digits than the 15 that a float keeps for certain."""

import json
import re
from decimal import Decimal
from typing import Any, Self

from toolrail.errors import ToolError, ToolErrorType

_LARGE = 1e13
"""From here on, those digits no longer reach the hundredths."""


_MANY_DIGITS = re.compile(r"[0-9][0-9._]{15}")


class LongNumber(float):
    """This float keeps the digits that it has lost. SDKs and `json` take it as any other, unlike a `Decimal`."""

    exact: Decimal

    @classmethod
    def of(cls, exact: Decimal) -> Self:
        number = cls(exact)
        number.exact = exact
        return number


def may_be_rounded(text: str) -> bool:
    """Tell quickly whether a text may hold a number that a float would round."""
    return _MANY_DIGITS.search(text) is not None


def keeping_digits(text: str) -> float:
    """Read a number, as a `LongNumber` if a float would round it."""
    number = _number(text)
    return LongNumber.of(number) if isinstance(number, Decimal) else number


def read_wire(data: str | bytes) -> Any:
    """Read JSON that a provider sent, so that `exact_json` can write its numbers as they came."""
    return json.loads(data, parse_float=keeping_digits)


def has_long_number(value: Any) -> bool:
    """Tell whether there is a `LongNumber` anywhere in a JSON value."""
    if isinstance(value, dict | list):
        return any(map(has_long_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, LongNumber)


def exact_json(value: Any) -> str:
    """Write JSON in which a number keeps every digit, which an amount of money may need."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(str(key))}: {exact_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(exact_json, value)) + "]"
    value = value.exact if isinstance(value, LongNumber) else value
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def read_exactly(text: str | bytes) -> Any:
    """Read JSON that a person sent. A number that a float would round becomes a `Decimal`."""
    return json.loads(text, parse_float=_number)


def _number(text: str) -> float | Decimal:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def refuse_rounded(value: Any) -> None:
    """Raise `ToolError` for a large number that has used up a float's digits. Imported tools pass floats on."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_rounded(item)
    elif isinstance(value, float) and abs(value) >= _LARGE and float(f"{value:.15g}") != value:
        raise ToolError(
            f"A number near {value:.6g} has too many digits to be sent exactly, so the call did not run. "
            "Only a whole number, written with no point or exponent, may have more than 15.",
            type=ToolErrorType.VALIDATION,
        )
