"""All that is known of how providers report a failure.

A status alone misleads. An empty balance comes as 400, 402 or 429, a safety stop as 400, 403 or after a 200, and a
local server answers 500 to a prompt that does not fit. So words that leave no doubt are read first, then the status,
and looser words only where there is no status. To recognise another wording, add it to a table here.
"""

import re
from collections.abc import Mapping
from typing import Any

from toolrail.errors import ProviderError, ProviderErrorKind

_CERTAIN_WORDS: dict[ProviderErrorKind, str] = {
    "refused": (
        r"policy_?violation|\b(bio|cyber)_policy\b|\bcontent_filter\b|data_?inspection_?failed"
        r"|moderation_blocked|requires moderation|content (filtering|management) policy|violating our usage polic"
        r"|content exists risk|unsafe or sensitive content|violates usage guidelines|prohibited_content"
    ),
    "quota": (
        r"insufficient[ _](quota|balance|credits?)|(credit|account) balance|credit_balance|balance is too low"
        r"|(spend|usage|hard)[ _]limit[ _](exceeded|reached)|reached your specified.*usage limits"
        r"|billing_(error|not_active)|budget[ _]exceeded|exceeded_current_quota|credits are depleted|\barrearage"
        r"|used all available credits|key limit exceeded|monthly spending limit"
    ),
    "authentication": r"API_KEY_INVALID",
}
_CERTAIN_STATUSES: dict[int, ProviderErrorKind] = {
    401: "authentication",
    402: "quota",
    403: "authentication",
    408: "connection",
    409: "overloaded",
    413: "context_length",
    429: "rate_limit",
}
_FULL_WINDOW = (
    r"context[ _-]?(length|window|size|limit)|(prompt|input) (is )?too long|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|maximum (prompt|input) length|(input|prompt) tokens( \(\d+\))? exceed"
    r"|too large for model|exceeded model token limit|reduce the length of the messages|request_too_large"
    r"|tokens \+ `max_new_tokens` must be|current length is \d+ while limit|prompt exceeds max length"
)
_WORDS_UNDER_ANY_OTHER_STATUS: dict[ProviderErrorKind, str] = {
    "context_length": _FULL_WINDOW,
    "request": r"image input is not supported|data required for image input|surrogates not allowed",
}
_WORDS_WITHOUT_A_STATUS: dict[ProviderErrorKind, str] = {
    "rate_limit": r"rate[ _-]?limit|throttl|resource_exhausted|quota",
    **_WORDS_UNDER_ANY_OTHER_STATUS,
    "authentication": r"authenticat|permission|access ?denied|api[ _-]?key|credentials|unauthorized",
    "request": r"invalid[ _]|validation|not_found|bad_request|tool_use_failed|billing",
}
_OUTAGE_CODES = (
    r"server|service|overload|time_?out|unavailable|internal|upstream|gateway|capacity|provider|stream|busy|slow_down"
    r"|network|connection|^\d+$"
)

A_REFUSED_FILE = r"\b(images?|image_url|pdfs?|documents?|multi-?modal|vision|mmproj)\b"
TOO_MANY_FILES = (
    r"many-image|too (many|much) (images|documents|files|media)|number of (images|documents)"
    r"|(at most|more than|up to|maximum of|only( supports?)?) (\d+|one) (image|document)"
    r"|contains \d+ images, exceeding|image count \d+ exceeds"
)
BOUND_THINKING = "bound to a different conversation"
"""Claude's refusal of a thinking block after the tools, the system prompt or an earlier message have changed."""


def kind_of(words: str, status: int | None, body: Any) -> ProviderErrorKind:
    """Classify a failure by all that the provider said, its HTTP status, and the error object in its response."""
    certain = _first_match(_CERTAIN_WORDS, words) or _CERTAIN_STATUSES.get(status or 0)
    if certain:
        return certain
    if status is not None:
        return _first_match(_WORDS_UNDER_ANY_OTHER_STATUS, words) or ("overloaded" if status >= 500 else "request")
    return _first_match(_WORDS_WITHOUT_A_STATUS, words) or ("overloaded" if _is_outage(body) else "request")


def _first_match(table: Mapping[ProviderErrorKind, str], words: str) -> ProviderErrorKind | None:
    return next((kind for kind, pattern in table.items() if re.search(pattern, words, re.IGNORECASE)), None)


def _is_outage(body: Any) -> bool:
    """An error after HTTP 200 is usually an outage. One with a code that we do not know may be a new kind of stop."""
    code = code_in(body)
    return bool(re.search(_OUTAGE_CODES, code, re.IGNORECASE) if code else body)


def code_in(body: Any) -> str | None:
    """Return the name that an error object gives its cause, such as `server_error`."""
    match body:
        case {"error": dict(inner)}:
            return code_in(inner)
        case {"code": str(code)}:
            return code
    return None


def error_status(value: Any) -> int | None:
    return value if isinstance(value, int) and 400 <= value < 600 else None


def reported(error: Any, name: str = "") -> ProviderError:
    """Build the exception for an error that came in the body of a successful HTTP response."""
    fields = error if isinstance(error, Mapping) else {}
    status = error_status(fields.get("code"))
    return ProviderError(
        f"The provider reported an error: {fields.get('message', error)}",
        kind=kind_of(f"{name} {error}", status, error or name),
        status=status,
        code=code_in(error),
    )
