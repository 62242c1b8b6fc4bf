"""What the exceptions of another framework's tool say of its effect.

Only a tool's own code can say that nothing happened, and these tools were written without that question in mind. So an
exception says it only where its framework's meaning leaves no doubt:

    an error for the model                    nothing happened
    the same, in the place of another error   unknown: it only puts a crash, such as a timeout, into words
    `ApprovalRequired`                        nothing happened, since that is what approval is for
    `CallDeferred`                            unknown: the work may have been handed on
    LangGraph's `interrupt()`                 unknown: it may come at any point of the tool
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from toolrail.errors import ToolError

log = logging.getLogger("toolrail")

_ASK_FIRST = "Take that out of the function, and have toolrail ask before it runs: tool(their_tool, approve=...)."


@contextmanager
def explained(name: str, refusals: tuple[type[Exception], ...]) -> Iterator[None]:
    """Run the function of the tool `name`. `refusals` are its framework's errors for the model."""
    callers_own = sys.exception()
    try:
        yield
    except Exception as error:
        if isinstance(error, refusals) and (error.__cause__ or error.__context__) not in (None, callers_own):
            raise ToolError(str(error), outcome_unknown=True) from error
        if _is_pydantic_ais(error, "ApprovalRequired"):
            log.error("%s raised ApprovalRequired, which pauses only pydantic-ai's own tools. %s", name, _ASK_FIRST)
            # It goes on as it is, since its origin shows whether it is this tool's own.
            error.args = ("This call needs a person's approval, which cannot be given here, so it has not run.",)
        elif _is_pydantic_ais(error, "CallDeferred"):
            log.error("%s raised CallDeferred, which nobody here can answer. Return toolrail.Later instead.", name)
            raise ToolError("The tool has handed its work on, and gave no result.", outcome_unknown=True) from error
        elif _is_from_interrupt(error):
            log.error("%s called interrupt(), which pauses only LangGraph's own tools. %s", name, _ASK_FIRST)
            raise ToolError("The tool stopped to ask a person, and cannot go on.", outcome_unknown=True) from error
        raise


def _is_pydantic_ais(error: Exception, kind: str) -> bool:
    return isinstance(error, getattr(sys.modules.get("pydantic_ai"), kind, ()))


def _is_from_interrupt(error: Exception) -> bool:
    """Go by where it was raised, since outside a graph `interrupt()` fails with one built-in exception or another."""
    places = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in walk_tb(error.__traceback__))
    return ("langgraph.types", "interrupt") in places
