"""What kind of failure a call met. MCP's `isError` does not say, so between two toolrails `_meta` does."""

import mcp_types as types
from pydantic import BaseModel, ValidationError

from toolrail.errors import ToolError, ToolErrorType
from toolrail.rendering import error_text
from toolrail.spec import JsonObject

_KEY = "toolrail/error"


class _Flags(BaseModel):
    """The message is not among them: middleware may have redacted it in the text."""

    type: ToolErrorType
    recoverable: bool
    retry_after: float | None = None
    outcome_unknown: bool


def meta_of(error: ToolError) -> JsonObject:
    return {_KEY: _Flags.model_validate(error, from_attributes=True).model_dump(mode="json", exclude_none=True)}


def error_from(result: types.CallToolResult, text: str) -> ToolError:
    try:
        flags = _Flags.model_validate((result.meta or {}).get(_KEY))
    except ValidationError:  # The official SDK reports a crash halfway through just as it does a refusal.
        return ToolError(text or "The server reported an error, and gave no reason.", outcome_unknown=True)
    flags.recoverable &= flags.type is not ToolErrorType.VALIDATION  # The same arguments would fail again.
    # Our executor will put these round the message once more.
    label, _, advice = error_text(ToolError("\0", **dict(flags)), limit=1).partition("\0")
    return ToolError(text.removeprefix(label).replace(advice, "", 1), **dict(flags))
