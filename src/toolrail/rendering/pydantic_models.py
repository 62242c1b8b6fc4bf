"""Writes pydantic models with no hidden field, and with opaque enums by name.

pydantic writes a model and all that it holds in one call, and knows neither rule. Its `exclude` argument will not do,
since it reaches neither into a set nor into what a serializer returns. So a class's schema is rewritten, once, to keep
one invariant: pydantic writes only what the schema declares and shows. Wherever it would go by a value's own class, as
in an `Any` field, it hands that value back to the writer. Most classes need none of this, and keep their serializer.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from types import NoneType
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, core_schema

from toolrail.rendering.hidden import hidden_fields, masked, secret_columns, secretly_named, shown_by_pydantic
from toolrail.rendering.registered import renderer_for
from toolrail.utils.enums import by_name, opaque_members
from toolrail.utils.sensitive import MASK

Node = dict[str, Any]
"""A part of a core schema."""
Layout = dict[type, list[str]]
"""For a class, and for each model and dataclass that it declares, the fields that are to be looked at."""

SCALARS = frozenset({str, int, float, bool, NoneType})

_CLASSES = ("model", "dataclass")
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "deque", "generator")
_UNDECLARED = ("any", "is-instance", "is-subclass", "callable", "json", "function-plain")
"""pydantic writes a value under one of these nodes as the value's own class says."""
_UNCHECKED = (*_CLASSES, "literal", "definition-ref")
_NOT_SCHEMAS = frozenset({"config", "custom_error_context", "default", "expected", "metadata", "serialization"})


class _Undeclared:
    """pydantic does not know this class, so it hands each instance to its fallback."""

    def __init__(self, value: Any, is_key: bool = False) -> None:
        self.value, self.is_key = value, is_key


def dump(model: Any, simplify: Callable[[Any], Any], key: Callable[[Any], Any], is_lenient: bool) -> Any:
    """Turn a model into JSON's types. The two functions are given the values and keys whose type is not declared.

    A value of another type than is declared raises, unless `is_lenient`. Then the model must have been masked.
    """

    def fallback(item: Any) -> Any:
        if not isinstance(item, _Undeclared):
            return simplify(item)
        return key(item.value) if item.is_key else simplify(item.value)

    serializer = _serializer(model.__class__, is_lenient)
    warnings: Any = False if is_lenient else "error"
    return serializer.to_python(model, mode="json", by_alias=True, warnings=warnings, fallback=fallback)


def unchecked_fields(cls: type) -> Layout | None:
    """Find the fields in which pydantic would write, with no warning, an instance of a class that is not declared.

    The layout is empty if there are none. None means that the class's own serializer could break a rule in any case.
    """
    nodes = list(schema_nodes(cls))
    computed = (node for node in nodes if node.get("type") == "computed-field")
    may_never_end = any(_has_node(field, ["definition-ref"]) for field in computed)
    if may_never_end or any(map(_may_break_a_rule, nodes)):
        return None
    layout = {node["cls"]: _unchecked_in(node) for node in nodes if node.get("type") in _CLASSES}
    if cls not in layout:  # It has no schema, as a date has none, or one of its own making.
        return None if nodes and _has_node(nodes[0], _UNCHECKED) else {}
    return layout if layout[cls] else {}


def _unchecked_in(node: Node) -> list[str]:
    fields = {"root": node["schema"]} if node.get("root_model") else _fields_of(node)
    return [name for name, field in fields.items() if _has_node(field, _UNCHECKED)]


def _has_node(schema: Node, kinds: Collection[str]) -> bool:
    return any(node.get("type") in kinds for node in _nodes_in(schema))


def schema_nodes(cls: type) -> Iterator[Node]:
    """Yield each dict in a pydantic class's core schema."""
    return _nodes_in(_schema_of(cls))


def _nodes_in(schema: Node) -> Iterator[Node]:
    todo: list[Any] = [schema]
    while todo:
        part = todo.pop()
        if type(part) is dict:
            yield part
            todo += part.values()
        elif type(part) in (list, tuple):
            todo += part


def _schema_of(cls: type) -> Node:
    return dict(getattr(cls, "__pydantic_core_schema__", {}))  # This builds a schema that was deferred.


def _may_break_a_rule(node: Node) -> bool:
    kind = node.get("type")
    if kind in _CLASSES and _has_rules(node["cls"]):
        return True
    if kind == "enum" and opaque_members(node["cls"]):
        return True
    return kind in _UNDECLARED or _allows_extras(node) or _is_users(node.get("serialization", {}))


def _has_rules(cls: type) -> bool:
    return bool(hidden_fields(cls) or secretly_named(cls)) or _is_converted(cls)


def _allows_extras(node: Node) -> bool:
    return "allow" in (node.get("extra_behavior"), node.get("extra_fields_behavior"))


def _is_users(serialization: Node) -> bool:
    """Tell a serializer function that a user wrote from those that pydantic has for paths, secrets and the like."""
    module = getattr(serialization.get("function"), "__module__", None) or ""
    return "function" in serialization and not module.startswith("pydantic.")


@lru_cache(maxsize=1024)
def _serializer(cls: type, masks_computed: bool) -> SchemaSerializer:
    schema = _schema_of(cls)
    config = next((node.get("config") for node in schema_nodes(cls) if node.get("cls") is cls), None)
    schema = _rewrite(schema)
    if masks_computed:  # They cannot be masked beforehand.
        for field in [node for node in _nodes_in(schema) if node.get("type") == "computed-field"]:
            field["return_schema"] = _with_masks(field["return_schema"])
    # Otherwise pydantic writes each model with that class's own serializer, whatever the schema says.
    return SchemaSerializer(schema, config, _use_prebuilt=False)  # type: ignore[call-arg, unused-ignore]


def _rewrite(part: Any, owner: Node | None = None) -> Any:
    """Copy a part of a core schema so that it keeps the invariant. `owner` is the node of the class that it is in."""
    if type(part) in (list, tuple):
        return type(part)(_rewrite(item, owner) for item in part)
    if type(part) is not dict:
        return part
    if type(part.get("type")) is not str:  # It holds fields or choices by name.
        return {name: _rewrite(item, owner) for name, item in part.items()}
    owner = part if part["type"] in _CLASSES else owner
    node = {key: item if key in _NOT_SCHEMAS else _rewrite(item, owner) for key, item in part.items()}
    own, reference = node.pop("serialization", None), node.pop("ref", None)
    if owner and node["type"] in ("model-fields", "dataclass-args"):
        node = _without_hidden(node, owner)
    elif node["type"] == "typed-dict" and _allows_extras(node):
        node.setdefault("extras_schema", _ANY)
    elif "keys_schema" in part and _may_have_parts(part["keys_schema"]):
        node["keys_schema"] = _with_function(partial(_Undeclared, is_key=True))
    node = _by_our_rules(node)
    if own:
        node = _under_own_serializer(node, own, owner)
    return node | {"ref": reference} if reference else node


def _may_have_parts(key: Node) -> bool:
    kinds = (*_CLASSES, *_COLLECTIONS, *_UNDECLARED, "definition-ref")
    return "serialization" not in key and _has_node(key, kinds)


def _without_hidden(node: Node, owner: Node) -> Node:
    hidden, fields = hidden_fields(owner["cls"]), node["fields"]
    marks = {name: {"serialization_exclude": True} for name in hidden}
    if isinstance(fields, dict):
        node["fields"] = {name: field | marks.get(name, {}) for name, field in fields.items()}
    else:
        node["fields"] = [field | marks.get(field["name"], {}) for field in fields]
    node["computed_fields"] = [each for each in node.get("computed_fields", ()) if each["property_name"] not in hidden]
    if _allows_extras(owner.get("config", {})):
        node.setdefault("extras_schema", _ANY)
    return node


def _by_our_rules(node: Node) -> Node:
    if node["type"] in _UNDECLARED:
        return _ANY
    if node["type"] == "enum" and opaque_members(node["cls"]):
        return _with_function(partial(_enum_name, node["cls"]))
    if node["type"] == "literal":
        return _with_masks(node)  # pydantic writes whatever has been assigned to such a field, with no warning.
    if node["type"] in _COLLECTIONS:
        kind = tuple if node["type"] == "tuple" else list
        write_items = core_schema.wrap_serializer_function_ser_schema(partial(_write_items, kind))
        return node | {"type": kind.__name__, "serialization": write_items}
    if node["type"] not in _CLASSES:
        return node
    config = node.get("config", {})
    write = partial(_write_instance, node["cls"], _written_keys(node), config.get("polymorphic_serialization", False))
    node |= {"config": config | {"polymorphic_serialization": False}}
    return node | {"serialization": core_schema.wrap_serializer_function_ser_schema(write)}


def _under_own_serializer(node: Node, own: Node, owner: Node | None) -> Node:
    """Put back what a node's `serialization` asks for, round the rewritten node."""
    if own["type"] == "any":  # SerializeAsAny
        return _ANY
    if own["type"] == "function-wrap":
        own = own | {"schema": _rewrite(own["schema"], owner) if "schema" in own else node}
    if _is_users(own):
        returns = _rewrite(own["return_schema"]) if "return_schema" in own else _ANY
        own = own | {"function": partial(_call_with_masks, own["function"]), "return_schema": returns}
    elif own["type"] == "function-wrap":  # That of `Sequence` hands back as it is what is no list or tuple.
        own = {"return_schema": _ANY} | own
    if "function" in own or "serialization" not in node:
        return node | {"serialization": own}
    return {"type": "any", "serialization": own}


def _written_keys(node: Node) -> dict[str, str]:
    """Give the key that each field of a class is written under."""
    fields = _fields_of(node).items()
    return {name: field.get("serialization_alias") or field.get("alias") or name for name, field in fields}


def _fields_of(node: Node) -> dict[str, Node]:
    """Give the fields of a class's node by name, with the computed ones. A root model has none."""
    while node["type"] not in ("model-fields", "dataclass-args") and "schema" in node and not node.get("root_model"):
        node = node["schema"]
    fields = node.get("fields", {})
    named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
    return named | {each["property_name"]: each for each in node.get("computed_fields", ())}


def _write_instance(declared: type, keys: dict[str, str], is_polymorphic: bool, value: Any, handler: Any) -> Any:
    """Write an instance as the class that was declared for it, less what its own class hides or masks."""
    is_subclass_written = is_polymorphic and type(value) is not declared
    if (is_subclass_written or _is_converted(value.__class__)) and isinstance(value, declared):
        return _Undeclared(value)
    written = handler(value)
    hidden = hidden_fields(value.__class__)
    if "root" in hidden and getattr(value, "__pydantic_root_model__", False):
        return MASK
    if type(value) is not declared and isinstance(written, dict):
        for name in hidden:
            written.pop(keys.get(name), None)
    for name in secret_columns(value):
        if isinstance(written, dict) and keys.get(name) in written:
            written[keys[name]] = MASK
    return written


def _is_converted(cls: type) -> bool:
    """Tell whether only the writer knows how to write a class: it has a renderer, or is a dataclass of an ORM."""
    return renderer_for(cls) is not None or _is_mapped_dataclass(cls)


@lru_cache(maxsize=1024)
def _is_mapped_dataclass(cls: type) -> bool:
    return hasattr(cls, "__mapper__") and not hasattr(cls, "model_dump")


def _write_items(kind: type, value: Any, handler: Any) -> Any:
    """Write any collection as the declared one. An assignment is not validated, and may have left another kind."""
    return handler(kind(value) if isinstance(value, list | tuple | set | frozenset | deque | Iterator) else value)


def _with_masks(node: Node) -> Node:
    return {"type": "any", "serialization": core_schema.wrap_serializer_function_ser_schema(_write_masked, schema=node)}


def _write_masked(value: Any, handler: Any) -> Any:
    return handler(masked(list(value) if isinstance(value, Iterator) else value, {}, shown_by_pydantic))


def _call_with_masks(serializer: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's serializer, which could write anything that it is given, with the hidden values masked."""
    originals: dict[int, Any] = {}

    def unmasking(handler: Any) -> Any:
        # A handler leaves hidden fields out by itself, and needs their values for the computed fields.
        return lambda value, *place: handler(originals.get(id(value), value), *place)

    return serializer(*(unmasking(each) if _is_handler(each) else masked(each, originals) for each in arguments))


def _is_handler(argument: Any) -> bool:
    return type(argument).__name__ == "SerializationCallable"  # pydantic does not export the class.


def _enum_name(cls: type, value: Any) -> Any:
    if not isinstance(value, cls):  # A union then tries its next member.
        raise PydanticSerializationUnexpectedValue(f"It is not a {cls.__name__}.")
    return by_name(value)


def _with_function(function: Callable[[Any], Any]) -> Node:
    return {"type": "any", "serialization": core_schema.plain_serializer_function_ser_schema(function)}


_ANY = _with_function(lambda value: value if type(value) in SCALARS else _Undeclared(value))
