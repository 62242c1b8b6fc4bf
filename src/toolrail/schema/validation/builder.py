"""Builds the declared types from JSON text, with pydantic, and loses nothing of what was sent.

pydantic's own validator for a type may drop a part of the input, as when two keys of a map become one, or put it off,
as for a generator. It also skips the checks of a SQLModel table, and knows no enum by its members' names. Only those
nodes of its core schema are rewritten here. Most types have none, and keep the validator that pydantic made.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import is_
from typing import Any

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from toolrail.errors import DefinitionError
from toolrail.schema.validation.aliases import with_aliases
from toolrail.utils.enums import opaque_members

Node = dict[str, Any]
"""A part of a core schema."""
Values = dict[str, Any]
"""A call's arguments by name, in the types that the tool declares."""

_CONTAINERS = frozenset({dict, list, tuple})
_NOT_SCHEMAS = frozenset({"config", "custom_error_context", "default", "expected", "metadata", "serialization"})


class Builder:
    """Makes the values of one type, given its core schema.

    `validator` is pydantic's for that schema. `finish` turns what it gives into the tool's keyword arguments. A field
    that a model cannot set raises `DefinitionError`.
    """

    def __init__(self, root: Any, validator: Any, finish: Callable[[Any], Values]) -> None:
        self.core_schema: Node = root
        self.classes: list[type] = []
        """The classes whose fields a model fills in."""
        self.wire_names: dict[str, list[str]] = {}
        """The names that TypedDict fields are sent under."""
        self.factory_fields: set[str] = set()
        """The names of the fields for which a factory may make a new default at each validation, such as an id."""
        self.factory_keys: set[str] = set()
        """Those of them that are in a TypedDict. Unlike a model, a validated dict does not know its factories."""
        self.is_loose = False
        """Whether a class's own code may let through what the schema forbids."""
        self.takes_enum_names = True
        self._definitions = {node["ref"]: node for node in root.get("definitions", ())}
        parameters, config = self._parameters(root, {})
        names = {name: _wire_name(name, field, config) for name, field in parameters.items()}
        aliases = {name: alias for name, alias in names.items() if alias != name}
        self.finish = (lambda built: with_aliases(finish(built), aliases)) if aliases else finish
        spellings = {key for name, field in parameters.items() for key in _spellings(name, field)}
        self.other_spellings = spellings.difference(names.values())
        """The keys by which pydantic may set a parameter, and which the schema does not show."""
        self._changed: set[str] = set()
        """The definitions that have been rewritten, which changes all that refer to them."""
        known = None
        while known != len(self._changed):
            known, self.wire_names = len(self._changed), {}
            schema = self._rewrite(root, {})
            if schema is root or not self._definitions:
                break
        self._validator = validator if schema is root else validator_for(schema)

    def build(self, text: bytes) -> Values:
        """Make the values, or raise pydantic's `ValidationError`."""
        return self.finish(self._validator.validate_json(text))

    def _parameters(self, node: Node, config: Node) -> tuple[dict[str, Node], Node]:
        """Give the fields of the outermost object by name, and the config that they are under."""
        config = node.get("config", config)
        if node["type"] in ("typed-dict", "model-fields", "dataclass-args"):
            return _fields_of(node), config
        inner = self._definitions.get(node.get("schema_ref")) or node.get("schema")
        return self._parameters(inner, config) if inner else ({}, config)

    def _rewrite(self, part: Any, config: Node) -> Any:
        """Give `part` itself if nothing in it needs to change, and otherwise a copy."""
        if type(part) is not dict:
            items = [self._rewrite(item, config) if type(item) in _CONTAINERS else item for item in part]
            return part if all(map(is_, items, part)) else type(part)(items)
        is_schema = type(part.get("type")) is str  # If not, it holds fields or choices by name.
        if is_schema:
            config = part.get("config", config)
            self._inspect(part, config)
        node = part
        for key, item in part.items():
            if type(item) in _CONTAINERS and not (is_schema and key in _NOT_SCHEMAS):
                new = self._rewrite(item, config)
                if new is not item:
                    node = node | {key: new}
        if is_schema:
            node = self._replace(node, config)
        if is_schema and node is not part and "ref" in node:
            self._changed.add(node["ref"])
        return node

    def _inspect(self, node: Node, config: Node) -> None:
        kind = node["type"]
        if kind in ("model", "dataclass", "typed-dict", "named-tuple") and "cls" in node:
            self.classes.append(node["cls"])
        elif kind == "call" and isinstance(node["function"], type):  # A named tuple, before pydantic 2.14.
            self.classes.append(node["function"])
        for name, field in _fields_of(node).items():
            if field["schema"].get("default_factory", list) not in (list, dict, set):
                self.factory_fields.add(name)
                if kind == "typed-dict":
                    self.factory_keys.add(name)
        if "validation_alias" in node:
            _refuse_path(node["validation_alias"], config)
        if kind == "typed-dict":
            for name, field in node["fields"].items():
                self.wire_names.setdefault(name, []).append(_wire_name(name, field, config))
        if node.get("custom_init") and not _is_table(node):
            self.takes_enum_names = False  # Its `__init__` gets the JSON, and validates it in its own way.
            self.is_loose = True
        elif kind == "function-plain" or (kind == "any" and "metadata" in node):  # PlainValidator, SkipValidation
            self.is_loose = True

    def _replace(self, node: Any, config: Node) -> Any:
        kind = node["type"]
        if kind == "definition-ref" and node["schema_ref"] in self._changed:
            return dict(node)
        if kind == "generator":  # It would be checked item by item, while the tool runs.
            return node | {"type": "list"}
        if kind == "enum" and opaque_members(node["cls"]):
            by_name = partial(_choice, opaque_members(node["cls"]))
            return _around(core_schema.no_info_before_validator_function, by_name, node)
        if kind == "model" and _is_table(node):
            checked = node | {"cls": _CheckedFields, "custom_init": False}
            checked.pop("post_init", None)
            return _around(core_schema.no_info_after_validator_function, partial(_fill_table, node["cls"]), checked)
        if "keys_schema" in node and converts_keys(node["keys_schema"], config):
            return self._map(node)
        return node

    def _map(self, node: Any) -> Any:
        keys = node["keys_schema"]
        listed = self._definitions.get(keys.get("schema_ref"), keys)
        listed = listed["schema"] if listed["type"] == "function-before" else listed
        choices = listed.get("members") or listed.get("expected")
        if choices:
            by_text = {key_text(choice): choice for choice in choices}
            keys = core_schema.no_info_before_validator_function(partial(_choice, by_text), keys)
        node = node | {"keys_schema": core_schema.no_info_after_validator_function(_Key, keys)}
        return _around(core_schema.no_info_after_validator_function, _unpack_keys, node)


def validator_for(schema: Any) -> SchemaValidator:
    """Make a validator that follows a rewritten schema. By default pydantic checks a model with its class's own."""
    return SchemaValidator(schema, _use_prebuilt=False)  # type: ignore[call-arg, unused-ignore]


def key_text(choice: Any) -> str:
    """Write an enum's member or a literal as the key of a JSON object."""
    plain = to_jsonable_python(choice, fallback=str)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _fields_of(node: Node) -> dict[str, Node]:
    """Give the fields that a node itself holds, by name."""
    if node["type"] == "dataclass-args":
        return {field["name"]: field for field in node["fields"]}
    return node["fields"] if node["type"] in ("typed-dict", "model-fields") else {}


def _around(make: Callable[..., Any], function: Callable[[Any], Any], node: Node) -> Any:
    """Wrap a node in a validator function, which takes over the name that others refer to it by."""
    return make(function, {key: item for key, item in node.items() if key != "ref"}, ref=node.get("ref"))


def _is_table(model: Node) -> bool:
    """Tell whether a model is a SQLModel table, which validates nothing when it makes an instance."""
    return bool(getattr(model["cls"], "model_config", {}).get("table"))


class _CheckedFields:
    """Stands in for a table's class while pydantic validates the fields."""

    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")
    __pydantic_fields_set__: set[str]


def _fill_table(cls: Any, checked: _CheckedFields) -> Any:
    row = cls(**vars(checked))
    row.model_fields_set.intersection_update(checked.__pydantic_fields_set__)
    return row


@dataclass(eq=False)
class _Key:
    """This key is equal only to itself, so that no entry replaces another while the map is built."""

    value: Any


def _choice(by_text: dict[str, Any], key: Any) -> Any:
    return by_text.get(key, key) if isinstance(key, str) else key


def _unpack_keys(entries: dict[_Key, Any]) -> Any:
    unpacked = {key.value: value for key, value in entries.items()}
    if len(unpacked) < len(entries):
        raise ValueError("two keys mean the same")
    if any(isinstance(key, float) and not math.isfinite(key) for key in unpacked):
        raise ValueError("a key is not a finite number")
    return type(entries)(unpacked)


def converts_keys(keys: Node, config: Node) -> bool:
    """Tell whether two different texts may become one key."""
    if keys["type"] != "str":
        return bool(keys["type"] != "any")
    return any(keys.get(edit) or config.get(f"str_{edit}") for edit in ("strip_whitespace", "to_lower", "to_upper"))


def _plain_key(alias: Any) -> str | None:
    """Give the first of an alias's choices that is one key, and not a path. The schema shows that one."""
    if isinstance(alias, str):
        return alias
    return next((path[0] for path in alias if isinstance(path, list) and len(path) == 1), None)


def _wire_name(name: str, field: Node, config: Node) -> str:
    key = _plain_key(field.get("validation_alias", name))
    return key if key is not None and config.get("validate_by_alias", True) else name


def _spellings(name: str, field: Node) -> list[str]:
    """List the keys that a field may be read from. An alias is a key, a path, or a list of paths."""
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        return [name, alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [name, *(path[0] for path in paths)]


def _refuse_path(alias: Any, config: Node) -> None:
    """Refuse a field that is read from a path. pydantic describes it by its name, and then does not read it there."""
    if alias is not None and _plain_key(alias) is None and not config.get("validate_by_name"):
        raise DefinitionError(
            f"A field of {config.get('title', 'the parameters')} is read from AliasPath {alias}, which a schema "
            "cannot describe. Use a plain alias, or set validate_by_name=True."
        )
