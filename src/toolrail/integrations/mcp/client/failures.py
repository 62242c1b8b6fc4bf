"""What a server's failure means: whether the call was refused, and what a model or a person may read of it.

MCP's `isError` does not say whether anything happened, so the outcome counts as unknown. Between two toolrails, an
entry in `_meta` says more.
"""

import httpx2
import mcp_types as types
from mcp import MCPError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import BaseModel, ValidationError

from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.mcp.client.transports import HTTP_STATUS, REFUSALS, RETRY_AFTER, answered
from toolrail.rendering import error_text
from toolrail.spec import JsonObject

_REFUSED = {
    types.INVALID_PARAMS: ToolErrorType.VALIDATION,
    types.METHOD_NOT_FOUND: ToolErrorType.VALIDATION,
    types.HEADER_MISMATCH: ToolErrorType.VALIDATION,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY: ToolErrorType.PERMISSION,
    types.UNSUPPORTED_PROTOCOL_VERSION: ToolErrorType.UNAVAILABLE,
    types.URL_ELICITATION_REQUIRED: ToolErrorType.PERMISSION,
}


_KEY = "toolrail/error"


def error_of(error: MCPError, server: str) -> ToolError:
    """Translate the JSON-RPC error that answered a call. Unless it is a known refusal, the outcome is unknown."""
    data = error.data if isinstance(error.data, dict) else {}
    status = data.get(HTTP_STATUS)
    if isinstance(status, int):
        message = f"The call to the MCP server {server!r} failed: {error.message}."
        if status == 429:
            wait = data.get(RETRY_AFTER)
            return ToolError(message, type=ToolErrorType.RATE_LIMIT, recoverable=True, retry_after=wait)
        if status in REFUSALS:
            return ToolError(message, type=ToolErrorType.PERMISSION)
        return ToolError(message, outcome_unknown=True)
    if error.code not in _REFUSED:
        return ToolError(f"The server reported an error: {error.message}", outcome_unknown=True)
    asked = data.get("elicitations")
    pages = [page for page in asked if isinstance(page, dict)] if isinstance(asked, list) else []
    links = [f"\n{page.get('message', '')} {page.get('url', '')}" for page in pages]
    return ToolError(f"The server refused the call: {error.message}{''.join(links)}", type=_REFUSED[error.code])


def innermost(error: BaseException) -> BaseException:
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def reason_of(error: BaseException | None) -> str:
    """Say why a server cannot be used. An HTTP error's own text may hold the URL or a header, and they a secret."""
    if isinstance(error, ConnectionClosedError):
        error = error.__cause__ and innermost(error.__cause__)
    match error:
        case None:
            return "it closed the connection"
        case httpx2.HTTPStatusError():
            return answered(error.response.status_code)
        case OSError() if error.filename:
            return f"{error.strerror}: {error.filename}"
        case MCPError():
            return error.message.rstrip(".")
        case OAuthError() | TimeoutError() if str(error):
            return str(error).rstrip(".")
    return type(error).__name__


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
