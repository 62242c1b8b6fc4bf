"""Checks of what a program passes in, and a hint for a name that is misspelt."""

import inspect
import re
from collections.abc import Collection, Iterable
from typing import Any

from toolrail.errors import UsageError

MAX_NAME_LENGTH = 255


def require(holds: object, rule: str) -> None:
    if not holds:
        raise UsageError(f"{rule}.")


def require_positive(name: str, number: object) -> None:
    is_positive = isinstance(number, int | float) and not isinstance(number, bool) and 0 < number < 1e9
    require(number is None or is_positive, f"{name} must be a number above 0, or None")


def require_count(name: str, number: object) -> None:
    require(isinstance(number, int) and number >= 0, f"{name} must be 0 or more, as a whole number")


def require_sync(name: str, function: object) -> None:
    require(not inspect.iscoroutinefunction(function), f"{name} cannot be an async function")


def takes(function: object, count: int) -> bool:
    """Tell whether it is a function that can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))  # type: ignore[arg-type]
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def require_rate(rate: object) -> None:
    pattern = r"[1-9]\d* ?(/|per) ?([1-9]\d* ?)?(second|minute|hour|day)s?"
    require(isinstance(rate, str) and re.fullmatch(pattern, rate), f'A rate limit looks like "10/minute", not {rate!r}')


def exception_classes(name: str, given: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    are_classes = all(isinstance(item, type) and issubclass(item, BaseException) for item in classes)
    require(are_classes, f"{name} takes exception classes")
    return classes


def require_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise UsageError(f"{what} must be a string of 1 to {MAX_NAME_LENGTH} printable characters.")


def require_known_options(where: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"{where} has no option {name!r}. {nearest(name, list(known))}")


def close_names(name: str, names: list[str]) -> list[str]:
    from difflib import get_close_matches

    by_lower = {known.lower(): known for known in names}
    return [by_lower[match] for match in get_close_matches(name[:128].lower(), by_lower)]


def nearest(name: str, names: list[str]) -> str:
    """Write a hint for a name that does not exist."""
    close = close_names(name, names)
    if close:
        return f"Did you mean {' or '.join(close)}?"
    return f"Known: {', '.join(names[:20])}{', ...' * (len(names) > 20)}." if names else "There are none."


def first_fault(error: Exception, *within: str, separator: str = ".") -> str:
    """Describe an error in a line. Of pydantic's, only the first fault is named: its own text shows secret values."""
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors()[0]
    place = separator.join([*within, *map(str, fault["loc"])])
    problem = fault["msg"].removeprefix("Value error, ")
    return f"{place}: {problem}." if place else f"{problem}."
