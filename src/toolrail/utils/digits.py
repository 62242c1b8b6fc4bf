"""Numbers with more digits than the 15 that a float keeps for certain."""

import json
from decimal import Decimal
from typing import Any

from toolrail.errors import ToolError, ToolErrorType

_LARGE = 1e13
"""From here on, those digits no longer reach the hundredths."""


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
