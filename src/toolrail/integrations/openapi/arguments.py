"""A tool's arguments, and where in the request each belongs."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.operations import PLACEHOLDER, Operation
from toolrail.integrations.openapi.schemas import Schemas, follow
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

M = TypeVar("M", bound=BaseModel)
BodyKind = Literal["json", "form", "multipart", "text"]

_STYLES = {  # The default comes first.
    "path": ("simple",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_BODY_KINDS: dict[BodyKind, str] = {  # In order of preference.
    "json": r"application/json|\*/\*|application/([\w.-]+\+json)",
    "form": r"application/x-www-form-urlencoded",
    "multipart": r"multipart/form-data",
    "text": r"text/[\w.+-]+",
}
# Headers that carry credentials, frame the message, or would send it to another host, path or method.
_OUR_HEADERS = re.compile(
    r"accept|(proxy-)?authorization|connection|content-(length|type)|cookie|forwarded|host|transfer-encoding|upgrade"
    r"|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SPREADABLE = {"type", "properties", "required", "description", "examples", "deprecated", "additionalProperties"}


class Encoding(BaseModel):
    """How a list or an object is written as text."""

    style: str = "form"
    explode: bool | None = None

    @property
    def explodes(self) -> bool:
        return self.style == "form" if self.explode is None else self.explode


class _Media(BaseModel):
    schema_: JsonObject = Field({}, alias="schema")
    encoding: dict[str, Encoding] = {}


class Parameter(Encoding):
    """OpenAPI's Parameter Object."""

    name: str
    location: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    style: str = ""
    required: bool = False
    description: str | None = None
    schema_: JsonObject = Field({}, alias="schema")
    content: dict[str, _Media] = {}


class _RequestBody(BaseModel):
    content: dict[str, _Media]
    required: bool = False
    description: str | None = None


@dataclass
class Body:
    kind: BodyKind
    media_type: str
    encodings: dict[str, Encoding]
    required: bool
    argument: str | None = None
    """The argument that is the whole body. With none, the body is made of all those that are not parameters."""


@dataclass
class Plan:
    """One operation's arguments."""

    schema: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}, "required": []})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    body: Body | None = None

    def offer(self, name: str, location: str, schema: JsonObject, required: bool) -> str:
        """Add an argument, and return its name: `id`, or `id_query` if there is an `id` already."""
        while name in self.schema["properties"]:
            name += f"_{location}"
        self.schema["properties"][name] = schema
        self.schema["required"] += [name] * required
        return name


class Reserved:
    """The parameters that are not the model's to set: credentials, and whatever the client sets."""

    def __init__(self, root: JsonObject, client: Any) -> None:
        components = _object_at("components", root.get("components") or {}, root)
        place = "components.securitySchemes"
        named = _object_at(place, components.get("securitySchemes") or {}, root)
        schemes = [_object_at(f"{place}.{name}", scheme, root) for name, scheme in named.items()]
        self.credentials = {(str(s.get("in")), str(s["name"]).lower()) for s in schemes if "name" in s}
        self._client = client

    def holds(self, location: str, name: str) -> bool:
        name, client = name.lower(), self._client
        # Servers that turn headers into variables cannot tell `x_key` from `x-key`.
        if location == "header" and _OUR_HEADERS.fullmatch(name := name.replace("_", "-")):
            return True
        preset = {"header": client.headers, "query": client.params, "cookie": client.cookies}.get(location, ())
        taken = [*preset, *(each for place, each in self.credentials if place == location)]
        return name in {each.lower().replace("_", "-") if location == "header" else each.lower() for each in taken}


def plan_arguments(operation: Operation, schemas: Schemas, reserved: Reserved) -> Plan:
    """Raises `DefinitionError` with the reason, if the operation cannot be a tool."""
    plan = Plan()
    for parameter in _parameters(operation, schemas.root):
        if not reserved.holds(parameter.location, parameter.name):
            _add_parameter(plan, parameter, schemas)
    if body := operation.definition.get("requestBody"):
        _add_body(plan, _read(_RequestBody, body, schemas.root), schemas)
    plan.schema = schemas.with_definitions(plan.schema)
    return plan


def _parameters(operation: Operation, root: JsonObject) -> list[Parameter]:
    """An operation's own parameter replaces its path's."""
    if not re.fullmatch(r"/(?!/)[^?#\x00-\x1f]*", operation.path) or ".." in operation.path.split("/"):
        raise DefinitionError("Its path must start with one `/`, and hold no `..`, `?` or `#`.")
    read = (_read(Parameter, each, root) for each in operation.definition["parameters"])
    parameters = list({(p.location, p.name.lower() if p.location == "header" else p.name): p for p in read}.values())
    if odd := {p.name for p in parameters if p.location == "path"} ^ set(PLACEHOLDER.findall(operation.path)):
        raise DefinitionError(f"Its path and its path parameters disagree about {min(odd)!r}.")
    return parameters


def _add_parameter(plan: Plan, parameter: Parameter, schemas: Schemas) -> None:
    name, location = parameter.name, parameter.location
    parameter.style = parameter.style or _STYLES[location][0]
    if parameter.style not in _STYLES[location]:
        raise DefinitionError(f"The {location} parameter {name!r} has the unsupported style {parameter.style!r}.")
    if location in ("header", "cookie") and not _TOKEN.fullmatch(name):
        raise DefinitionError(f"{name!r} is not a valid name for a {location}.")
    schema = parameter.schema_
    if parameter.content:
        kind, media_type = _choose_media(parameter.content)
        if kind != "json":
            raise DefinitionError(f"The parameter {name!r} is of the unsupported type {media_type}.")
        schema = parameter.content[media_type].schema_
    schema = _described(schemas.convert(schema), parameter.description)
    plan.parameters[plan.offer(name, location, schema, parameter.required or location == "path")] = parameter


def _add_body(plan: Plan, body: _RequestBody, schemas: Schemas) -> None:
    kind, media_type = _choose_media(body.content)
    media = body.content[media_type]
    schema = schemas.convert(follow(media.schema_, schemas.root))
    if kind == "text" and schema.get("type") != "string":
        schema = {"type": "string"}
    elif kind in ("form", "multipart"):
        schema = _without_files(schema, schemas)
    sent_as = "application/json" if media_type == "*/*" else media_type
    plan.body = Body(kind, sent_as, media.encoding, body.required)
    required = schema.get("required", [])
    if (
        _is_record(schema)
        and (body.required or not required)
        and plan.parameters.keys().isdisjoint(schema["properties"])
    ):
        for name, child in schema["properties"].items():
            plan.offer(name, "body", child, name in required)
    else:
        plan.body.argument = plan.offer("body", "body", _described(schema, body.description), body.required)


def _choose_media(content: dict[str, _Media]) -> tuple[BodyKind, str]:
    for kind, pattern in _BODY_KINDS.items():
        for media_type in content:
            if re.fullmatch(rf"({pattern}) *(;[ -~]*)?", media_type, re.IGNORECASE | re.ASCII):
                return kind, media_type
    raise DefinitionError(f"It takes {', '.join(content) or 'no media type'}, and not JSON, a form or text.")


def _is_record(schema: JsonObject) -> bool:
    """Whether a body is just named fields, which can stand beside the parameters with nothing lost."""
    fields = schema.get("properties", {}).keys()
    plain = schema.keys() <= _SPREADABLE and not schema.get("additionalProperties")
    return (
        bool(fields) and plain and schema.get("type", "object") == "object" and fields >= {*schema.get("required", ())}
    )


def _without_files(schema: JsonObject, schemas: Schemas) -> JsonObject:
    """A model cannot upload a file, so a form goes without its optional ones."""

    def has_file(part: JsonObject) -> bool:
        found = nodes(schemas.with_definitions(part))
        return any(node.get("format") == "binary" or "contentMediaType" in node for node in found)

    if not has_file(schema):
        return schema
    fields, required = schema.get("properties", {}), schema.get("required", ())
    kept = {name: child for name, child in fields.items() if name in required or not has_file({"not": child})}
    if not kept or has_file(schema := schema | {"properties": kept}):
        raise DefinitionError("It needs a file upload, which a model cannot supply.")
    return schema


def _described(schema: JsonObject, description: str | None) -> JsonObject:
    return schema | {"description": description} if description else schema


def _object_at(place: str, node: Any, root: JsonObject) -> JsonObject:
    try:
        return follow(node, root)
    except DefinitionError as error:
        raise DefinitionError(f"{place}: {error}") from error


def _read(model: type[M], node: Any, root: JsonObject) -> M:
    try:
        return model.model_validate(follow(node, root))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join([model.__name__.strip("_"), *map(str, fault["loc"])])
        raise DefinitionError(f"{place}: {fault['msg']}.") from None
