"""From any failure to an HTTP error. Only text that was written for a client leaves the server."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar
from math import ceil, isfinite
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolrail.errors import ForeignRunError, JournalError, ProviderError, ToolError, ToolErrorType, ToolrailError
from toolrail.rendering import as_json
from toolrail.spec import JsonObject

log = logging.getLogger("toolrail.service")
request_id: ContextVar[str | None] = ContextVar("toolrail_request_id", default=None)

_STATUS = {
    ToolErrorType.VALIDATION: 422,
    ToolErrorType.PERMISSION: 403,
    ToolErrorType.RATE_LIMIT: 429,
    ToolErrorType.UNAVAILABLE: 503,
    ToolErrorType.TIMEOUT: 504,
}
PROVIDER_FAILURES = {
    "rate_limit": "the model's provider has limited the rate of requests",
    "overloaded": "the model's provider is overloaded",
    "quota": "the account with the model's provider is out of credit",
    "refused": "the model's provider stopped the request under its policy",
    "context_length": "the conversation is too long for the model",
    "authentication": "the model's provider refused the service's credentials",
    "request": "the model's provider refused the request",
    "connection": "the connection to the model's provider failed, or closed before the answer was complete",
}
"""What a client is told for each `ProviderError.kind`. The provider's own words may hold secrets."""


class Problem(Exception):
    """An error for the client. `facts` join `detail` and `type` in its body."""

    def __init__(self, status: int, type: str, detail: str, **facts: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.body: JsonObject = {"detail": detail.encode(errors="replace").decode(), "type": type}
        self.body |= {name: fact for name, fact in facts.items() if fact}
        self.headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if status in (429, 503):
            wait = facts.get("retry_after") or 1
            self.headers["Retry-After"] = str(max(1, ceil(wait)) if isfinite(wait) else 3600)

    def response(self) -> Response:
        return json_response(self.body | {"request_id": request_id.get()}, self.status, self.headers)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Answer with a body that may hold anything, such as a tool's result. Writing it never fails."""
    return Response(as_json(body), status, headers, "application/json")


def tool_problem(error: ToolError, **facts: Any) -> Problem:
    return Problem(
        500 if error.reference else _STATUS.get(error.type, 400),
        error.type.value,
        str(error.message),
        summary=error.advice and error.summary,
        retry_after=error.retry_after,
        outcome_unknown=error.outcome_unknown,
        **facts,
    )


def describe_faults(faults: Sequence[Any]) -> str:
    """Word pydantic's errors without the input, which may be large or secret."""
    return "; ".join(f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}" for fault in faults[:10])


def as_problem(error: Exception, *, is_logged: bool = False) -> Problem:
    """Give what the client may know of `error`. The rest goes to the log, under the request's id."""
    if not (is_logged or isinstance(error, Problem | ToolError | RequestValidationError | HTTPException)):
        log.error("%s", error, exc_info=None if isinstance(error, ToolrailError) else error)
    match error:
        case Problem():
            return error
        case ToolError():
            return tool_problem(error)
        case RequestValidationError(body=bytes()):
            return Problem(422, "validation", "Send the body as JSON, with the header Content-Type: application/json.")
        case RequestValidationError():
            return Problem(422, "validation", describe_faults(error.errors()))
        case HTTPException(status_code=400, __cause__=ValueError() | RecursionError()):  # FastAPI could not parse it.
            return Problem(422, "validation", "The body cannot be read as JSON in UTF-8.")
        case HTTPException():
            problem = Problem(error.status_code, "not_found" if error.status_code == 404 else "request", error.detail)
            problem.headers |= error.headers or {}
            return problem
        case ForeignRunError():
            return Problem(409, "conflict", str(error))
        case JournalError():
            return Problem(503, "unavailable", "The journal is unavailable.")
        case ProviderError():
            return Problem(502, "provider", f"The run failed: {PROVIDER_FAILURES[error.kind]}.")
    return Problem(500, "internal", "The service failed. The server's log says how.")
