"""From an exception to the error that a model may see."""

import logging
import sys
from secrets import token_hex

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.invocation import Invocation

log = logging.getLogger("toolrail")

_INLINE_HINT = ' It used a SQLite connection from a worker thread: declare the tool with run_in="inline".'


class Denied(ToolError):
    """A person said no, or there was nobody to ask."""


def explain(call: Invocation, exception: BaseException, *, may_have_run: bool = False) -> ToolError:
    """An unexpected exception's text may hold a secret, so the model gets its class and a reference to the log."""
    if isinstance(exception, ToolError):
        if exception.outcome_unknown and call.plan.is_read:  # A read leaves nothing in doubt.
            may_pass = exception.type in (ToolErrorType.TIMEOUT, ToolErrorType.UNAVAILABLE)
            return ToolError(
                exception.message, type=exception.type, recoverable=may_pass, retry_after=exception.retry_after
            )
        return exception
    reference, kind = token_hex(4), type(exception).__name__
    shown = f": {exception}" if isinstance(exception, call.rules.show_errors) else ""
    hint = _INLINE_HINT if _is_thread_bound(exception) else ""
    log.error("Tool %r failed (reference %s).%s", call.call.name, reference, hint, exc_info=exception)
    error = ToolError(
        f"The tool failed with {kind}{shown} (reference {reference}).{hint}",
        outcome_unknown=may_have_run and not call.plan.is_read,
    )
    error.reference, error.__cause__ = reference, exception
    return error


def _is_thread_bound(exception: BaseException) -> bool:
    sqlite = sys.modules.get("sqlite3")
    cause = getattr(exception, "orig", exception)  # SQLAlchemy wraps it.
    return bool(sqlite and isinstance(cause, sqlite.ProgrammingError) and "same thread" in str(cause))
