"""An output that a program reads as plain JSON, while the model reads more."""

from operator import attrgetter
from typing import Any

from toolrail.rendering import register_renderer


class _PresentedDict(dict[str, Any]):
    shown: Any


class _PresentedList(list[Any]):
    shown: Any


register_renderer(_PresentedDict, attrgetter("shown"))
register_renderer(_PresentedList, attrgetter("shown"))


def presented(output: Any, shown: Any) -> Any:
    """Return a value that equals `output` and is rendered as `shown`. Only an object or a list can be both."""
    if not isinstance(output, dict | list):
        return shown
    both = _PresentedDict(output) if isinstance(output, dict) else _PresentedList(output)
    both.shown = shown
    return both
