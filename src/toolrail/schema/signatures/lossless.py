"""pydantic's validator for a type, without the ways in which it drops or puts off a part of the input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

from toolrail.errors import DefinitionError
from toolrail.schema.signatures.generate import key_text
from toolrail.schema.signatures.injection_checks import refuse_hidden_fields
from toolrail.schema.validation.defaults import WireNames

Node = dict[str, Any]

_NOT_SCHEMAS = frozenset({"config", "custom_error_context", "default", "expected", "metadata", "serialization"})


def lossless_validator(adapter: TypeAdapter[Any]) -> tuple[Callable[[bytes], Any], WireNames]:
    """A function from JSON text to a value, and the names that the value's TypedDict fields are sent under.

    Raises `DefinitionError` for a field that a model must not, or cannot, set.
    """
    rewriter = _Rewriter(adapter.core_schema)
    schema = rewriter.rewrite(adapter.core_schema, {})
    # Unless told otherwise, a model is checked by its class's own validator, whatever the schema says.
    validator = SchemaValidator(schema, _use_prebuilt=False) if rewriter.changed else adapter.validator
    return validator.validate_json, rewriter.wire_names


class _Rewriter:
    def __init__(self, root: Any) -> None:
        self.definitions = {node["ref"]: node for node in root.get("definitions", ())}
        self.changed = False
        self.wire_names: dict[str, list[str]] = {}

    def rewrite(self, part: Any, config: Node) -> Any:
        if type(part) in (list, tuple):
            return type(part)(self.rewrite(item, config) for item in part)
        if not isinstance(part, dict):
            return part
        if not isinstance(part.get("type"), str):  # Fields or choices, by name.
            return {name: self.rewrite(item, config) for name, item in part.items()}
        config = part.get("config", config)
        if part["type"] in ("model", "dataclass", "typed-dict", "named-tuple") and "cls" in part:
            refuse_hidden_fields(part["cls"])
        _refuse_path(part.get("validation_alias"), config)
        if part["type"] == "typed-dict":
            for name, field in part["fields"].items():
                self.wire_names.setdefault(name, []).append(_wire_name(name, field, config))
        node = {key: item if key in _NOT_SCHEMAS else self.rewrite(item, config) for key, item in part.items()}
        if node["type"] == "generator":  # It would be checked item by item, while the tool runs.
            self.changed = True
            return node | {"type": "list"}
        if "keys_schema" in node and _converts(node["keys_schema"], config):
            self.changed = True
            return self._map(node)
        return node

    def _map(self, node: Any) -> Any:
        keys = node["keys_schema"]
        listed = self.definitions.get(keys.get("schema_ref"), keys)
        if choices := listed.get("members") or listed.get("expected"):
            by_text = {key_text(choice): choice for choice in choices}
            keys = core_schema.no_info_before_validator_function(partial(_choice, by_text), keys)
        node["keys_schema"] = core_schema.no_info_after_validator_function(_Key, keys)
        return core_schema.no_info_after_validator_function(_unpack_keys, node, ref=node.pop("ref", None))


@dataclass(eq=False)
class _Key:
    """Equal only to itself, so that no entry replaces another while the map is built."""

    value: Any


def _choice(by_text: dict[str, Any], key: Any) -> Any:
    return by_text.get(key, key)


def _unpack_keys(entries: dict[_Key, Any]) -> Any:
    unpacked = {key.value: value for key, value in entries.items()}
    if len(unpacked) < len(entries):
        raise ValueError("two keys mean the same")
    if any(isinstance(key, float) and not math.isfinite(key) for key in unpacked):
        raise ValueError("a key is not a finite number")
    return type(entries)(unpacked)


def _converts(keys: Node, config: Node) -> bool:
    """Whether two different texts may become one key."""
    if keys["type"] != "str":
        return bool(keys["type"] != "any")
    return any(keys.get(edit) or config.get(f"str_{edit}") for edit in ("strip_whitespace", "to_lower", "to_upper"))


def _plain_key(alias: Any) -> str | None:
    """The first of an alias's choices that is one key, and not a path. That is the one that the schema shows."""
    if isinstance(alias, str):
        return alias
    return next((path[0] for path in alias if isinstance(path, list) and len(path) == 1), None)


def _wire_name(name: str, field: Node, config: Node) -> str:
    key = _plain_key(field.get("validation_alias", name))
    return key if key is not None and config.get("validate_by_alias", True) else name


def _refuse_path(alias: Any, config: Node) -> None:
    """pydantic describes such a field by its name, and then does not read it from there."""
    if alias is not None and _plain_key(alias) is None and not config.get("validate_by_name"):
        raise DefinitionError(
            f"A field of {config.get('title', 'the parameters')} is read from AliasPath {alias}, which a schema "
            "cannot describe. Use a plain alias, or set validate_by_name=True."
        )
