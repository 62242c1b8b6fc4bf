"""Finds the defaults that a factory makes anew at each validation, such as an id or today's date.

A call is stored as the JSON that was sent, and is validated again when it is approved or retried. A factory would then
make another id than the one that a person saw. So what factories made is written back into the arguments. Dumping the
validated values would not do, since that loses secrets and aliases.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail.schema.validation.problems import Path
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

GeneratedDefaults = Sequence[tuple[Sequence[str | int], Any]]
"""Where in the arguments each belongs, and its value as JSON."""
WireNames = Mapping[str, Sequence[str]]
"""What the TypedDict fields of each name are sent under. Unlike a model, a validated dict does not know its aliases."""
UNSENT: Any = object()


def generated_defaults(
    schema: JsonObject, names: WireNames, validate: Callable[[JsonObject], Any], data: JsonObject, values: Any
) -> GeneratedDefaults:
    """List what to add to `data` so that it gives these very `values` again. What JSON cannot carry is left out."""
    fixed = {(name,) for name, node in schema.get("properties", {}).items() if node is True or "default" in node}

    def unsent(root: Any) -> dict[Path, Any]:
        found = _unsent(data, getattr(root, "instance", root), (), names)
        return {path: value for path, value in found if path not in fixed and not _is_empty(value)}

    first, generated = unsent(values), []
    for paths in _by_field(schema, first) if first else ():
        with suppress(Exception):
            group = [(path, to_jsonable_python(first[path], by_alias=True)) for path in paths]
            again = unsent(validate(completed(data, group)))
            generated += group if all(again[path] == first[path] for path, _ in group) else []
    return generated


def completed(data: JsonObject, generated: GeneratedDefaults) -> JsonObject:
    """Copy `data`, with each of `generated` wherever it has a place for one and no value of its own."""
    whole = deepcopy(data) if generated else data
    for (*steps, name), value in generated:
        with suppress(LookupError, TypeError, AttributeError):
            place: Any = whole
            for step in steps:
                place = place[step]
            place.setdefault(name, value)
    return whole


def given_fields(sent: JsonObject, value: Any, names: WireNames) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the JSON and the value of each field that no factory has made. Any other key stays JSON."""
    others = dict(sent)
    for keys, built, places in _members(sent, value, names):
        key = next((key for key in keys if key in sent), None)
        if key is not None:
            others.pop(key, None)
            yield keys[-1], sent[key], built
        elif not places:
            yield keys[-1], UNSENT, built
    yield from ((key, raw, raw) for key, raw in others.items())


def defaults_of(kind: type) -> Mapping[str, Any]:
    """Give the default of each field of a model or a dataclass. Where it has no fixed one, no value equals this."""
    return {name: fixed_default(field) for name, field in _declared(kind).items()}


def factory_fields_of(kind: type) -> set[str]:
    """Name the fields of a model or a dataclass that a factory may fill."""
    return {name for name, field in _declared(kind).items() if field.default_factory not in (None, MISSING)}


def fixed_default(field: Any) -> Any:
    """Give the default of a `Field()`. A factory of empty containers makes the same one each time."""
    return field.default_factory() if field.default_factory in (list, dict, set) else field.default


def _declared(kind: type) -> dict[str, Any]:
    """Give the fields of a model or a dataclass. A dataclass may hold a `Field()` as a default."""
    declared: dict[str, Any] = {field.name: field for field in fields(kind)} if is_dataclass(kind) else {}
    declared |= getattr(kind, "__pydantic_fields__", {})
    return {name: each.default if hasattr(each.default, "default_factory") else each for name, each in declared.items()}


def _by_field(schema: JsonObject, paths: Iterable[Path]) -> Iterable[list[Path]]:
    """Group paths by a field's name and its parent's, so that a long list costs one trial and not one for each item."""
    named = {name for node in nodes(schema) for name in node.get("properties", ())}
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        parents = [step for step in path[:-1] if step in named]
        groups.setdefault((*parents[-1:], path[-1]), []).append(path)
    return groups.values()


def _unsent(sent: Any, value: Any, path: Path, names: WireNames) -> Iterator[tuple[Path, Any]]:
    """Yield the path and the value of each field that was not sent, and that a factory may have made."""
    if getattr(value, "__pydantic_root_model__", False):
        yield from _unsent(sent, value.root, path, names)
    elif isinstance(sent, list) and isinstance(value, list | tuple):
        for index, (item, built) in enumerate(zip(sent, value, strict=False)):
            yield from _unsent(item, built, (*path, index), names)
    elif isinstance(sent, dict):
        for keys, built, places in _members(sent, value, names):
            key = next((key for key in keys if key in sent), None)
            if key is not None:
                yield from _unsent(sent[key], built, (*path, key), names)
            else:
                yield from (((*path, place), built) for place in places)


def _members(sent: JsonObject, value: Any, names: WireNames) -> Iterator[tuple[Sequence[str], Any, Sequence[str]]]:
    """Yield for each member the keys that it may be sent under, its value, and the keys to try for a default."""
    if isinstance(value, dict):
        is_text = all(type(key) is str for key in value)
        for key, item in value.items() if is_text else zip(sent, value.values(), strict=False):
            wire = names.get(key, [key])
            yield [*wire, key], item, wire
        return
    for name, field in _declared(type(value)).items():
        alias = getattr(field, "validation_alias", None)
        keys = [key for key in (*getattr(alias, "choices", [alias]), name) if isinstance(key, str)]
        yield keys, getattr(value, name, None), () if field.default_factory in (None, MISSING) else keys[:1]


def _is_empty(value: Any) -> bool:
    """Tell whether a value is an empty container, which a factory makes the same each time."""
    return type(value) in (list, dict, set) and not value
