"""Results and pending calls as JSON, for the journal and the service."""

from base64 import b64decode
from dataclasses import asdict
from typing import Any

from pydantic_core import from_json

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.failures import Denied
from toolrail.media import File, Image
from toolrail.messages import Usage
from toolrail.rendering import as_plain
from toolrail.spec import JsonObject


def dump_result(result: ToolResult) -> JsonObject:
    """Of an unexpected exception it holds only what the model saw."""
    return {
        "id": result.tool_call_id,
        "name": result.name,
        "arguments": as_plain(result.arguments),
        "output": output if type(output := shared_output(result)) is str else as_plain(output),
        "content": result.content,
        "error": result.error and dump_error(result.error),
        "repairs": list(result.repairs),
        "media": result.history_entry().get("media", []),
        "seconds": result.seconds,
        "usage": asdict(result.usage),
    }


def shared_output(result: ToolResult) -> Any:
    """The output as others may see it: what middleware has taken out of `content` is not in it."""
    if not result.hides_output:
        return result.output
    try:
        return result.content if isinstance(result.output, str) else from_json(result.content)
    except ValueError:
        return result.content


def load_result(body: JsonObject) -> ToolResult:
    """`arguments` and `output` come back in their JSON form."""
    media = [
        (Image if item["media_type"].startswith("image/") else File)(
            b64decode(item["data"]), item["media_type"], item["name"]
        )
        for item in body["media"]
    ]
    error = body["error"] and _load_error(**body["error"])
    fields = body["id"], body["name"], body["arguments"], body["output"], body["content"], error, body["repairs"]
    return ToolResult(*fields, media, body["seconds"], usage=Usage(**body["usage"]))


def dump_error(error: ToolError) -> JsonObject:
    return {
        "message": str(error.message),
        "type": error.type.value,
        "recoverable": error.recoverable,
        "retry_after": error.retry_after,
        "outcome_unknown": error.outcome_unknown,
        "reference": error.reference,
        "denied": isinstance(error, Denied),
    }


def dump_pending(pending: PendingCall) -> JsonObject:
    """`PendingCall(**body)` loads it."""
    return {
        "key": pending.key,
        "name": pending.name,
        "arguments": as_plain(pending.arguments),
        "caller": pending.caller,
        "waits_for": pending.waits_for,
    }


def _load_error(reference: str | None, denied: bool, **fields: Any) -> ToolError:
    error = (Denied if denied else ToolError)(**fields)
    error.reference = reference
    return error
