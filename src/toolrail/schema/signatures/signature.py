"""Describes what a tool takes and gives, whether it came from a function, a model class or a JSON Schema."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, reduce
from inspect import Parameter
from operator import or_
from typing import Any

from pydantic import TypeAdapter
from pydantic.errors import PydanticUndefinedAnnotation, PydanticUserError
from pydantic_core import SchemaError

from toolrail.calls import Later
from toolrail.errors import DefinitionError
from toolrail.schema.foreign import modern_tuple, point_references
from toolrail.schema.shapes import Shape
from toolrail.schema.signatures.annotations import options_of
from toolrail.schema.signatures.descriptions import read_docstring
from toolrail.schema.signatures.generate import input_schema, result_schema
from toolrail.schema.signatures.parameters import hidden_parameters, refuse_hidden_fields
from toolrail.schema.validation.aliases import Aliased
from toolrail.schema.validation.builder import Builder
from toolrail.schema.validation.defaults import defaults_of
from toolrail.schema.validation.validator import Validator, Values
from toolrail.schema.walk import nodes, transform
from toolrail.spec import JsonObject, ToolSpec

UNDESCRIBABLE = (PydanticUserError, PydanticUndefinedAnnotation, NameError, TypeError, SchemaError)
BAD_CONSTRAINT = "a constraint is not valid. A pattern that looks ahead or behind must be passed as re.compile(...)"


@dataclass(eq=False)
class Signature:
    """A signature holds no reference to its function, so that it can be cached beside it."""

    validator: Validator
    description: str = ""
    injected: Mapping[str, Any] = field(default_factory=dict)
    """Each injected parameter's default; `Parameter.empty` where the dependency is required."""
    contexts: tuple[str, ...] = ()
    """The parameters that take the `ToolContext`."""
    positional: tuple[str, ...] = ()
    """The parameters that must be passed by position, in order."""
    returns: Any = Parameter.empty
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The defaults of the parameters that a model may set, as values. The schema has them only as JSON."""
    specs: dict[tuple[str, str, str], ToolSpec] = field(default_factory=dict)

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The dependencies that have no default."""
        return tuple(name for name, default in self.injected.items() if default is Parameter.empty)

    @cached_property
    def output_schema(self) -> JsonObject | None:
        """The schema of the return annotation, if there is one that can be described."""
        return output_schema(self.returns)


class Fields(Aliased):
    """This dict holds the fields of a validated instance, and keeps the instance too."""

    def __init__(self, instance: Any) -> None:
        if is_dataclass(instance):
            super().__init__((each.name, getattr(instance, each.name)) for each in fields(instance))
        else:
            super().__init__(instance)
        self.instance = instance


def result_type(annotation: Any) -> Any:
    """Take `Later`, which is never a result, out of a return annotation. Give `Parameter.empty` if nothing is left."""
    options = options_of(annotation)
    if Later not in options:
        return annotation
    others = [option for option in options if option is not Later]
    return reduce(or_, others) if others else Parameter.empty


def output_schema(annotation: Any) -> JsonObject | None:
    """Describe what a model reads of a return annotation. Give None if that cannot be described."""
    kind = result_type(annotation)
    if kind is Parameter.empty:
        return None
    try:
        return result_schema(TypeAdapter(kind)) or None
    except UNDESCRIBABLE:
        return None


def describe(adapter: TypeAdapter[Any], finish: Callable[[Any], Values]) -> tuple[Builder, JsonObject]:
    """Give the builder and the schema of a type. `finish` turns a value of the type into keyword arguments."""
    builder = Builder(adapter.core_schema, adapter.validator, finish)
    for cls in builder.classes:
        refuse_hidden_fields(cls)
    return builder, input_schema(adapter, enum_names=builder.takes_enum_names)


def is_model(thing: object) -> bool:
    """Tell whether something is a pydantic model class or a dataclass."""
    return isinstance(thing, type) and (is_dataclass(thing) or hasattr(thing, "model_fields"))


def of_model(model: type, func: Callable[..., Any] | None = None) -> Signature:
    """Read the signature of a pydantic model or a dataclass, or of a `func` that takes its fields as keywords."""
    if func is not None:
        return _with_hidden(of_model(model), func, getattr(model, "model_fields", ()))
    # Kept on the class: a weak mapping's value would refer to its own key, and keep it alive.
    cache: _Cache = vars(model).get("__toolrail__", _Cache())
    if cache.signature:
        return cache.signature
    try:
        builder, schema = describe(TypeAdapter(model), Fields)
    except DefinitionError:
        raise
    except UNDESCRIBABLE as error:
        refuse_hidden_fields(model)  # The likelier cause, with a better message.
        reason = BAD_CONSTRAINT if isinstance(error, SchemaError) else str(error).splitlines()[0]
        raise DefinitionError(f"{model.__name__} cannot be described to a model: {reason}") from error
    if "properties" not in schema:
        raise DefinitionError(f"{model.__name__} has no named fields, so it cannot be a tool's parameters.")
    docs = read_docstring(schema.pop("description", ""), schema["properties"])
    for name, node in schema["properties"].items():
        if docs.parameters.get(name):
            node.setdefault("description", docs.parameters[name])
    signature = Signature(Validator(schema, builder), docs.body, returns=model, defaults=defaults_of(model))
    model.__toolrail__ = _Cache(signature)  # type: ignore[attr-defined]
    return signature


def of_schema(schema: Mapping[str, Any], func: Callable[..., Any] | None = None) -> Signature:
    """Read the signature of a function that takes a JSON Schema's properties as keywords."""
    root = {"type": "object", **deepcopy(dict(schema))} if schema else {"type": "object", "properties": {}}
    if root["type"] != "object":
        raise DefinitionError(f'A tool\'s parameters must be a schema of type "object", not {root["type"]!r}.')
    point_references(root)
    has_old_tuples = any(isinstance(node.get("items"), list) for node in nodes(root))
    if has_old_tuples and "$schema" not in root:  # With `$schema`, the validator knows which draft is meant.
        from toolrail.schema.dialects.references import gather

        root = transform(gather(root), modern_tuple)
    validator = Validator(root)
    _ = validator.by_schema  # A broken schema fails now, and not at its first call.
    parameters = validator.schema.get("properties", {}).items()
    defaults = {name: node["default"] for name, node in parameters if isinstance(node, dict) and "default" in node}
    signature = Signature(validator, defaults=defaults)
    return signature if func is None else _with_hidden(signature, func)


def _with_hidden(signature: Signature, func: Callable[..., Any], field_names: Iterable[str] = ()) -> Signature:
    """Add the parameters that `func` hides. `field_names` are keywords that the schema may know by an alias."""
    injected, contexts, positional, bound = hidden_parameters(func)
    hidden = bound.union(injected, contexts)
    if not hidden:
        return signature
    schema = signature.validator.schema
    offered = {name for form in Shape(schema, schema).forms for name in (*form.properties, *form.required)}
    clashes = hidden & offered.union(field_names)
    if clashes:
        raise DefinitionError(
            f"{min(clashes)!r} is among the parameters that a model sets, but the function hides it "
            "(Injected, ToolContext, or bound by a partial). Take it out of one of them."
        )
    validator = signature.validator.hiding(hidden)
    return replace(signature, validator=validator, injected=injected, contexts=contexts, positional=positional)


@dataclass(frozen=True)
class _Cache:
    signature: Signature | None = None

    def __reduce__(self) -> tuple[Callable[[], "_Cache"], tuple[()]]:
        return _Cache, ()  # A class that is pickled by value leaves its validator behind.
