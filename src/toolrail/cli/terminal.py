"""Text from models, tools and journals, shown as text: it cannot move the cursor or hide what follows."""

import logging
import re
import sys

from toolrail.calls import PendingCall, ToolResult

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BRIEF = 200


class LogFormatter(logging.Formatter):
    """A tool's crash as one more line: the exception and where it was raised."""

    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        return printable(f"{record.getMessage()} {summary(error)}" if error else record.getMessage())


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, limit: int | None = _BRIEF) -> str:
    text = printable(text if limit is None or len(text) <= limit else f"{text[:limit]}...")
    return text.replace("\n", " ")


def summary(error: BaseException, within: str | None = None) -> str:
    """An exception in a line, with the innermost place that it passed: in the file `within`, if given."""
    from traceback import extract_tb

    frames = [frame for frame in extract_tb(error.__traceback__) if within in (None, frame.filename)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def note(text: str) -> None:
    """For the person, and not for a pipe."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def describe_result(result: ToolResult) -> str:
    repairs = f" (repaired: {one_line('; '.join(result.repairs))})" if result.repairs else ""
    return f"{one_line(result.content)}{repairs}"


def describe_pending(pending: PendingCall) -> str:
    """Never shortened: a person decides on what they see."""
    from toolrail.execution.render import as_json

    return one_line(f"{pending.name} {as_json(pending.arguments)}", limit=None)


def ask_approval(pending: PendingCall) -> bool:
    sys.stdout.flush()
    print(f"Approve {describe_pending(pending)}? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        note(one_line(answer.strip()))
    return answer.strip().lower() in ("y", "yes")
