"""From an exception to the error that a model may see."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from json import JSONDecodeError
from secrets import token_hex
from traceback import walk_tb

from pydantic_core import ValidationError

from toolrail.errors import JournalError, ToolError, ToolErrorType, ToolrailError
from toolrail.execution.call import Call
from toolrail.tools.tool import Tool
from toolrail.utils.origins import add_origin, origins_of

log = logging.getLogger("toolrail")

_INLINE_HINT = ' It used a SQLite connection from a worker thread: declare the tool with run_in="inline".'
_UNREADABLE = (JSONDecodeError, UnicodeError, ValidationError)
"""Kinds of `ValueError` that come from reading a reply, so after the effect."""
_ENTRIES = ("toolrail.agent.", "toolrail.execution.executor", "toolrail.execution.review.", "toolrail.context")
"""The modules that a tool can call into. What a hook raises there, such as `deps` or `on_event`, passes through."""

# These do not derive from the built-in classes. A module that was never imported cannot have raised them.
_CONNECTION_ERRORS = {
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "requests": ("ConnectionError", "Timeout"),
    "aiohttp": ("ClientConnectionError",),
}


class NotStarted(Exception):
    """What had to come before the tool has failed. The cause says how."""


def error_of_tool(call: Call, exception: BaseException) -> ToolError:
    """Explain what came out of the tool itself, which may have taken effect unless its own code says otherwise."""
    if isinstance(exception, NotStarted):
        return to_tool_error(call, exception.__cause__ or exception)
    if isinstance(exception, ToolError):
        is_believed = exception.outcome_unknown or _speaks_for_the_tool(call, exception)
        return to_tool_error(call, _copy(exception) if is_believed else _inner_failure(exception))
    is_believed = is_refusal(call, exception)
    if _as_cause(call) not in origins_of(exception):  # Another tool may find it there, and raise it as its own.
        add_origin(exception, _as_cause(call))
    if is_believed:
        error = ToolError(str(exception) or type(exception).__name__)
        error.__cause__ = exception
        return error
    return to_tool_error(call, exception, may_have_run=True)


def is_refusal(call: Call, exception: BaseException) -> bool:
    """Tell whether the tool's author has said that this exception means that nothing happened."""
    named = [kind for kind in call.tool.options.refusals + call.tool.settings.refusals if isinstance(exception, kind)]
    if isinstance(exception, _UNREADABLE):
        named = [kind for kind in named if issubclass(kind, _UNREADABLE)]
    return bool(named) and _speaks_for_the_tool(call, exception)


def is_transient(call: Call, exception: BaseException | None) -> bool:
    """Tell whether another try may fare better: the exception is a timeout, a connection error or in `retry_on`."""
    loaded = (
        getattr(sys.modules.get(module), name, None) for module, names in _CONNECTION_ERRORS.items() for name in names
    )
    return isinstance(exception, (*call.tool.options.retry_on, ConnectionError, TimeoutError, *filter(None, loaded)))


def _speaks_for_the_tool(call: Call, exception: BaseException) -> bool:
    """Tell whether the exception is the tool's own, and did not come out of a toolrail call that the tool made.

    A tool that is a partial or a decorator round another is that other tool, so the way out of it does not count.
    """
    if call.tool.is_read:  # Nothing has happened, whoever says so.
        return True
    if isinstance(exception, ToolrailError) and not isinstance(exception, ToolError):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(exception.__traceback__))
    if any(module.startswith(_ENTRIES) for module in modules):
        return False
    return Counter(origins_of(exception)) <= Counter([*_wrapped_tools(call.tool.tool.func), _as_cause(call)])


def _as_cause(call: Call) -> str:
    """Name the origin of an exception that has been the cause of this tool's error, which it may raise again."""
    return f"the error of {call.name}"


def _wrapped_tools(func: object) -> Iterator[str | None]:
    while func is not None:
        if isinstance(func, Tool):
            yield func.name
        func = func.func if isinstance(func, partial | Tool) else getattr(func, "__wrapped__", None)


def _inner_failure(inner: ToolError) -> ToolError:
    error = ToolError(f"The tool stopped part of the way, at a call of its own: {inner.message}", outcome_unknown=True)
    error.__cause__ = inner
    return error


def _copy(error: ToolError) -> ToolError:
    """Copy an error, since a result marks the one that it holds, and a tool may raise the same object every time."""
    twin = type(error).__new__(type(error), *error.args)  # A subclass may have a constructor of any shape.
    vars(twin).update(vars(error))
    twin.args, twin.__cause__, twin.__context__ = error.args, error.__cause__, error.__context__
    return twin.with_traceback(error.__traceback__)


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


def key_conflict(key: str, other: str = "a different call") -> ToolError:
    return ToolError(f"The key {str(key)!r} was used before, for {other}.", type=ToolErrorType.VALIDATION)


def journal_unavailable(cause: JournalError) -> ToolError:
    log.error("A call was not started. %s", cause)
    error = unavailable("The journal is unavailable, so nothing was started.")
    error.__cause__ = cause
    return error


def unavailable(message: str) -> ToolError:
    return ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True)


def _is_thread_bound(exception: BaseException) -> bool:
    sqlite = sys.modules.get("sqlite3")
    cause = getattr(exception, "orig", exception)  # SQLAlchemy wraps it.
    return bool(sqlite and isinstance(cause, sqlite.ProgrammingError) and "same thread" in str(cause))
