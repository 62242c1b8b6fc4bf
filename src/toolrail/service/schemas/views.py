"""Recorded calls as a caller sees them."""

from collections.abc import Sequence
from functools import lru_cache

from toolrail.agent.state.steps import Start
from toolrail.agent.state.storage import load_steps
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.review.decisions import budgets_left
from toolrail.execution.review.plans import is_reviewed_as_plan
from toolrail.journal.records import AuditEvent, CallRecord, Terms
from toolrail.journal.search import View
from toolrail.journal.serialization import dump_pending
from toolrail.rendering import clip
from toolrail.service.auth.callers import Caller
from toolrail.service.schemas.outcomes import outcome_of
from toolrail.spec import JsonObject
from toolrail.tools.undo import undo_name

MAX_REQUEST = 4000
_TITLE_LENGTH = 120


def own_view(caller: Caller) -> View:
    """Give the runs and calls that a caller may read whole."""
    return View(caller.tenant, None if caller.admin else caller.name, every_tenant=caller.is_operator)


def approvers_view(caller: Caller) -> View:
    """Give `own_view`, with the calls that the caller may decide."""
    if isinstance(caller.approve, bool) or caller.admin:
        name = None if caller.approve or caller.admin else caller.name
        return View(caller.tenant, name, every_tenant=caller.is_operator)
    return View(caller.tenant, caller.name, [*caller.approve, *map(undo_name, caller.approve)])


def may_see(caller: Caller, record: CallRecord, now: float) -> bool:
    """An approver sees another's call only once it has been put to people."""
    was_asked = record.terms or record.verdicts or record.state in ("deferred", "expired") or record.is_in_doubt(now)
    return caller.may_manage(record) or bool(was_asked and caller.may_decide_call(record))


def may_approve(caller: Caller, record: CallRecord) -> bool:
    """Tell whether the call waits for an approval that this caller can still give."""
    pending = record.pending
    barred = [*pending.approved_by, *([record.caller or ""] if (record.terms or Terms()).not_caller else [])]
    is_barred = caller.name.strip().casefold() in {name.strip().casefold() for name in barred}
    return caller.may_decide_call(record) and pending.needs_approval and not is_barred


class CallViews:
    """Builds the API's bodies. Its methods block."""

    def __init__(self, executor: ToolExecutor) -> None:
        assert executor.journal
        self._journal, self._settings = executor.journal, executor.settings
        self._whole_request = lru_cache(maxsize=1024)(self._read_request)

    def calls(self, records: Sequence[CallRecord]) -> list[JsonObject]:
        """Describe calls, with every decision and without their results."""
        events = self._journal.search.decisions(record.key for record in records if record.verdicts)
        plans = self._plans_of(records)
        return [self._call(record, events.get(record.key, [])) | {"plan": plans[record.key]} for record in records]

    def page(self, record: CallRecord, caller: Caller) -> JsonObject:
        """Describe one call, with what an approver needs while it waits."""
        now = self._journal.now()
        is_waiting = record.is_in_doubt(now) or (record.state in ("waiting", "deferred") and not record.is_overdue(now))
        (item,) = self.inbox([record], caller)
        return self.calls([record])[0] | {"request": item["request"], "pending": item if is_waiting else None}

    def inbox(self, records: Sequence[CallRecord], caller: Caller) -> list[JsonObject]:
        titles = self._journal.search.titles({record.run_id for record in records if record.run_id})
        requests = {
            run_id: title if len(title) < _TITLE_LENGTH else self._whole_request(run_id, title)
            for run_id, title in titles.items()
        }
        plans = self._plans_of(records)
        return [
            self._item(record, caller) | {"request": requests.get(record.run_id or ""), "plan": plans[record.key]}
            for record in records
        ]

    def open_plans(self) -> list[str]:
        """Give the keys of the scripts that are under way and have a plan."""
        return [str(script.key) for script in self._journal.calls(states=["delegated"]) if is_reviewed_as_plan(script)]

    def _plans_of(self, records: Sequence[CallRecord]) -> dict[str, str | None]:
        """Give for each call the key of the plan in which its approval was asked for."""
        parents = self._journal.calls_by_key({record.parent for record in records if record.parent})
        plans = {key for key, parent in parents.items() if is_reviewed_as_plan(parent)}
        return {record.key: record.parent if record.terms and record.parent in plans else None for record in records}

    def _read_request(self, run_id: str, title: str) -> str:
        steps = load_steps(self._journal, run_id)
        return clip(steps[0].text, MAX_REQUEST) if steps and isinstance(steps[0], Start) else title

    def _item(self, record: CallRecord, caller: Caller) -> JsonObject:
        may_decide, pending = caller.may_decide_call(record), record.pending
        return dump_pending(pending) | {
            "parent": record.parent,
            "created": record.created,
            "budgets": self._budgets(record) if pending.needs_approval else [],
            "edit_schema": self._edit_schema(record.name, pending.editable),
            "may_decide": may_decide,
            "may_approve": may_approve(caller, record),
            "may_answer": pending.waits_for == "result" and (may_decide or caller.owns(record)),
        }

    def _edit_schema(self, name: str, editable: Sequence[str]) -> JsonObject | None:
        """An approver may have no right to the tool's whole definition."""
        if not (editable and (tool := self._settings.find_anywhere(name))):
            return None
        whole = tool.tool.spec.parameters
        properties = {name: node for name, node in whole.get("properties", {}).items() if name in editable}
        return {"type": "object", "properties": properties, "$defs": whole.get("$defs", {})}

    def _budgets(self, record: CallRecord) -> list[JsonObject]:
        return [
            {
                "label": charge.label,
                "amount": f"{charge.amount:f}",
                "left": f"{left:f}",
                "limit": f"{charge.limit:f}",
            }
            for charge, left in budgets_left(self._journal, record)
        ]

    def _call(self, record: CallRecord, events: Sequence[AuditEvent]) -> JsonObject:
        now, last = self._journal.now(), record.verdicts[-1] if record.verdicts else None
        tool = self._settings.find_anywhere(record.name, record.subject.definition)
        state = "unknown" if record.is_in_doubt(now) else "expired" if record.is_overdue(now) else record.state
        return {
            "key": record.ticket,
            "call_key": str(record.key),
            "name": record.name,
            "arguments": record.subject.shown,
            "summary": record.terms.summary if record.terms else "",
            "caller": record.caller,
            "tenant": record.tenant,
            "run_id": record.run_id,
            "parent": record.parent,
            "created": record.created,
            "updated": record.updated,
            "state": {"failed": "ready", "delegated": "running"}.get(state, state),
            "outcome": outcome_of(record, now, bool(self._settings.middleware))._asdict(),
            "can_undo": bool(tool and tool.options.undo),
            "decided_by": last and last.by,
            "reason": last.reason if last else "",
            "decisions": _decisions(record, events),
        }


def _decisions(record: CallRecord, events: Sequence[AuditEvent]) -> list[JsonObject]:
    """Each answer has an event, which holds the arguments as they then were; unless the audit has been pruned."""
    remaining, decisions = list(events), []
    for verdict in reversed(record.verdicts):
        event = remaining.pop() if remaining and remaining[-1].at >= record.created else None
        details = event.details if event else {}
        decisions.append(
            {
                "type": verdict.type,
                "by": verdict.by,
                "at": verdict.at,
                "reason": verdict.reason,
                "arguments": event.arguments if event else None,
                "before": details.get("before"),
                "happened": details.get("happened"),
            }
        )
    return decisions[::-1]
