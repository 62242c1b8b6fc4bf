"""What the model is told of a script that has ended."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call
from toolrail.execution.history import is_finished_write, may_have_taken_effect
from toolrail.execution.undo import UndoReport, Write
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_charge
from toolrail.rendering import clip
from toolrail.scripts.earlier import is_repeat, was_made
from toolrail.transcript import NO_USAGE
from toolrail.utils.sensitive import MASK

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


def result_of(call: Call, ending: Ending, children: Sequence[CallRecord], undo: UndoReport | None) -> ToolResult:
    if "error" in ending:
        result = call.failed(_error(call, ending, children, undo))
    else:
        extras = {"printed": ending["printed"], "notes": _notes(ending, children)}
        extras = {name: value for name, value in extras.items() if value}
        result = call.succeeded({"result": ending["value"], **extras} if extras else ending["value"])
    spent = [charge for child in children if child.result for charge in child.result.get("charges", ())]  # By agents.
    charges = tuple(map(load_charge, spent))
    result.usage = sum((charge.usage for charge in charges), NO_USAGE)
    result.details = result.details._replace(charges=charges)
    return result


def _error(call: Call, ending: Ending, children: Sequence[CallRecord], undo: UndoReport | None) -> ToolError:
    by_key, bind = {str(child.key): child for child in children}, call.tool.settings.bind
    undone = [by_key[write.key] for write in (undo.undone if undo else ())]
    unknown = list(filter(_is_in_doubt, children))
    half_undone = list(filter(is_finished_write, (by_key[write.key] for write in (undo.unknown if undo else ()))))
    gone = {write.key for write in (*undone, *half_undone)}
    made = [child for child in children if was_made(child, bind(child.name)) and child.key not in gone]
    again = _IN_THIS_RUN if call.context.run_id and call.barrier is not CANCELLED else "Do not make them again"
    parts = [
        clip(ending["error"], _MAX_TEXT),
        _listed(f"These writes were made. {again}", made),
        _listed("These writes were made and undone", undone),
        _listed("These may or may not have taken effect", unknown),
        _listed("These were made, and may or may not have been undone", half_undone),
        "" if made or gone or unknown else "It made no write.",
        *_notes(ending, children),
        f"It printed:\n{ending['printed'][-_MAX_TEXT:].rstrip()}" if ending.get("printed") else "",
    ]
    message = "\n".join(filter(None, parts))
    return ToolError(message, type=ending.get("error_type", "execution"), outcome_unknown=bool(unknown or half_undone))


def _is_in_doubt(record: CallRecord) -> bool:
    is_write = record.claim is None or record.claim.sequence
    is_settled = record.state == "done" and record.result and not record.result["error"]
    return bool(is_write and may_have_taken_effect(record) and not is_settled)


def _listed(title: str, writes: Sequence[CallRecord]) -> str:
    if not writes:
        return ""
    lines = list(map(_as_asked, writes[:_MAX_LISTED]))
    if len(writes) > _MAX_LISTED:
        lines += (
            f"... and so on: {_counted(Counter(write.name for write in writes))} in all. The last:",
            _as_asked(writes[-1]),
        )
    return "\n".join([f"{title}:", *lines])


def _as_asked(write: CallRecord) -> str:
    """Give a write with the script's own arguments and people's edits. What middleware put in is not for the model."""
    subject = write.subject
    public = {name for name, value in subject.arguments.items() if subject.shown.get(name) == value}
    arguments = {name: value if name in public else MASK for name, value in (subject.sent | subject.edits).items()}
    return str(Write(write.key, write.name, arguments))


def _notes(ending: Ending, children: Sequence[CallRecord]) -> list[str]:
    """Say what a script may have hidden, or could not see."""
    counts = {what: Counter[str]() for what in ("failed", "denied", "repeated", "edited")}
    counts["failed"].update(ending.get("failed", {}))
    for child in children:
        if what := _oddity(child):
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
    if record.state != "done" or not record.result or _is_in_doubt(record):
        return None
    if error := record.result["error"]:
        return "denied" if error["denied"] else None
    if is_repeat(record):
        return "repeated"
    return "edited" if record.subject.edits else None


def _counted(count: Counter[str]) -> str:
    return ", ".join(f"{number:,} x {name}" for name, number in count.items())
