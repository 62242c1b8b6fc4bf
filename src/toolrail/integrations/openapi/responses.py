"""What an answer means: a value for the model, or an error that says whether anything may have happened."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.credentials import hide
from toolrail.integrations.presented import presented
from toolrail.integrations.retry_after import retry_after
from toolrail.media import File, Image
from toolrail.spec import JsonObject

MAX_BYTES = 10_000_000

_MAX_ERROR_CHARACTERS = 2000
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|ndjson|jsonl|xml|yaml|javascript|urlencoded)")
_PAGES = ("next", "prev", "previous", "first", "last")
_ERROR_TYPES = {
    400: ToolErrorType.VALIDATION,
    401: ToolErrorType.PERMISSION,
    403: ToolErrorType.PERMISSION,
    404: ToolErrorType.NOT_FOUND,
    408: ToolErrorType.TIMEOUT,
    410: ToolErrorType.NOT_FOUND,
    422: ToolErrorType.VALIDATION,
    429: ToolErrorType.RATE_LIMIT,
    502: ToolErrorType.UNAVAILABLE,
    503: ToolErrorType.UNAVAILABLE,
    504: ToolErrorType.TIMEOUT,
}


class UnknownOutcome(ToolError):
    """The request was sent, and the API may have acted on it. The tool's effect decides whether to send it again."""

    def __init__(self, message: str, *, type: ToolErrorType, retry_after: float | None = None) -> None:
        super().__init__(message, type=type, retry_after=retry_after, outcome_unknown=True)


def result_of(response: Any, body: bytes, secrets: Collection[str]) -> Any:
    """The tool's output. Raises `ToolError` for a failure."""
    if not response.is_success and response.status_code not in (303, 304):  # 303: done, and the result is elsewhere.
        raise _failure(response, hide(_decoded(response, body), secrets))
    if len(body) > MAX_BYTES:  # Not an error, or the model would repeat a write that worked.
        return {"status": response.status_code, "note": f"The answer is over {MAX_BYTES:,} bytes, so it is left out."}
    if not body or not response.is_success:
        location = hide(response.headers.get("location", ""), secrets)
        return {"status": response.status_code} | ({"location": location} if location else {})
    value = _value(response, body, secrets)
    notes = _notes(response, secrets)
    return presented(value, notes | {"body": value}) if notes else value


def _notes(response: Any, secrets: Collection[str]) -> JsonObject:
    """What the headers say that would make the body misleading without it."""
    links = {rel: link["url"] for link in response.links.values() for rel in link.get("rel", "").lower().split()}
    pages = {rel: hide(url, secrets) for rel, url in links.items() if rel in _PAGES}
    if pages.keys() & {"next", "prev", "previous"}:
        return {"note": "This is one page of several.", "links": pages}
    if response.status_code == 202 and (location := response.headers.get("location")):
        return {"status": 202, "location": hide(location, secrets)}
    return {}


def _value(response: Any, body: bytes, secrets: Collection[str]) -> Any:
    media_type = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if not _TEXT_TYPE.fullmatch(media_type):
        return (Image if media_type.startswith("image/") else File)(body, media_type)
    text = hide(_decoded(response, body), secrets)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return json.loads(text.removeprefix("\ufeff"))
    return text


def _decoded(response: Any, body: bytes) -> str:
    return body.decode(response.encoding, errors="replace")


def _failure(response: Any, text: str) -> ToolError:
    status = response.status_code
    detail = "a redirect, which is never followed" if 300 <= status < 400 else text.strip()[:_MAX_ERROR_CHARACTERS]
    message = f"The API answered HTTP {status}: {detail}" if detail else f"The API answered HTTP {status}."
    error_type, wait = _ERROR_TYPES.get(status, ToolErrorType.EXECUTION), retry_after(response)
    if status == 403 and wait is not None:  # As GitHub reports some of its limits.
        error_type = ToolErrorType.RATE_LIMIT
    if status >= 500 or status == 408:  # Even 503: a gateway says it when the server behind it dies halfway.
        return UnknownOutcome(message, type=error_type, retry_after=wait)
    # Many a server answers a finished POST with 302.
    unknown, is_limited = status in (301, 302), error_type is ToolErrorType.RATE_LIMIT
    return ToolError(message, type=error_type, recoverable=is_limited, retry_after=wait, outcome_unknown=unknown)
