"""Writes the reference of the HTTP routes, from the service's OpenAPI document."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from manual import markdown
from toolrail import Journal
from toolrail.service import create_app

PAGE = Path(__file__).parent.parent / "docs/reference/routes.md"
INTRODUCTION = """[The HTTP API](../http.md) explains what the routes have in common: keys, pages, errors and limits.
`GET /openapi.json` also has the type of every field, and the parts of each answer."""
SECTIONS = {
    "tools": "Tools",
    "runs": "Chat and runs",
    "calls": "Calls, decisions and the audit",
    "control": "Switches and standing approvals",
    "status": "Status",
}
SHARED = {  # Many routes take these, so the document does not describe them each time.
    "idempotency-key": "A key of your own, which makes the request safe to send again",
    "after": "The `next` of the page before",
    "offset": "How many to skip",
    "caller": "Only those of this caller, in any letter case",
    "tool": "Only those of this tool and of its undo, in any letter case",
}
Json = dict[str, Any]


def pages() -> dict[Path, str]:
    with TemporaryDirectory() as folder:
        journal = Journal(Path(folder, "toolrail.db"))
        document = create_app([], auth=False, journal=journal).openapi()
        journal.close()
    return {PAGE: markdown.page(_blocks(document))}


def _blocks(document: Json) -> Iterator[str]:
    yield "# HTTP routes"
    yield markdown.notice("the service's OpenAPI document")
    yield INTRODUCTION
    sections: dict[str, list[str]] = {tag: [] for tag in SECTIONS}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            sections[operation["tags"][0]] += [f"### `{method.upper()} {path}`", *_describe(operation, document)]
    for tag, blocks in sections.items():
        yield f"## {SECTIONS[tag]}"
        yield from blocks


def _describe(operation: Json, document: Json) -> Iterator[str]:
    yield operation["description"]
    rows = []
    for parameter in operation.get("parameters", ()):
        name, place = parameter["name"], parameter["in"]
        schema = {"description": SHARED.get(name.lower()), **parameter["schema"]}
        if place != "path":
            rows.append((f"`{name}`", place, _meaning(schema, parameter.get("required", False))))
    body = _schema_of(operation.get("requestBody", {}), document)
    for name, field in body.get("properties", {}).items():
        rows.append((f"`{name}`", "body", _meaning(field, name in body.get("required", ()))))
    yield markdown.table(("Name", "In the", "Meaning"), rows)

    for status, response in operation["responses"].items():
        fields = _schema_of(response, document).get("properties")
        if fields and status.startswith("2"):
            yield f"A {status} answer has {', '.join(f'`{name}`' for name in fields)}."


def _schema_of(message: Json, document: Json) -> Json:
    """Give the schema of a request's or a response's JSON, which is empty if it has none."""
    schema = _without_null(message.get("content", {}).get("application/json", {}).get("schema", {}))
    if "$ref" in schema:
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema


def _without_null(schema: Json) -> Json:
    return schema.get("anyOf", [schema])[0]


def _meaning(schema: Json, is_required: bool) -> str:
    sentences = ["Required."] if is_required else []
    if schema.get("description"):
        sentences.append(f"{schema['description'].rstrip('.')}.")
    choices = _without_null(schema).get("enum")
    if choices:
        sentences.append(f"It is one of {', '.join(f'`{choice}`' for choice in choices)}.")
    if schema.get("default"):
        sentences.append(f"The default is `{str(schema['default']).lower()}`.")
    return " ".join(sentences)
