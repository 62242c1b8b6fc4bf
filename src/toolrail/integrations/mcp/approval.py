"""Asks the client's user to approve a waiting call in place, through MCP's elicitation.

The call waits in the journal as any other does, and the answer is recorded as any other is.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import NotFoundError
from toolrail.execution import ToolExecutor, decisions, plan_of, plans_among
from toolrail.integrations.mcp.access import Access
from toolrail.journal.keys import CallKey
from toolrail.rendering import as_json
from toolrail.runtime.workers import in_thread
from toolrail.utils.escaping import in_full

# A field that has to be set, since a client may accept an empty form without showing it.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve this call"}},
    "required": ["approve"],
}


def can_be_asked(session: ServerSession) -> bool:
    """Tell whether the client takes forms, and can be reached during this request."""
    modes = session.client_capabilities.elicitation if session.client_capabilities else None
    takes_forms = modes is not None and (modes.form is not None or modes.url is None)
    return takes_forms and (session.protocol_version in MODERN_PROTOCOL_VERSIONS or session.can_send_request)


class Approvals:
    """The questions and answers of one request. A question goes under the key of its pending call."""

    def __init__(self, executor: ToolExecutor, access: Access, session: ServerSession) -> None:
        self._executor = executor
        self._access = access
        self._session = session
        self.asked: set[str] = set()

    async def questions_about(self, result: ToolResult) -> dict[str, types.ElicitRequest]:
        """Make a question of each approval that `result` waits for, if the caller may give it and was not asked."""
        if not (result.pending and can_be_asked(self._session)):
            return {}
        waiting = [pending for pending in result.pending if pending.needs_approval and pending.key not in self.asked]
        return await in_thread(partial(self._questions, waiting))

    async def ask(self, questions: Mapping[str, types.ElicitRequest]) -> None:
        """Put the questions to a client of the handshake protocol, and record its answers."""
        for key, question in questions.items():
            try:
                answer = await self._session.elicit_form(question.params.message, _FORM)
            except (MCPError, ValueError):  # The call keeps waiting for an answer from elsewhere.
                answer = types.ElicitResult(action="cancel")
            await self.record({key: answer})

    async def record(self, answers: Mapping[str, Any]) -> None:
        """Record each clear yes or no. A form that was dismissed decides nothing."""
        for key, answer in answers.items():
            self.asked.add(key)
            if isinstance(answer, types.ElicitResult):
                await in_thread(partial(self._record, key, answer))

    def _questions(self, waiting: Sequence[PendingCall]) -> dict[str, types.ElicitRequest]:
        """A script's plan is one question, if the caller may answer for all of it."""
        own = {each.key: each for each in waiting if self._may_answer(each.key)}
        questions = {}
        journal = self._executor.journal
        if own and journal:
            for plan in plans_among(journal, journal.calls_by_key(each.call_key for each in own.values()).values()):
                if all(each.key in own for each in plan.pending):
                    calls = [own.pop(each.key) for each in plan.pending]
                    if plan.ticket not in self.asked:
                        questions[plan.ticket] = _question(
                            "Approve this plan?", *str(plan).splitlines(), *map(_line, calls)
                        )
        for each in own.values():
            questions[each.key] = _question(f"Approve {each.name}?", each.summary, as_json(each.arguments), each.note)
        return questions

    def _record(self, key: str, answer: types.ElicitResult) -> None:
        journal, script = self._executor.journal, CallKey.of_plan_ticket(key)
        plan = plan_of(journal, script) if journal and script else None
        keys = [each.key for each in plan.pending] if plan and plan.ticket == key else [key]
        ticked = (answer.content or {}).get("approve") if answer.action == "accept" else None
        is_clear = isinstance(ticked, bool) or answer.action == "decline"
        if journal and is_clear and all(map(self._may_answer, keys)):
            replies = [decisions.Approve(each) if ticked else decisions.Deny(each) for each in keys]
            decisions.decide(journal, replies, by=self._access.person, settings=self._executor.settings)

    def _may_answer(self, key: str) -> bool:
        """Tell whether this is the caller's own waiting call, and the caller's word alone would approve it."""
        access, journal = self._access, self._executor.journal
        try:
            record = decisions.find(journal, key) if journal else None
        except NotFoundError:
            return False
        if record is None or record.state != "waiting" or record.terms is None:
            return False
        is_own = (record.caller, record.tenant) == (access.caller, access.tenant)
        return is_own and access.may_approve(record.name) and record.terms.people == 1 and not record.terms.not_caller


def _line(pending: PendingCall) -> str:
    return " ".join(filter(None, [pending.name, as_json(pending.arguments), pending.summary, pending.note]))


def _question(*lines: str) -> types.ElicitRequest:
    message = "\n".join(in_full(line) for line in lines if line)
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=_FORM))
