"""What the model is told of a script that has ended."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.writes import Write, writes_among
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_charge
from toolrail.rendering import clip
from toolrail.transcript import NO_USAGE

_MAX_LISTED = 40
_MAX_TEXT = 4000
_IN_THIS_RUN = "If you send a corrected script next, before you answer, it skips them. At any other time leave them out"
"""The model may read this again in a later run of its conversation, where nothing would be skipped."""


class Ending(TypedDict, total=False):
    """How a script ended. Its record keeps this, so that every process tells the same, and undoes the same."""

    value: Any
    printed: str
    failed: dict[str, int]
    """By tool, how many calls failed for another reason than a denial."""
    error: str
    error_type: str
    undo: bool


def result_of(call: Call, ending: Ending, children: Sequence[CallRecord]) -> ToolResult:
    """Give the script's own result, with what its calls have done. It blocks."""
    if "error" in ending:
        result = call.failed(_error(call, ending, children))
    else:
        extras = {"printed": ending["printed"], "notes": _notes(ending, children)}
        extras = {name: value for name, value in extras.items() if value}
        result = call.succeeded({"result": ending["value"], **extras} if extras else ending["value"])
    spent = [charge for child in children if child.result for charge in child.result.get("charges", ())]  # By agents.
    charges = tuple(map(load_charge, spent))
    result.usage = sum((charge.usage for charge in charges), NO_USAGE)
    result.details = result.details._replace(charges=charges)
    return result


def _error(call: Call, ending: Ending, children: Sequence[CallRecord]) -> ToolError:
    bind = call.tool.settings.bind
    writes = writes_among(call.context.store, (child for child in children if not bind(child.name).is_read))
    again = _IN_THIS_RUN if call.context.run_id and call.barrier is not CANCELLED else "Do not make them again"
    titles = {
        "made": f"These writes were made. {again}",
        "undone": "These writes were made and undone",
        "unknown": "These may or may not have taken effect",
        "perhaps undone": "These were made, and may or may not have been undone",
    }
    parts = [
        clip(ending["error"], _MAX_TEXT),
        *(_listed(title, [write for write in writes if write.status == status]) for status, title in titles.items()),
        "" if writes else "It made no write.",
        *_notes(ending, children),
        f"It printed:\n{ending['printed'][-_MAX_TEXT:].rstrip()}" if ending.get("printed") else "",
    ]
    message = "\n".join(filter(None, parts))
    is_in_doubt = any(write.status in ("unknown", "perhaps undone") for write in writes)
    error = ToolError(message, type=ending.get("error_type", "execution"), outcome_unknown=is_in_doubt)
    error.advice = f". {again}"
    return error


def _listed(title: str, writes: Sequence[Write]) -> str:
    if not writes:
        return ""
    lines = [write.for_the_model(as_code=True) for write in writes[:_MAX_LISTED]]
    if len(writes) > _MAX_LISTED:
        counts = _counted(Counter(write.name for write in writes))
        lines += f"... and so on: {counts} in all. The last:", writes[-1].for_the_model(as_code=True)
    return "\n".join([f"{title}:", *lines])


def _notes(ending: Ending, children: Sequence[CallRecord]) -> list[str]:
    """Say what a script may have hidden, or could not see."""
    counts = {what: Counter[str]() for what in ("failed", "denied", "repeated", "edited")}
    counts["failed"].update(ending.get("failed", {}))
    for child in children:
        what = _oddity(child)
        if what:
            counts[what][child.name] += 1
    sentences = {
        "failed": "Calls that failed",
        "denied": "Calls that were not approved",
        "repeated": "Calls that did not run, because an identical one had succeeded, whose result they got",
        "edited": "Calls that ran with arguments that a person had changed",
    }
    return [f"{sentences[what]}: {_counted(count)}." for what, count in counts.items() if count]


def _oddity(record: CallRecord) -> str | None:
    if record.state in ("denied", "expired"):
        return "denied"
    if record.state != "done" or not record.result or record.is_unsettled:
        return None
    error = record.result["error"]
    if error:
        return "denied" if error["denied"] else None
    if record.repeats:
        return "repeated"
    return "edited" if record.subject.edits else None


def _counted(count: Counter[str]) -> str:
    return ", ".join(f"{number:,} x {name}" for name, number in count.items())
