"""From an operation to its tool's arguments, and to a plan of where in the request each belongs.

A model calls best with one flat object, while a request has a path, a query, headers, cookies and a body. So the
parameters stand side by side, and the body's fields join them where that loses nothing. What is not the model's to
set, such as a credential or a fixed value, is left out of the schema, and only the plan knows of it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.operations import (
    JSON_PATCH,
    PLACEHOLDER,
    Encoding,
    Media,
    MediaKind,
    Operation,
    Parameter,
    RequestBody,
    choose_media,
    read,
)
from toolrail.integrations.openapi.references import follow
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.schemas import Schemas, described
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

_STYLES = {  # The default comes first.
    "path": ("simple",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Only headers count. A field of such a name in a body or a query may be there to look up another request.
_IDEMPOTENCY_HEADER = re.compile(
    r".*idempoten(cy|ce|t)[-_]?(key|token|id)?|(paypal|repeatability)-request-id|x-amzn?-client-token", re.IGNORECASE
)


_SPREADABLE = {"type", "properties", "required", "description", "examples", "deprecated", "additionalProperties"}
_JSON_PATCH_SCHEMA = {
    "type": "array",
    "description": "A JSON Patch.",
    "items": {
        "type": "object",
        "properties": {
            "op": {"type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string"},
            "value": {},
            "from": {"type": "string"},
        },
        "required": ["op", "path"],
    },
}


@dataclass
class Body:
    kind: MediaKind
    media_type: str
    encodings: dict[str, Encoding]
    required: bool
    fixed: JsonObject
    """The fields that the model cannot set. One whose value is None is not sent."""
    takes_json_patch: bool = False
    """A list is sent as a JSON Patch, and an object as `media_type`."""
    argument: str | None = None
    """The argument that is the whole body. With none, the body is made of all those that are not parameters."""


@dataclass
class RequestPlan:
    """A plan holds one operation's arguments, and says where in the request each belongs."""

    schema: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}, "required": []})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """Those that the model sets, by their arguments' names."""
    fixed: list[tuple[Parameter, object]] = field(default_factory=list)
    key_headers: dict[str, JsonObject] = field(default_factory=dict)
    """The idempotency headers, which are filled with the call's key, and the schema of each."""
    body: Body | None = None
    accept: str | None = None

    def offer(self, name: str, location: str, schema: JsonObject, required: bool) -> str:
        """Add an argument, and return its name: `id`, or `id_query` if there is an `id` already."""
        while name in self.schema["properties"]:
            name += f"_{location}"
        self.schema["properties"][name] = schema
        if required:
            self.schema["required"].append(name)
        return name


def plan_arguments(operation: Operation, schemas: Schemas, reserved: Reserved) -> RequestPlan:
    """Plan an operation's arguments. Raise `DefinitionError` with the reason if it cannot be a tool."""
    plan = RequestPlan(accept=_accept(operation, schemas.root))
    for parameter in _parameters(operation, schemas.root):
        name, location = parameter.name, parameter.location
        key = reserved.fixed_name(location, name)
        if key is not None:
            _check_style(parameter)
            plan.fixed.append((parameter, reserved.fixed[key]))
        elif location != "path" and (
            reserved.holds(location, name, operation) or reserved.is_token(name, parameter.description)
        ):
            continue
        elif location == "header" and _IDEMPOTENCY_HEADER.fullmatch(name):
            _check_style(parameter)
            plan.key_headers[name] = follow(parameter.schema_, schemas.root)
        else:
            _add_parameter(plan, parameter, schemas)
    body = read(RequestBody, operation.definition.get("requestBody") or {"content": {}}, schemas.root)
    if body.content:
        _add_body(plan, body, schemas, reserved)
    plan.schema = schemas.with_definitions(plan.schema)
    return plan


def _parameters(operation: Operation, root: JsonObject) -> list[Parameter]:
    """Read the parameters. An operation's own replaces its path's."""
    if not re.fullmatch(r"/(?!/)[^?\x00-\x1f]*", operation.route) or ".." in operation.route.split("/"):
        raise DefinitionError("Its path must start with one `/`, and hold no `..` or `?`.")
    listed = (read(Parameter, each, root) for each in operation.definition["parameters"])
    by_place = {(each.location, each.name.lower() if each.location == "header" else each.name): each for each in listed}
    parameters = list(by_place.values())
    odd = {each.name for each in parameters if each.location == "path"} ^ set(PLACEHOLDER.findall(operation.route))
    if odd:
        raise DefinitionError(f"Its path and its path parameters disagree about {min(odd)!r}.")
    return parameters


def _check_style(parameter: Parameter) -> None:
    name, location = parameter.name, parameter.location
    parameter.style = parameter.style or _STYLES[location][0]
    if parameter.style not in _STYLES[location]:
        raise DefinitionError(f"The {location} parameter {name!r} has the unsupported style {parameter.style!r}.")
    if location in ("header", "cookie") and not _TOKEN.fullmatch(name):
        raise DefinitionError(f"{name!r} is not a valid name for a {location}.")


def _add_parameter(plan: RequestPlan, parameter: Parameter, schemas: Schemas) -> None:
    _check_style(parameter)
    name, location, schema = parameter.name, parameter.location, parameter.schema_
    if parameter.content:
        kind, media_type = choose_media(parameter.content)
        if kind != "json":
            raise DefinitionError(f"The parameter {name!r} is of the unsupported type {media_type}.")
        schema = read(Media, parameter.content[media_type], schemas.root).schema_
    schema = described(schemas.convert(schema), parameter.description)
    plan.parameters[plan.offer(name, location, schema, parameter.required or location == "path")] = parameter


def _accept(operation: Operation, root: JsonObject) -> str | None:
    """Choose the JSON type to ask for, where an answer comes in several types."""
    with suppress(DefinitionError):  # A damaged description of the answer does not stop the call.
        for status, response in follow(operation.definition.get("responses", {}), root).items():
            types = follow(follow(response, root).get("content", {}), root) if status.startswith("2") else {}
            if len(types) > 1:
                kind, media_type = choose_media(types)
                return media_type if kind == "json" and "*" not in media_type else None
    return None


def _add_body(plan: RequestPlan, body: RequestBody, schemas: Schemas, reserved: Reserved) -> None:
    """Offer the body's fields as arguments, or else the whole of it as one."""
    kind, media_type = choose_media(body.content)
    media = read(Media, body.content[media_type], schemas.root)
    union = schemas.union_of(media.schema_)
    fields = schemas.fields_of({"$ref": union} if union else media.schema_) if kind != "text" else {}
    fixed = _fixed_fields(fields, kind, reserved)
    schema = _sendable(schemas.convert(follow(media.schema_, schemas.root), frozenset(fixed)), kind, schemas)
    subtypes = schemas.convert(follow({"$ref": union}, schemas.root), frozenset(fixed)) if union else {}
    sent_as = "application/json" if "*" in media_type else media_type
    plan.body = Body(kind, sent_as, media.encoding, body.required, fixed)

    # Kubernetes gives every kind of patch the schema of an open object.
    if JSON_PATCH in body.content and "patch+" in media_type and not fields and schema.get("type") != "array":
        merge = {"type": "object", "description": f"Sent as {media_type}."}
        schema = _JSON_PATCH_SCHEMA if media_type == JSON_PATCH else {"anyOf": [merge, _JSON_PATCH_SCHEMA]}
        plan.body.takes_json_patch = True

    required = schema.get("required", [])
    names = fields if subtypes else schema.get("properties", {})
    if _is_record(schema) and (body.required or not required) and plan.parameters.keys().isdisjoint(names):
        for name, child in schema["properties"].items():
            plan.offer(name, "body", child, name in required)
        plan.schema |= subtypes
    elif fixed and fields.keys() <= fixed.keys() and not schema.get("additionalProperties"):
        plan.body.required = body.required or any(value is not None for value in fixed.values())
    else:
        plan.body.argument = plan.offer("body", "body", described(subtypes or schema, body.description), body.required)


def _fixed_fields(fields: JsonObject, kind: MediaKind, reserved: Reserved) -> JsonObject:
    fixed = {}
    for name, schema in fields.items():
        if reserved.fixed_name("body", name) is not None:
            fixed[name] = reserved.fixed[name]
        elif kind != "json" and isinstance(schema, dict) and reserved.is_token(name, schema.get("description")):
            fixed[name] = None
    return fixed


def _sendable(schema: JsonObject, kind: MediaKind, schemas: Schemas) -> JsonObject:
    if kind == "text":
        return schema if schema.get("type") == "string" else {"type": "string"}
    return schema if kind == "json" else _without_files(schema, schemas)


def _is_record(schema: JsonObject) -> bool:
    """Tell whether a body is just named fields, which can stand beside the parameters with nothing lost."""
    fields = schema.get("properties", {}).keys()
    plain = schema.keys() <= _SPREADABLE and not schema.get("additionalProperties")
    return (
        bool(fields) and plain and schema.get("type", "object") == "object" and fields >= {*schema.get("required", ())}
    )


def _without_files(schema: JsonObject, schemas: Schemas) -> JsonObject:
    """Drop a form's optional files, since a model cannot upload one."""

    def has_file(part: JsonObject) -> bool:
        return any(map(_is_file, nodes(schemas.with_definitions(part))))

    if not has_file(schema):
        return schema
    fields, required = schema.get("properties", {}), schema.get("required", ())
    kept = {name: child for name, child in fields.items() if name in required or not has_file({"not": child})}
    schema = schema | {"properties": kept}
    if not kept or has_file(schema):
        raise DefinitionError("It needs a file upload, which a model cannot supply.")
    return schema


def _is_file(node: JsonObject) -> bool:
    media_type = str(node.get("contentMediaType", "text/plain"))
    return node.get("format") == "binary" or not media_type.startswith(("text/", "application/json"))
