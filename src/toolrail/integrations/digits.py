"""Imported tools pass numbers on as floats, which keep 15 digits for certain."""

from typing import Any

from toolrail.errors import ToolError, ToolErrorType

_LARGE = 1e13
"""From here on, those digits no longer reach the hundredths."""


def refuse_rounded(value: Any) -> None:
    """Raises `ToolError` if there is a large number in `value` that has used up a float's digits."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            refuse_rounded(item)
    elif isinstance(value, float) and abs(value) >= _LARGE and float(f"{value:.15g}") != value:
        raise ToolError(
            f"A number near {value:.6g} has too many digits to be sent exactly, so the call did not run. "
            "Only a whole number, written with no point or exponent, may have more than 15.",
            type=ToolErrorType.VALIDATION,
        )
