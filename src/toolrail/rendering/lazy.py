"""Reads the lazy parts of an output, such as generators and cursors, while they can still be read."""

from collections.abc import Iterator
from copy import copy
from dataclasses import is_dataclass
from functools import lru_cache
from io import IOBase
from itertools import islice
from typing import Any

from toolrail.rendering.pydantic_models import schema_nodes
from toolrail.rendering.writer import is_plain

MAX_ITEMS = 1_000_000


def materialize(output: Any, inside: tuple[int, ...] = ()) -> Any:
    """Turn each iterator in an output into a list, so that all who read it get the same items.

    Call it in the thread where the tool ran. Nothing is changed: what holds an iterator is copied.
    """
    if is_plain(output, _is_eager) or id(output) in inside or len(inside) > 100:
        return output
    kind = type(output)
    inside = (*inside, id(output))
    if isinstance(output, Iterator):
        output = _read(output)
    if isinstance(output, list | tuple):
        items = [materialize(item, inside) for item in output]
        if all(new is old for new, old in zip(items, output, strict=True)):
            return output
        return output._make(items) if hasattr(output, "_make") else tuple(items) if kind is tuple else items
    if _is_query_set(kind):
        len(output)  # It keeps its rows from now on, and an event loop's thread would be refused them.
        return output
    members = output if isinstance(output, dict) else getattr(output, "__dict__", {})
    read = {name: materialize(member, inside) for name, member in members.items()}
    if all(read[name] is members[name] for name in read):
        return output
    twin = copy(output)
    (twin if isinstance(twin, dict) else vars(twin)).update(read)
    return twin


def _read(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise OverflowError(f"The tool yielded over {MAX_ITEMS} items.")
    return items


def _is_query_set(cls: type) -> bool:
    return any(base.__name__ == "QuerySet" and base.__module__.startswith("django.") for base in cls.__mro__)


@lru_cache(maxsize=1024)
def _is_eager(cls: type) -> bool:
    """Tell whether a class's instances can hold nothing lazy that we would read."""
    if hasattr(cls, "__mapper__") or issubclass(cls, IOBase):
        return True
    if hasattr(cls, "__pydantic_core_schema__"):  # Validation has made lists of all but these.
        return not any(node.get("type") in ("generator", "any") for node in schema_nodes(cls))
    return not (issubclass(cls, (Iterator, dict, list, tuple)) or is_dataclass(cls) or _is_query_set(cls))
