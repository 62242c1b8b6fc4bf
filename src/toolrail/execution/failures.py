"""From an exception to the error that a model may see."""

import logging
import sys
from json import JSONDecodeError
from secrets import token_hex

from pydantic_core import ValidationError

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call

log = logging.getLogger("toolrail")

_INLINE_HINT = ' It used a SQLite connection from a worker thread: declare the tool with run_in="inline".'
_UNREADABLE = (JSONDecodeError, UnicodeError, ValidationError)
"""Kinds of `ValueError` that come from reading a reply, so after the effect."""


class NotStarted(Exception):
    """What had to come before the tool has failed. The cause says how."""


def error_of_tool(call: Call, exception: BaseException) -> ToolError:
    """Explain what came out of the tool itself, which may have taken effect unless it was a refusal."""
    if isinstance(exception, NotStarted):
        return to_tool_error(call, exception.__cause__ or exception)
    if is_refusal(call, exception) and not isinstance(exception, ToolError):
        error = ToolError(str(exception) or type(exception).__name__)
        error.__cause__ = exception
        return error
    return to_tool_error(call, exception, may_have_run=True)


def is_refusal(call: Call, exception: BaseException) -> bool:
    """Tell whether the tool's author has said that this exception means that nothing happened."""
    named = [kind for kind in call.tool.options.refusals + call.tool.settings.refusals if isinstance(exception, kind)]
    return any(issubclass(kind, _UNREADABLE) for kind in named) if isinstance(exception, _UNREADABLE) else bool(named)


def to_tool_error(call: Call, exception: BaseException, *, may_have_run: bool = False) -> ToolError:
    """Explain an exception. Its text may hold a secret, so the model gets its class and a reference to the log."""
    if isinstance(exception, ToolError):
        if exception.outcome_unknown and call.tool.is_read:  # A read leaves nothing in doubt.
            may_pass = exception.type in (ToolErrorType.TIMEOUT, ToolErrorType.UNAVAILABLE)
            return ToolError(
                exception.message, type=exception.type, recoverable=may_pass, retry_after=exception.retry_after
            )
        return exception
    reference, kind = token_hex(4), type(exception).__name__
    shown = f": {exception}" if isinstance(exception, call.tool.settings.show_errors) else ""
    hint = _INLINE_HINT if _is_thread_bound(exception) else ""
    log.error("Tool %r failed (reference %s).%s", call.request.name, reference, hint, exc_info=exception)
    error = ToolError(
        f"The tool failed with {kind}{shown} (reference {reference}).{hint}",
        outcome_unknown=may_have_run and not call.tool.is_read,
    )
    error.reference, error.__cause__ = reference, exception
    return error


def key_conflict(key: str) -> ToolError:
    return ToolError(f"The key {str(key)!r} was used before, for a different call.", type=ToolErrorType.VALIDATION)


def unavailable(message: str) -> ToolError:
    return ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)


def _is_thread_bound(exception: BaseException) -> bool:
    sqlite = sys.modules.get("sqlite3")
    cause = getattr(exception, "orig", exception)  # SQLAlchemy wraps it.
    return bool(sqlite and isinstance(cause, sqlite.ProgrammingError) and "same thread" in str(cause))
