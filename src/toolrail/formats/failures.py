"""What kind of failure a provider reports, from its status and its words."""

import re
from collections.abc import Mapping
from typing import Any

from toolrail.errors import ProviderError, ProviderErrorKind

_WINDOW_FULL = (
    r"context[ _-]?(length|window|size|limit)|(prompt|input) (is )?too long|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|maximum (prompt|input) length|input tokens exceed|too large for model"
    r"|exceeded model token limit|reduce the length of the messages|request_too_large"
)
_BY_WORDS: dict[ProviderErrorKind, str] = {
    "rate_limit": r"rate[ _-]?limit|throttl|resource_exhausted|quota",
    "context_length": _WINDOW_FULL,
    "authentication": r"authenticat|permission|access ?denied|api[ _-]?key|credentials|unauthorized",
    "request": r"invalid[ _]|validation|not_found|bad_request|tool_use_failed|content_filter|billing",
}
_BY_STATUS: dict[int, ProviderErrorKind] = {
    401: "authentication",
    403: "authentication",
    408: "connection",
    409: "overloaded",
    413: "context_length",
    429: "rate_limit",
}


def kind_of(words: str, status: int | None, otherwise: ProviderErrorKind) -> ProviderErrorKind:
    """The status decides, if there is one; but a full window has no status of its own, nor has Gemini's bad key."""
    if status is None:
        return next((kind for kind, pattern in _BY_WORDS.items() if re.search(pattern, words, re.I)), otherwise)
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if re.search(_WINDOW_FULL, words, re.I):
        return "context_length"
    return "overloaded" if status >= 500 else "authentication" if "API_KEY_INVALID" in words else "request"


def error_status(value: Any) -> int | None:
    return value if isinstance(value, int) and 400 <= value < 600 else None


def reported(error: Any, name: str = "") -> ProviderError:
    """For an error that came in the body of a successful HTTP response. The request was good enough to begin."""
    fields = error if isinstance(error, Mapping) else {}
    status = error_status(fields.get("code"))
    return ProviderError(
        f"The provider reported an error: {fields.get('message', error)}",
        kind=kind_of(f"{name} {error}", status, "overloaded"),
        status=status,
    )
