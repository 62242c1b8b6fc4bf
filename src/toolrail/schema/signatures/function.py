"""Reads the `Signature` of a Python callable.

The parameters that a model may set become the fields of one TypedDict, from which pydantic makes both the schema and
the validator, so the two cannot disagree. A parameter that can be neither described nor filled in fails here, at
definition, with an error that names the fix.
"""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from types import FunctionType, NoneType
from typing import Annotated, Any, NotRequired, Unpack, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

import typing_extensions
from pydantic import ConfigDict, TypeAdapter
from pydantic.errors import PydanticSchemaGenerationError
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError, SchemaValidator, core_schema

from toolrail.errors import DefinitionError
from toolrail.schema.flat import KINDS
from toolrail.schema.marks import mark_secret_defaults
from toolrail.schema.signatures.annotations import Annotations, described, options_of
from toolrail.schema.signatures.descriptions import Docs, read_comments, read_docstring
from toolrail.schema.signatures.generate import input_schema, json_default
from toolrail.schema.signatures.parameters import declared, find_hidden, peel, still_open
from toolrail.schema.signatures.signature import BAD_CONSTRAINT, UNDESCRIBABLE, Signature, describe, output_schema
from toolrail.schema.validation.builder import Builder
from toolrail.schema.validation.defaults import fixed_default
from toolrail.schema.validation.validator import Validator, Values
from toolrail.spec import JsonObject
from toolrail.utils.enums import by_name

_cache: WeakKeyDictionary[FunctionType, dict[tuple[int, frozenset[str], str | None], Signature]] = WeakKeyDictionary()


def of_function(target: Callable[..., Any], *, unbound: bool = False) -> Signature:
    """Read a callable, once for each function and way of binding it. `unbound` says that `self` is yet to be bound."""
    function, bound, keywords, docstring = peel(target)
    key = bound + unbound, keywords, docstring
    variants = _cache.setdefault(function, {}) if isinstance(function, FunctionType) else {}
    if key not in variants:
        variants[key] = _FunctionReader(function, *key).read()
    return variants[key]


class _FunctionReader:
    """Sorts one function's parameters into those that a model sets and those that are hidden from it."""

    def __init__(self, function: Any, bound: int, keywords: frozenset[str], docstring: str | None) -> None:
        self.name = getattr(function, "__name__", repr(function))
        self.source = inspect.unwrap(function)
        self.annotations = Annotations(self.source)
        self.declared = declared(function)
        self.docstring = docstring
        self.parameters = still_open(self.declared, bound, keywords)
        self.hidden = {*self.declared.parameters, *keywords}.difference(p.name for p in self.parameters)
        self.types: dict[str, Any] = {}
        self.optional: set[str] = set()
        self.defaults: Values = {}
        self.extra: Any = Parameter.empty

    def read(self) -> Signature:
        kinds = {parameter.name: self._type(parameter) for parameter in self.parameters}
        hidden = find_hidden(self.name, self.parameters, kinds, frozenset())
        self.hidden.update(hidden.names)
        for parameter in self.parameters:
            if parameter.name not in self.hidden:
                self._offer(parameter, kinds[parameter.name])
        returns = self._returns()
        docs = self._docs(returns)
        positional = tuple(p.name for p in self.parameters if p.kind is p.POSITIONAL_ONLY)
        description = _description(docs, returns)
        validator, defaults = self._validator(docs), self._field_defaults() | self.defaults
        return Signature(validator, description, hidden.injected, hidden.contexts, positional, returns, defaults)

    def _offer(self, parameter: Parameter, kind: Any) -> None:
        name, default = parameter.name, parameter.default
        if parameter.kind is parameter.VAR_KEYWORD:
            self._add_keywords(kind)
        elif isinstance(default, FieldInfo):
            self.types[name] = Annotated[kind, default]
        else:
            self.types[name] = kind
            if default is not Parameter.empty:
                self.defaults[name] = default
                self.optional.add(name)

    def _field_defaults(self) -> Values:
        marks = ((name, mark) for name, kind in self.types.items() for mark in getattr(kind, "__metadata__", ()))
        return {name: fixed_default(mark) for name, mark in marks if isinstance(mark, FieldInfo)}

    def _add_keywords(self, kind: Any) -> None:
        if get_origin(kind) not in (Unpack, typing_extensions.Unpack):
            self.extra = kind
            return
        (keywords,) = get_args(kind)
        for name, hint in get_type_hints(keywords, include_extras=True).items():
            self.types[name] = hint
            if name not in keywords.__required_keys__ and get_origin(hint) is not NotRequired:
                self.optional.add(name)

    def _type(self, parameter: Parameter) -> Any:
        if parameter.kind is parameter.VAR_POSITIONAL:
            fix = "Take a list instead; or, if this is a decorator's wrapper, give it @functools.wraps"
            raise self._error(f"*{parameter.name}", f"has no name that a model could use. {fix}")
        if parameter.annotation is not Parameter.empty:
            try:
                return self.annotations.portable(self.annotations.evaluate(parameter.annotation))
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                fix = "Define or import the type before the tool, and apply @tool where a local type is in scope"
                raise self._error(parameter.name, f"has an annotation that cannot be read ({error}). {fix}") from error
        if parameter.kind is parameter.VAR_KEYWORD:
            return Any
        default = parameter.default.default if isinstance(parameter.default, FieldInfo) else parameter.default
        if default is Parameter.empty or default is None:
            raise self._error(parameter.name, f"has no type. Annotate it, as in `{parameter.name}: str`")
        return _any_number() if type(default) is int else type(default)

    def _validator(self, docs: Docs) -> Validator:
        with_defaults = self.defaults.__or__
        is_closed = self.extra is Parameter.empty and self.optional == self.defaults.keys()
        scalars = _describe_scalars(self.types, self.optional) if is_closed else None
        if scalars:
            core, schema = scalars
            builder = Builder(core, SchemaValidator(core), with_defaults)
        else:
            builder, schema = self._describe(with_defaults)
        return Validator(self._document(schema, docs, builder.takes_enum_names), builder, self.hidden)

    def _document(self, schema: JsonObject, docs: Docs, enum_names: bool) -> JsonObject:
        """Add each parameter's description and default."""
        # By place, since there may be aliases.
        for name, node in zip(self.types, schema["properties"].values(), strict=True):
            text = node.get("description") or described(self.types[name]) or docs.parameters.get(name)
            if text:
                node["description"] = text
            if name in self.defaults:
                node |= json_default(by_name(self.defaults[name]) if enum_names else self.defaults[name])
        return mark_secret_defaults(schema, self.source)

    def _describe(self, finish: Callable[[Any], Values]) -> tuple[Builder, JsonObject]:
        fields = {name: NotRequired[kind] if name in self.optional else kind for name, kind in self.types.items()}
        try:
            builder, schema = describe(_adapter(self.name, fields, self.extra), finish)
            if len(schema["properties"]) < len(fields):
                raise TypeError("A parameter is left out of the schema, as by SkipJsonSchema.")
            return builder, schema
        except DefinitionError:
            raise
        except UNDESCRIBABLE as error:
            name, kind = next(
                (item for item in self.types.items() if not _describable(item[1])), ("**kwargs", self.extra)
            )
            if isinstance(error, SchemaError):
                raise self._error(name, f"cannot be checked: {BAD_CONSTRAINT}") from error
            fix = "Use a type that JSON can hold, or hide it from the model with Injected[...] or functools.partial"
            if isinstance(error, NameError) or getattr(error, "code", "") == "class-not-fully-defined":
                fix = "It names a type that cannot be reached: define that at module level, or call model_rebuild()"
            elif getattr(error, "code", "") == "typed-dict-version":
                fix = "Inside a dataclass, Python 3.11 needs TypedDict from typing_extensions"
            raise self._error(name, f"is of type {kind!r}, which a model cannot send. {fix}") from error

    def _returns(self) -> Any:
        try:
            return self.annotations.portable(self.annotations.evaluate(self.declared.return_annotation))
        except (NameError, AttributeError, SyntaxError, TypeError):
            return Parameter.empty  # A method may well return its own class, which does not exist yet.

    def _docs(self, returns: Any) -> Docs:
        names = {*self.declared.parameters, *self.types}
        docs = read_docstring(self.docstring, names)
        comments = read_comments(self.source, names) if isinstance(self.source, FunctionType) else Docs()
        docs.parameters = comments.parameters | {name: text for name, text in docs.parameters.items() if text}
        docs.returns = described(returns) or docs.returns or comments.returns
        return docs

    def _error(self, parameter: str, problem: str) -> DefinitionError:
        return DefinitionError(f"Parameter {parameter!r} of {self.name} {problem}.")


def _any_number() -> Any:
    """Give the type of `discount=0`, since an integer default does not rule out fractions. Whole numbers stay `int`."""
    from pydantic import AfterValidator, WithJsonSchema

    whole = AfterValidator(lambda number: int(number) if number % 1 == 0 and abs(number) < 2**53 else number)
    return Annotated[int | float, whole, WithJsonSchema({"type": "number"})]


def _adapter(name: str, fields: dict[str, Any], extra: Any = Parameter.empty) -> TypeAdapter[Values]:
    # A TypedDict reserves no names, unlike a model.
    others = {"closed": True} if extra is Parameter.empty else {"extra_items": extra}
    typed_dict: Any = typing_extensions.TypedDict
    arguments = typed_dict(name, fields, **others)
    arguments.__pydantic_config__ = ConfigDict(allow_inf_nan=False)
    try:
        return TypeAdapter(arguments)
    except PydanticSchemaGenerationError as unknown_type:
        # A class that pydantic does not know may be one member of a union, whose other members can be offered.
        # Anywhere else, it fails when the schema is written.
        arguments.__pydantic_config__["arbitrary_types_allowed"] = True
        try:
            with warnings.catch_warnings(action="error"):  # pydantic only warns of an annotation that is no class.
                return TypeAdapter(arguments)
        except (Warning, SchemaError):
            raise unknown_type from None


def _describable(kind: Any) -> bool:
    try:
        return bool(input_schema(_adapter("Probe", {"value": kind}))["properties"])
    except UNDESCRIBABLE:
        return False


def _description(docs: Docs, returns: Any) -> str:
    if not docs.returns:
        return docs.body
    schema = output_schema(returns) or {}
    kinds = dict.fromkeys(option.get("type", "object") for option in schema.get("anyOf", [schema]))
    note = f"Return type: {' or '.join(kinds)} ({docs.returns})" if schema else f"Returns: {docs.returns}"
    return f"{docs.body} {note}".lstrip()


def _describe_scalars(types: Mapping[str, Any], optional: Collection[str]) -> tuple[Any, JsonObject] | None:
    """Give the core schema and the JSON Schema that pydantic would, if each type is a scalar or an optional one.

    Such signatures are the commonest, and pydantic's analysis would be most of their cost.
    """
    fields, properties = {}, {}
    for name, annotation in types.items():
        options = options_of(annotation)
        kinds = [option for option in options if option is not NoneType]
        if len(kinds) != 1 or type(kinds[0]) is not type or kinds[0] not in (str, int, float, bool):
            return None
        node: JsonObject = {"type": KINDS[kinds[0]]}
        core: Any = {"type": kinds[0].__name__}
        if len(options) > 1:
            node, core = {"anyOf": [node, {"type": "null"}]}, core_schema.nullable_schema(core)
        properties[name], fields[name] = node, core_schema.typed_dict_field(core, required=name not in optional)
    required = [name for name in types if name not in optional]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if not required:
        del schema["required"]
    return core_schema.typed_dict_schema(fields), schema
