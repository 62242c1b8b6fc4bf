"""The tools that the official conformance suite expects a server to have."""

import time

from toolrail import File, Image, Tool, ToolContext, ToolError, tool

PICTURE = Image(b"\x89PNG")
NOTES = File(b"Notes.", "text/plain", "notes.txt")
RESULTS = {
    "test_simple_text": "Some text.",
    "test_image_content": PICTURE,
    "test_audio_content": File(b"RIFF", "audio/wav"),
    "test_embedded_resource": NOTES,
    "test_multiple_content_types": ["All three.", PICTURE, NOTES],
}
PERSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


@tool(name="test_error_handling")
def fail():
    """Always fails."""
    raise ToolError("It failed on purpose.")


@tool(name="test_tool_with_progress")
def count(context: ToolContext):
    """Reports three steps."""
    for done in 0, 50, 100:
        context.progress(done=done, total=100)
        time.sleep(0.05)
    return "Done."


tools = [
    *(Tool.from_schema(name, "Gives a result.", {}, lambda it=result: it) for name, result in RESULTS.items()),
    Tool.from_schema("json_schema_2020_12_tool", "Takes a person.", PERSON, lambda **person: person),
    fail,
    count,
]
