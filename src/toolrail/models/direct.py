"""The openai and anthropic SDKs are built alike. With clients that we make, we use their general `post`.

It keeps their retries, timeouts and errors, and skips the costs that grow with the conversation or the response:
a typed walk over every message and tool, a slower JSON encoder, and the building of response models.
"""

import os
from typing import Any

from pydantic_core import to_json

from toolrail.formats.wire import present
from toolrail.spec import JsonObject

_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


async def post(client: Any, path: str, body: JsonObject, stream_cls: Any, **options: Any) -> Any:
    """Send what `create(**body)` would. If it asks for a stream, the answer is a `stream_cls` of dicts."""
    options |= {option: body[key] for key, option in _OPTIONS.items() if key in body}
    content = to_json(present(body, *_OPTIONS, "extra_body") | body.get("extra_body", {}))
    return await client.post(
        path, content=content, options=options, cast_to=object, stream=bool(body.get("stream")), stream_cls=stream_cls
    )


def only_this_key(api_key: str | None, variable: str, omit: Any, *others: str) -> JsonObject:
    """Headers that cancel `others`, and those that the SDK reads from `variable`: both are meant for the vendor."""
    ambient = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line]
    bearer = f"Bearer {api_key}"
    return {name: bearer if name.lower() == "authorization" else omit for name in (*ambient, *others)}
