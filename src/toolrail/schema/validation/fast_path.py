"""Lets pydantic-core accept a sound call in one pass, so that `conform` sees only the calls that need it.

This pass accepts a call only if the full check would accept it with no repair, and give the same values. It may refuse
any call, since the full check then decides. pydantic's own strict mode would not do: it takes `true` for `Literal[1]`,
`"2024"` for a date and `1e999` for a float, and drops a set's repeats. So the type's core schema is rebuilt from the
kinds of node that are listed here. A type with any other kind has no fast path.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

from pydantic import VERSION, BaseModel
from pydantic_core import core_schema

from toolrail.schema.shapes import Form, Shape
from toolrail.schema.validation.builder import Node, converts_keys, validator_for
from toolrail.schema.validation.parse import MAX_DEPTH
from toolrail.utils.enums import opaque_members

MAX_NODES = 5000
"""References are written out, so a small schema could otherwise grow without bound."""

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TEXT_FORMS = {
    "date": f"^{_DATE}$",
    "datetime": f"^{_DATE}[T ]",
    "time": "^[0-9]{2}:",
    "timedelta": "^-?P",
    "decimal": "",
}
"""The types that are sent as text, each with a pattern that lets through no text which `conform` would touch."""

_BY_ALIAS_ONLY = {"validate_by_name": False}
_USUAL_HOOK = vars(BaseModel)["__get_pydantic_json_schema__"].__func__
_HARMLESS_METADATA = {"pydantic_js_functions", "pydantic_js_updates", "pydantic_internal_union_discriminator"}


class _Unsupported(Exception):
    """The type has a part that only the full check can judge."""


def fast_path(root: Node, shape: Shape) -> Callable[[bytes], Any] | None:
    """Make the pass for a core schema, whose JSON Schema has this `shape`. Give None if it can have none."""
    try:
        schema = _Rebuilder(root).rebuild(root, {}, 0)
    except _Unsupported:
        return None
    # Where two members of a union fit one value, pydantic's choice depends on how strictly each is checked.
    if any(_overlap(*pair) for part in shape.within() for pair in combinations(part.forms, 2)):
        return None
    return validator_for(schema).validate_json


class _Rebuilder:
    """Copies one core schema in its strict form, or raises `_Unsupported`."""

    def __init__(self, root: Node) -> None:
        self._definitions = {node["ref"]: node for node in root.get("definitions", ())}
        self._count = 0

    def rebuild(self, source: Node, config: Node, depth: int) -> Any:
        self._count += 1
        # A recursive type ends here too. Only the full check limits how deep a call is nested.
        if depth >= MAX_DEPTH or self._count > MAX_NODES or _has_own_json_schema(source):
            raise _Unsupported
        node = {key: value for key, value in source.items() if key not in ("ref", "serialization")}
        config = node.get("config", config)
        inner = partial(self.rebuild, config=config, depth=depth + 1)
        match node:
            case {"type": "definitions"}:
                return inner(node["schema"])
            case {"type": "definition-ref"}:
                return inner(self._definitions[node["schema_ref"]])
            case {"type": "json-or-python"}:
                return inner(node["json_schema"])
            case {
                "type": "model-field" | "dataclass-field",
                "schema": {"default": _, "schema": {"expected": [_]} as tag},
            }:
                return inner(node | {"schema": tag})  # A tag tells a union's members apart only if it is sent.
            case {"type": "default" | "nullable" | "function-after"} if "on_error" not in node:
                return node | {"schema": inner(node["schema"])}
            case {"type": "model" | "dataclass"} if not node.get("custom_init"):
                return node | {"schema": inner(node["schema"]), "config": config | _BY_ALIAS_ONLY}
            case {"type": "model-fields" | "typed-dict"} if _is_closed(node, config):
                fields = {name: inner(field) for name, field in node["fields"].items()}
                return node | {"fields": fields, "extra_behavior": "forbid", "config": config | _BY_ALIAS_ONLY}
            case {"type": "dataclass-args"} if _is_closed(node, config):
                return node | {"fields": list(map(inner, node["fields"])), "extra_behavior": "forbid"}
            case {"type": "model-field" | "typed-dict-field" | "dataclass-field"} if _has_one_name(node):
                return node | {"schema": inner(node["schema"])}
            case {"type": "list", "items_schema": items}:
                return node | {"items_schema": inner(items), "fail_fast": True}
            case {"type": "tuple", "items_schema": items}:
                return node | {"items_schema": list(map(inner, items))}
            case {"type": "set" | "frozenset"}:
                collect = partial(_distinct, set if node["type"] == "set" else frozenset)
                return _then(inner(node | {"type": "list"}), collect)
            case {"type": "dict", "keys_schema": keys, "values_schema": values} if _is_text(keys, config):
                return node | {"values_schema": inner(values)}
            case {"type": "union", "choices": choices} if node.get("mode", "smart") == "smart":
                return node | {"choices": [inner(each[0] if isinstance(each, tuple) else each) for each in choices]}
            case {"type": "tagged-union", "choices": choices} if not callable(node["discriminator"]):
                return node | {"choices": {tag: inner(each) for tag, each in choices.items()}}
        return _scalar(node, config)


def _scalar(node: Any, config: Any) -> Any:
    edits_text = any(setting.startswith("str_") for setting in config)
    match node["type"]:
        case "str" | "int" | "bool" | "none" | "uuid":
            return node | {"strict": True}
        case "float":
            return node | {"strict": True, "allow_inf_nan": False}
        case "literal" if all(type(choice) is str for choice in node["expected"]):
            return node
        case "literal" if all(type(choice) is int for choice in node["expected"]):
            return core_schema.chain_schema([core_schema.int_schema(strict=True), node])
        case "enum":
            members = opaque_members(node["cls"]) or {member.value: member for member in node["members"]}
            return _then(core_schema.literal_schema(list(members)), members.__getitem__)
        case kind if kind in _TEXT_FORMS and not edits_text:
            text = core_schema.str_schema(strict=True, pattern=_TEXT_FORMS[kind] or None)
            return core_schema.chain_schema([text, node | {"strict": False}])
        case "any" if not edits_text:  # A list or an object here is left to the full check, which limits its depth.
            scalars = [_scalar({"type": kind}, config) for kind in ("str", "int", "float", "bool", "none")]
            return core_schema.union_schema(scalars, mode="left_to_right")
    raise _Unsupported


def _then(schema: Any, function: Callable[[Any], Any]) -> Any:
    return core_schema.no_info_after_validator_function(function, schema)


def _distinct(kind: Any, items: list[Any]) -> Any:
    try:
        collected = kind(items)
    except TypeError:
        raise ValueError("An item has no hash.") from None
    if len(collected) < len(items):
        raise ValueError("An item is there twice.")
    return collected


def _is_text(keys: Node, config: Node) -> bool:
    return not (converts_keys(keys, config) or _has_own_json_schema(keys))


def _is_closed(node: Node, config: Node) -> bool:
    """Tell whether an object takes only its fields, and those under the names that its JSON Schema shows."""
    extra = node.get("extra_behavior") or config.get("extra_fields_behavior")
    return extra != "allow" and config.get("validate_by_alias", True) is True


def _has_one_name(field: Node) -> bool:
    """Tell whether a field has one name. Of several aliases, the JSON Schema shows only the first."""
    if VERSION.startswith("2.13."):  # There a field's own name is let through beside its alias, and dropped.
        return "validation_alias" not in field
    return isinstance(field.get("validation_alias", ""), str)


def _has_own_json_schema(node: Node) -> bool:
    """Tell whether the program changes a node's JSON Schema. The full check enforces that, and pydantic does not."""
    metadata = node.get("metadata", {})
    hooks = [getattr(hook, "__func__", hook) for hook in metadata.get("pydantic_js_functions", ())]
    if node["type"] != "enum" and any(hook is not _USUAL_HOOK for hook in hooks):
        return True
    config = getattr(node.get("cls"), "model_config", None) or getattr(node.get("cls"), "__pydantic_config__", {})
    return bool(config.get("json_schema_extra") or metadata.keys() - _HARMLESS_METADATA)


def _overlap(left: Form, right: Form) -> bool:
    """Tell whether one value may fit two forms. `int | float` does not count, since the exact type always wins."""
    if set(left.types).isdisjoint(right.types):
        return False
    if left.choices and right.choices:
        return any(choice in right.choices for choice in left.choices)
    return not (_lacks_a_name(left, right) or _lacks_a_name(right, left) or _differ_by_tag(left, right))


def _lacks_a_name(form: Form, other: Form) -> bool:
    return form.extra is None and not other.required_names <= form.properties.keys()


def _differ_by_tag(left: Form, right: Form) -> bool:
    for name in left.properties.keys() & right.properties.keys():
        ours, theirs = left.properties[name].forms, right.properties[name].forms
        if len(ours) == len(theirs) == 1 and ours[0].choices and not _overlap(ours[0], theirs[0]):
            return name in left.required_names or len(ours[0].choices) == 1
    return False
