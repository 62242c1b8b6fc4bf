"""Recorded calls as a caller sees them."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Final

from toolrail.agent import Start, load_steps
from toolrail.execution import ToolExecutor, budgets_left, is_reviewed_as_plan, reason_not_to_run_again
from toolrail.journal.records import AuditEvent, CallRecord, Switch
from toolrail.rendering import clip
from toolrail.service.auth.callers import Caller, may_approve
from toolrail.service.schemas.outcomes import outcome_of
from toolrail.service.schemas.responses import BudgetLine, Call, CallDecision, CallPage, InboxItem
from toolrail.spec import JsonObject

MAX_REQUEST = 4000
_TITLE_LENGTH = 120
_HOLDING: Final = ("waiting", "running", "delegated", "deferred", "unknown")
_SHOWN_STATES = {"failed": "ready", "delegated": "running"}


class CallViews:
    """Describes calls for the API. Its methods read the journal, and so block."""

    def __init__(self, executor: ToolExecutor) -> None:
        assert executor.journal
        self._executor, self._journal, self._settings = executor, executor.journal, executor.settings
        self.needs_filter = bool(self._settings.middleware)
        self._whole_request = lru_cache(maxsize=1024)(self._read_request)

    def calls(self, records: Sequence[CallRecord]) -> list[Call]:
        """Describe calls, with every decision and without their results."""
        events = self._journal.search.decisions(record.key for record in records if record.verdicts)
        plans = self._plans_of(records)
        held = self._held(records)
        switches = self.holding_switches(records)
        return [
            self._call(
                record, events.get(record.key, []), plans[record.key], record.key in held, switches.get(record.key)
            )
            for record in records
        ]

    def page(self, record: CallRecord, caller: Caller) -> CallPage:
        """Describe one call, with what an approver needs while it waits."""
        now = self._journal.now()
        (call,) = self.calls([record])
        (item,) = self.inbox([record], caller)
        is_waiting = call.state in ("waiting", "deferred") or record.can_be_settled(now)
        is_approved = call.outcome.status == "approved" and record.approved
        return CallPage(
            **dict(call),
            request=item.request,
            pending=item if is_waiting else None,
            may_take_back=is_approved and caller.may_decide_call(record),
        )

    def inbox(self, records: Sequence[CallRecord], caller: Caller) -> list[InboxItem]:
        """Describe waiting calls, with what the caller needs in order to decide them."""
        requests = self.requests(records)
        plans = self._plans_of(records)
        return [self._item(record, caller, requests.get(record.run_id or ""), plans[record.key]) for record in records]

    def requests(self, records: Sequence[CallRecord]) -> dict[str, str]:
        """Give the message that started each of these calls' runs, by the run's id."""
        titles = self._journal.search.titles({record.run_id for record in records if record.run_id})
        return {
            run_id: title if len(title) < _TITLE_LENGTH else self._whole_request(run_id, title)
            for run_id, title in titles.items()
        }

    def open_plans(self) -> list[str]:
        """Give the keys of the scripts that are under way and have a plan."""
        return [str(script.key) for script in self._journal.calls(states=["delegated"]) if is_reviewed_as_plan(script)]

    def can_undo(self, name: str, definition: str | None = None) -> bool:
        tool = self._settings.find_anywhere(name, definition)
        return bool(tool and tool.options.undo)

    def stopping_switch(self, name: str, tenant: str | None, switches: Sequence[Switch]) -> Switch | None:
        """Find among `switches` one that stops a tenant's calls of a tool."""
        tool = self._settings.find_anywhere(name)
        is_write = not (tool and (tool.is_read or tool.is_composite))
        return next((switch for switch in switches if switch.stops(name, tenant, is_write)), None)

    def holding_switches(self, records: Sequence[CallRecord]) -> dict[str, Switch | None]:
        """Give for each call that may run and has not started the switch that holds it, if any."""
        ready = [record for record in records if record.state == "ready"]
        switches = self._executor.disabled() if ready else []
        return {record.key: self.stopping_switch(record.name, record.tenant, switches) for record in ready}

    def _has_standing(self, record: CallRecord) -> bool:
        if record.standing != "given":
            return False
        in_force = self._executor.standing(tenant=record.tenant, caller=record.caller)
        return any(each.key == record.ticket for each in in_force)

    def _plans_of(self, records: Sequence[CallRecord]) -> dict[str, str | None]:
        """Give for each call the key of the plan in which its approval was asked for."""
        parents = self._journal.calls_by_key({record.parent for record in records if record.parent})
        plans = {key for key, parent in parents.items() if is_reviewed_as_plan(parent)}
        return {record.key: record.parent if record.terms and record.parent in plans else None for record in records}

    def _held(self, records: Sequence[CallRecord]) -> set[str]:
        """Give the keys of the approved calls in whose script or run another call is still to be decided or to end."""

        @cache
        def has_open_call(run_id: str | None, parent: str | None) -> bool:
            calls = self._journal.calls(run_id=run_id, parent=parent, states=_HOLDING)
            return any(call.parent == parent for call in calls)

        ready = [record for record in records if record.state == "ready" and (record.run_id or record.parent)]
        return {record.key for record in ready if has_open_call(record.run_id, record.parent)}

    def _read_request(self, run_id: str, title: str) -> str:
        steps = load_steps(self._journal, run_id)
        return clip(steps[0].text, MAX_REQUEST) if steps and isinstance(steps[0], Start) else title

    def _item(self, record: CallRecord, caller: Caller, request: str | None, plan: str | None) -> InboxItem:
        may_decide, pending = caller.may_decide_call(record), record.pending
        tool = self._settings.find_anywhere(record.name, record.subject.definition)
        budgets = budgets_left(self._journal, record) if pending.needs_approval else []
        return InboxItem.of(
            pending,
            parent=record.parent,
            plan=plan,
            created=record.created,
            request=request,
            unknown_arguments=unknown_arguments(record),
            budgets=[BudgetLine.of(charge, left=left) for charge, left in budgets],
            edit_schema=self._edit_schema(record.name, pending.editable),
            result_schema=tool.tool.signature.output_schema if tool and not pending.needs_approval else None,
            may_decide=may_decide,
            may_approve=may_approve(caller, record),
            may_answer=pending.waits_for == "result" and (may_decide or caller.owns(record)),
            may_run_again=pending.waits_for == "outcome" and not reason_not_to_run_again(self._journal, record, tool),
        )

    def _edit_schema(self, name: str, editable: Sequence[str]) -> JsonObject | None:
        """Give the schema of the editable parameters alone, as an approver may have no right to the whole tool."""
        tool = self._settings.find_anywhere(name) if editable else None
        if tool is None:
            return None
        whole = tool.validator.schema_for_forms()
        properties = {name: node for name, node in whole.get("properties", {}).items() if name in editable}
        return {"type": "object", "properties": properties, "$defs": whole.get("$defs", {})}

    def _call(
        self, record: CallRecord, events: Sequence[AuditEvent], plan: str | None, is_held: bool, switch: Switch | None
    ) -> Call:
        now = self._journal.now()
        last = record.verdicts[-1] if record.verdicts else None
        state = "unknown" if record.is_in_doubt(now) else "expired" if record.is_overdue(now) else record.state
        return Call.of(
            record,
            key=record.ticket,
            call_key=record.key,
            arguments=record.subject.shown,
            summary=record.terms.summary if record.terms else "",
            plan=plan,
            state=_SHOWN_STATES.get(state, state),
            outcome=outcome_of(record, now, self.needs_filter, is_held, switch),
            can_undo=self.can_undo(record.name, record.subject.definition),
            is_switched_off=switch is not None,
            has_standing=self._has_standing(record),
            decided_by=last and last.by,
            reason=last.reason if last else "",
            decisions=_decisions(record, events),
        )


def unknown_arguments(record: CallRecord) -> list[str]:
    """Name the arguments of a waiting call that an outsider may have chosen. One that a person has edited is theirs."""
    names = record.terms.unknown if record.terms and record.state == "waiting" else ()
    return [name for name in names if name not in record.subject.edits]


def _decisions(record: CallRecord, events: Sequence[AuditEvent]) -> list[CallDecision]:
    """Pair each answer with its event, which holds the arguments as they then were, unless it has been pruned."""
    remaining, decisions = list(events), []
    for verdict in reversed(record.verdicts):
        event = remaining.pop() if remaining and remaining[-1].at >= record.created else None
        details = event.details if event else {}
        arguments = event.arguments if event else None
        told = {name: details.get(name) for name in ("before", "happened", "run", "under")}
        decisions.append(CallDecision.of(verdict, arguments=arguments, standing="standing" in details, **told))
    return decisions[::-1]
