"""Defaults that a factory makes anew at each validation, such as an id or today's date."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

Path = tuple[str | int, ...]
Made = Sequence[tuple[Sequence[str | int], Any]]
"""Where in the arguments each belongs, and its value as JSON."""


def may_make_defaults(schema: JsonObject) -> bool:
    """A factory's field is optional, yet has no default to show."""
    return any(
        isinstance(field, dict) and "default" not in field and name not in node.get("required", ())
        for node in nodes(schema)
        for name, field in node.get("properties", {}).items()
    )


def made_defaults(schema: JsonObject, validate: Callable[[JsonObject], Any], data: JsonObject, values: Any) -> Made:
    """What to add to `data` so that it gives these very `values` again. One that JSON cannot carry is left out."""
    fixed = {(name,) for name, node in schema.get("properties", {}).items() if node is True or "default" in node}

    def unsent(root: Any) -> dict[Path, Any]:
        found = _unsent(data, getattr(root, "instance", root), ())
        return {path: value for path, value in found if path not in fixed and not _is_empty(value)}

    first, made = unsent(values), []
    for name in dict.fromkeys(path[-1] for path in first):
        with suppress(Exception):
            group = [(path, to_jsonable_python(first[path], by_alias=True)) for path in first if path[-1] == name]
            again = unsent(validate(completed(data, group)))
            made += group if all(again[path] == first[path] for path, _ in group) else []
    return made


def completed(data: JsonObject, made: Made) -> JsonObject:
    """`data`, with each of `made` wherever it has a place for one and has none of its own."""
    whole = deepcopy(data) if made else data
    for (*steps, name), value in made:
        with suppress(LookupError, TypeError, AttributeError):
            place: Any = whole
            for step in steps:
                place = place[step]
            place.setdefault(name, value)
    return whole


def _unsent(sent: Any, value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if getattr(value, "__pydantic_root_model__", False):
        yield from _unsent(sent, value.root, path)
    elif isinstance(sent, list) and isinstance(value, list | tuple):
        for index, (item, built) in enumerate(zip(sent, value, strict=False)):
            yield from _unsent(item, built, (*path, index))
    elif isinstance(sent, dict):
        for keys, built, is_made in _members(sent, value):
            if (key := next((key for key in keys if key in sent), None)) is not None:
                yield from _unsent(sent[key], built, (*path, key))
            elif is_made:
                yield (*path, keys[0]), built


def _members(sent: JsonObject, value: Any) -> Iterator[tuple[list[str], Any, bool]]:
    """Of each member: the keys that it may be sent under, its value, and whether a factory would make it."""
    if isinstance(value, dict):
        is_text = all(type(key) is str for key in value)
        for key, item in value.items() if is_text else zip(sent, value.values(), strict=False):
            yield [key], item, True
        return
    declared: dict[str, Any] = {field.name: field for field in fields(value)} if is_dataclass(value) else {}
    declared |= getattr(type(value), "__pydantic_fields__", {})
    for name, entry in declared.items():
        field = entry.default if hasattr(entry.default, "default_factory") else entry  # A dataclass may hold a Field().
        alias = getattr(field, "validation_alias", None)
        keys = [key for key in getattr(alias, "choices", [alias]) if isinstance(key, str)]
        yield [*keys, name], getattr(value, name, None), field.default_factory not in (None, MISSING)


def _is_empty(value: Any) -> bool:
    """`default_factory=list` is common, and gives the same each time."""
    return type(value) in (list, dict, set) and not value
