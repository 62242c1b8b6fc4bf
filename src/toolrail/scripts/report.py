"""What the model is told of a script that has ended."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call, with_note
from toolrail.execution.writes import Write, writes_among
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_charge
from toolrail.rendering import as_json, clip
from toolrail.scripts.replay.ledger import REFUSED
from toolrail.transcript import NO_USAGE

_MAX_LISTED = 40
_MAX_TEXT = 4000
_MAX_ROWS = 30_000
_NEVER_CUT = 300
"""A longer result may lose its middle to fit the model's window. What must be read is then said again at its end."""
_FAILED = "Calls that failed"
_DENIED = "Calls that were not approved"
_IN_THIS_RUN = "If you send a corrected script next, before you answer, it skips them. At any other time leave them out"
"""The model may read this again in a later run of its conversation, where nothing would be skipped."""


class Ending(TypedDict, total=False):
    """How a script ended. Its record keeps this, so that every process tells the same, and undoes the same."""

    value: Any
    has_value: bool
    """Whether it ends in an expression."""
    printed: str
    failed: dict[str, int]
    """By tool, how many calls failed for another reason than a denial."""
    was_overruled: bool
    error: str
    error_type: str
    undo: bool


def result_of(call: Call, ending: Ending, children: Sequence[CallRecord]) -> ToolResult:
    """Give the script's own result, with what its calls have done. It blocks."""
    bind = call.tool.settings.bind
    writes = writes_among(call.context.store, (child for child in children if not bind(child.name).is_read))
    notes, odd_calls = _oddities(ending, children)
    if "error" in ending:
        result = call.failed(_error(call, ending, writes, [*notes, *odd_calls]))
    else:
        extras = {"printed": ending["printed"], "notes": notes, "which": odd_calls}
        extras = {name: value for name, value in extras.items() if value}
        result = call.succeeded({"result": ending["value"], **extras} if extras else ending["value"])
        if not ending.get("has_value", True) and not ending["printed"]:
            made = _counted(Counter(write.name for write in writes)) or "no write"
            result = with_note(result, f"Note: the script ends in no expression, so has no value. It made {made}.")
    if len(result.content) > _NEVER_CUT and any(child.subject.edits and child.has_succeeded for child in children):
        result = with_note(result, "Note: some of its calls ran with arguments that a person had changed.")
    spent = [charge for child in children if child.result for charge in child.result.get("charges", ())]  # By agents.
    charges = tuple(map(load_charge, spent))
    result.usage = sum((charge.usage for charge in charges), NO_USAGE)
    result.details = result.details._replace(charges=charges, was_overruled=ending.get("was_overruled", False))
    return result


def _error(call: Call, ending: Ending, writes: Sequence[Write], notes: Sequence[str]) -> ToolError:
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
        *notes,
        f"It printed:\n{ending['printed'][-_MAX_TEXT:].rstrip()}" if ending.get("printed") else "",
    ]
    message = "\n".join(filter(None, parts))
    is_in_doubt = any(write.status in ("unknown", "perhaps undone") for write in writes)
    error = ToolError(message, type=ending.get("error_type", "execution"), outcome_unknown=is_in_doubt)
    error.advice = f". {again}"
    return error


def _listed(title: str, writes: Sequence[Write]) -> str:
    """List every write. After the first few, only their values are given, so that thousands fit."""
    if not writes:
        return ""
    lines = [f"{title}:", *(write.for_the_model(as_code=True) for write in writes[:_MAX_LISTED])]
    rows = defaultdict(list)
    for write in writes[_MAX_LISTED:]:
        rows[f"{write.name}({', '.join(write.asked)})"].append(clip(as_json([*write.asked.values()]), 200))
    if rows:
        lines.append(f"That is {_counted(Counter(write.name for write in writes))} in all, with these:")
        lines += (clip(f"{form}: {''.join(values)}", _MAX_ROWS // len(rows)) for form, values in rows.items())
    return "\n".join(lines)


def _oddities(ending: Ending, children: Sequence[CallRecord]) -> tuple[list[str], list[str]]:
    """Say what a script may have hidden, or could not see: first how many such calls there were, and then which."""
    found: dict[str | None, list[Write]] = defaultdict(list)
    for child in children:
        asked = child.subject.masked(child.subject.sent | child.subject.edits)
        found[_oddity(child)].append(Write(child.key, child.name, child.subject.shown, asked=asked))
    titled = {title: calls for title, calls in found.items() if title}
    counts = {title: Counter(each.name for each in calls) for title, calls in titled.items()}
    counts[_FAILED] = Counter(ending.get("failed", {}))  # A read that failed may have no record.
    notes = [f"{title}: {_counted(count)}." for title, count in counts.items() if count]
    return notes, [_listed(title, calls) for title, calls in titled.items()]


def _oddity(record: CallRecord) -> str | None:
    if record.state in REFUSED and not record.has_lapsed:
        return _DENIED
    if record.state in ("ready", "new") and record.votes:
        return "Calls that were approved, and that the script did not come to"
    if record.state != "done" or not record.result or record.is_unsettled:
        return None
    error = record.result["error"]
    if error:
        return _DENIED if error["denied"] else _FAILED
    if record.repeats and record.result.get("is_edited"):
        return "Calls that did not run, because one like them had succeeded with arguments that a person had changed"
    if record.repeats:
        return "Calls that did not run, because an identical one had succeeded, whose result they got"
    return "Calls that ran with arguments that a person had changed" if record.subject.edits else None


def _counted(count: Counter[str]) -> str:
    return ", ".join(f"{number:,} x {name}" for name, number in count.items())
