"""Looks at what pydantic models really hold, where pydantic would not warn of another class than they declare.

That may be a subclass which hides a field, or anything at all that has been assigned. The look goes by columns, so that
one field of many rows is read in one call.
"""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

from toolrail.rendering.converters import converter_for, is_flat, layout_of, own_words
from toolrail.rendering.hidden import declared_fields
from toolrail.rendering.pydantic_models import SCALARS, Layout

_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})
_SHALLOW = 3
"""Down to this depth nothing is done about cycles, since that costs more than the look itself."""


def holds_only_declared(value: Any) -> bool:
    """Check a value that is made of lists, dicts and native classes."""
    seen: dict[int, dict[int, Any]] = {}
    columns: list[tuple[list[Any], Layout | None, int]] = [([value], None, 0)]
    while columns:
        column, outer, depth = columns.pop()
        kinds = set(map(type, column))
        for kind in kinds - SCALARS:
            layout = outer or layout_of(kind)  # The outermost model says what is declared.
            names = layout.get(kind) if layout else None
            if not names and kind not in _CONTAINERS:
                if outer and names is None and not _has_no_fields(kind):
                    return False
                continue
            instances = column if len(kinds) == 1 else [each for each in column if type(each) is kind]
            if depth > _SHALLOW:
                instances = _unseen(instances, seen.setdefault(id(layout), {}))
            try:
                parts = [map(attrgetter(name), instances) for name in names] if names else [_items(kind, instances)]
                columns += [(list(part), layout, depth + 1 if layout else 0) for part in parts]
            except Exception:  # A field was never set, or a computed one has raised.
                return False
    return True


def _has_no_fields(cls: type) -> bool:
    return not declared_fields(cls) and (is_flat(cls) or converter_for(cls) is own_words)


def _unseen(values: list[Any], seen: dict[int, Any]) -> list[Any]:
    new = {id(each): each for each in values if id(each) not in seen}
    seen.update(new)
    return list(new.values())


def _items(kind: type, containers: list[Any]) -> Iterable[Any]:
    return chain(*containers, *map(dict.values, containers)) if kind is dict else chain.from_iterable(containers)
