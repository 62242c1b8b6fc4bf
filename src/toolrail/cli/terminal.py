"""Text from models, tools and journals, shown as text: it cannot move the cursor or hide what follows."""

import codecs
import io
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from toolrail.calls import PendingCall, ToolResult
from toolrail.utils.escaping import escape, in_full

if TYPE_CHECKING:
    from toolrail.execution import Plan

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BRIEF = 200


class LogFormatter(logging.Formatter):
    """A tool's crash as one more line: the exception and where it was raised."""

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        return printable(f"{record.getMessage()} {summary(error)}" if error else record.getMessage())


def prepare_streams() -> None:
    """Make a closed stream an empty one, and escape what an encoding lacks as JSON does, so that JSON stays valid."""
    codecs.register_error("toolrail.escape", _escape_unencodable)
    for name, mode, errors in (
        ("stdin", "r", "replace"),
        ("stdout", "w", "toolrail.escape"),
        ("stderr", "w", "toolrail.escape"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)


def _escape_unencodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return escape(error.object[error.start : error.end]), error.end


@contextmanager
def output_aside() -> Iterator[None]:
    """Send what the user's code and its child processes print to standard error, to keep it out of the answer."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, if that is a terminal. Yield a function that takes rich's updates to it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        yield partial(progress.update, progress.add_task(label, total=total))


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, limit: int | None = _BRIEF) -> str:
    text = printable(text if limit is None or len(text) <= limit else f"{text[:limit]}...")
    return text.replace("\n", " ")


def summary(error: BaseException, within: str | None = None) -> str:
    """Describe an exception in a line, with the innermost place that it passed in the file `within`, or in any."""
    from traceback import extract_tb

    frames = [frame for frame in extract_tb(error.__traceback__) if within in (None, frame.filename)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def note(text: str) -> None:
    """Print a line for the person, and not for a pipe."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def describe_result(result: ToolResult) -> str:
    repairs = f" (repaired: {one_line('; '.join(result.repairs))})" if result.repairs else ""
    return f"{one_line(result.content)}{repairs}"


def describe_pending(pending: PendingCall) -> str:
    """Describe a waiting call in full, since a person decides on what they see."""
    from toolrail.rendering import as_json

    facts = [pending.summary, pending.note]
    if pending.people > 1:
        facts.append(f"{pending.people} people must approve; so far {', '.join(pending.approved_by) or 'nobody'} has")
    if pending.expires_at:
        facts.append(f"expires {datetime.fromtimestamp(pending.expires_at):%Y-%m-%d %H:%M}")
    return in_full(f"{pending.name} {as_json(pending.arguments)}" + "".join(f" [{fact}]" for fact in facts if fact))


def describe_wait(pending: PendingCall) -> str:
    return f"Waits for {pending.waits_for}: {one_line(pending.key, None)}  {describe_pending(pending)}"


def describe_plan(plan: "Plan") -> Iterator[str]:
    """Give the lines that show a plan in a terminal."""
    yield f"A plan of {len(plan.pending):,} calls waits for approval:"
    yield from (f"    {in_full(line)}" for line in (*map(str, plan.tools), *plan.warnings))
    yield one_line(f"To approve them all: toolrail runs approve {shlex.quote(plan.ticket)}", None)


def ask_approval(pending: PendingCall) -> bool:
    return confirm(f"Approve {describe_pending(pending)}?")


def confirm(question: str) -> bool:
    """Ask on standard error. Only `y` or `yes` on standard input is a yes."""
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):  # No terminal has echoed the answer and its line break.
        note(one_line(answer.strip()))
    return answer.strip().lower() in ("y", "yes")
