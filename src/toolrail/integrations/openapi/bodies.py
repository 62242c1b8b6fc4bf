"""From a request body to arguments."""

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.objects import JSON_PATCH, Media, MediaKind, RequestBody, choose_media, read
from toolrail.integrations.openapi.plan import Body, Plan
from toolrail.integrations.openapi.references import follow
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.schemas import Schemas, described
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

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


def add_body(plan: Plan, body: RequestBody, schemas: Schemas, reserved: Reserved) -> None:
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
    """Whether a body is just named fields, which can stand beside the parameters with nothing lost."""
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
    if not kept or has_file(schema := schema | {"properties": kept}):
        raise DefinitionError("It needs a file upload, which a model cannot supply.")
    return schema


def _is_file(node: JsonObject) -> bool:
    media_type = str(node.get("contentMediaType", "text/plain"))
    return node.get("format") == "binary" or not media_type.startswith(("text/", "application/json"))
