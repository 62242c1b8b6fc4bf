"""What came of a call, in words for people."""

from toolrail.journal.records import CallRecord, Switch, Terms
from toolrail.rendering import clip
from toolrail.service.schemas.responses import CallOutcome, OutcomeStatus

_MAX_MESSAGE = 500


def outcome_of(
    record: CallRecord, now: float, needs_filter: bool, is_held: bool = False, switch: Switch | None = None
) -> CallOutcome:
    """Say where a call stands.

    With `needs_filter`, a tool's words are quoted only if they have passed middleware. `is_held` tells that another
    call of its script or run has yet to be decided or to end, and `switch` is one that stops it.
    """
    status, text = _describe(record, now, needs_filter)
    if record.subject.is_erased and "erased" not in text:
        text += " Its content has been erased."
    if status == "approved" and switch:
        text = f"It is approved, and waits for its tool to be switched on. {switch.by} switched it off: {switch.reason}"
    elif status == "approved" and is_held:
        text = f"It is approved, and waits for other calls of its {'script' if record.parent else 'run'}."
    return CallOutcome(status=status, text=text)


def _describe(record: CallRecord, now: float, needs_filter: bool) -> tuple[OutcomeStatus, str]:
    last = record.verdicts[-1] if record.verdicts else None
    who = (last and last.by) or "Somebody"
    if record.is_in_doubt(now):
        return "unknown", "It was started, and nobody knows whether it took effect."
    if record.state == "expired" or record.is_overdue(now):
        return "expired", _expiry(record)
    match record.state:
        case "waiting":
            people = (record.terms or Terms()).people
            votes = f" {len(record.votes)} of {people} people have approved it." if people > 1 else ""
            return "waiting", f"It waits for approval.{votes}"
        case "new":
            return "cancelled", "Its script did not come to it, so it did not run."
        case "ready":
            return "approved", "It may run, and has not started yet."
        case "running" | "delegated":
            return "running", "It is under way."
        case "deferred":
            return "awaiting_result", "It was started, and waits for its result."
        case "denied":
            reason = f": {last.reason}" if last and last.reason else "."
            return "denied", f"{who} denied it, so it did not run{reason}"
    is_settled = last is not None and last.type == "settled" and last.round == record.round
    result = record.result or {}
    error = result.get("error")
    if not error:
        return "succeeded", f"{who} confirmed that it took effect." if is_settled else "It succeeded."
    summary = error["message"].replace(error.get("advice", ""), "", 1).strip()
    said = f" {clip(summary, _MAX_MESSAGE)}" if result.get("filtered_by") or not needs_filter else ""
    if last and last.type == "answered":
        return "failed", f"{who} said that it failed, and took no effect.{said}"
    if error["outcome_unknown"]:
        return "unknown", f"It failed, and may have taken effect.{said}"
    if error["type"] == "cancelled":
        if is_settled:
            return "not_happened", f"{who} confirmed that it took no effect. It will not run again."
        return "cancelled", "It was cancelled, and did not run."
    if record.progress or result.get("charges"):  # A script or an agent, whose own calls may have taken effect.
        return "failed", f"It ended with an error.{said}"
    if record.state == "failed" or error["reference"]:
        return "failed", f"It failed, and took no effect.{said}"
    return "refused", f"{'The tool refused it' if record.claim else 'It was refused'}.{said}"


def _expiry(record: CallRecord) -> str:
    if record.doubted or record.state == "deferred":
        return "It was started, but its result did not come in time."
    if record.approved:
        return "Its approval expired before it could start, so it did not run."
    if record.votes and record.terms:
        return f"Only {len(record.votes)} of {record.terms.people} people approved it in time, so it did not run."
    return "Nobody answered in time, so it did not run."
