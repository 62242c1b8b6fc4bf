"""Who is calling, and asking their user to approve a waiting call in place, through MCP's elicitation.

The call waits in the store as any other does, and the answer is recorded as any other is.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import NotFoundError
from toolrail.execution import (
    Answer,
    Approve,
    Deny,
    Plan,
    ToolExecutor,
    decide,
    find,
    plan_of,
    plans_among,
    tickets_to_deny,
)
from toolrail.journal.keys import CallKey
from toolrail.rendering import as_json
from toolrail.runtime.workers import in_thread
from toolrail.tools.tool import Tool
from toolrail.utils.escaping import in_full

# A field that has to be set, since a client may accept an empty form without showing it.
_APPROVE = {"type": "boolean", "title": "Approve this call"}
_FORM = {
    "type": "object",
    "properties": {"approve": _APPROVE},
    "required": ["approve"],
}
_STANDING = {"type": "boolean", "title": "And approve this tool for the next hour", "default": False}
_STANDING_FORM = _FORM | {"properties": {"approve": _APPROVE, "standing": _STANDING}}


@dataclass(frozen=True, slots=True)
class Access:
    caller: str | None = None
    allowed: Collection[str] | None = None
    """The names of the tools that it may see and call. By default, that is all of them."""
    deps: Mapping[str, Any] | None = None
    tenant: str | None = None
    may_approve: Callable[[str], bool] = lambda tool: False
    """Given a tool's name, whether the caller may approve its calls."""
    user: str | None = None
    """Who the audit says decided, where the caller has no name."""
    client: str | None = None
    """A name for the client, if the server has only one. Its standing approvals then cover no other client's calls."""

    @property
    def person(self) -> str | None:
        return self.caller or self.user

    def allows(self, tool: str) -> bool:
        return self.allowed is None or tool in self.allowed


def _can_be_asked(session: ServerSession) -> bool:
    """Tell whether the client takes forms, and can be reached during this request."""
    modes = session.client_capabilities.elicitation if session.client_capabilities else None
    takes_forms = modes is not None and (modes.form is not None or modes.url is None)
    return takes_forms and (session.protocol_version in MODERN_PROTOCOL_VERSIONS or session.can_send_request)


class ApprovalForms:
    """The questions and answers of one request. A question goes under the key of its pending call."""

    def __init__(self, executor: ToolExecutor, access: Access, session: ServerSession) -> None:
        self._executor, self._store = executor, executor.store
        self._access = access
        self._session = session
        self._asked: set[str] = set()

    def can_approve(self, tool: Tool[..., Any]) -> bool:
        """Tell whether a call of this tool may need an approval that the client's user can give in place."""
        executor = self._executor
        takes_one_word = executor.may_ask(tool.name) and not executor.settings.bind_tool(tool).approval.needs_names
        may_approve = (takes_one_word or tool.runs_scripts) and self._access.may_approve(tool.name)
        return may_approve and _can_be_asked(self._session)

    async def questions_about(self, result: ToolResult) -> dict[str, types.ElicitRequest]:
        """Make a question of each approval that `result` waits for, if the caller may give it and was not asked."""
        unasked = self.unasked(result)
        return await in_thread(self._questions, unasked) if unasked else {}

    async def is_outdated(self, result: ToolResult) -> bool:
        """Tell whether an approval that `result` waits for has been decided since, as in an identical call's form."""
        unasked = self.unasked(result)
        decided = await in_thread(self._decided, unasked) if unasked else []
        self._asked.update(decided)
        return bool(decided)

    def unasked(self, result: ToolResult) -> list[PendingCall]:
        """List the approvals that `result` waits for, which this request could ask for and has not."""
        waiting = [pending for pending in result.pending if pending.needs_approval and pending.key not in self._asked]
        return waiting if waiting and _can_be_asked(self._session) else []

    async def ask(self, questions: Mapping[str, types.ElicitRequest]) -> None:
        """Put the questions to a client of the handshake protocol, and record its answers."""
        for key, question in questions.items():
            form = question.params
            assert isinstance(form, types.ElicitRequestFormParams)
            try:
                answer = await self._session.elicit_form(form.message, form.requested_schema)
            except (MCPError, ValueError):  # The call keeps waiting for an answer from elsewhere.
                answer = types.ElicitResult(action="cancel")
            await self.record({key: answer})

    async def record(self, answers: Mapping[str, Any]) -> None:
        """Record each clear yes or no. A form that was dismissed decides nothing."""
        for key, answer in answers.items():
            self._asked.add(key)
            if isinstance(answer, types.ElicitResult):
                await in_thread(self._record, key, answer)

    def _decided(self, waiting: Sequence[PendingCall]) -> list[str]:
        records = self._store.calls_by_key(each.call_key for each in waiting)
        still_open = {record.ticket for record in records.values() if record.state == "waiting"}
        return [each.key for each in waiting if each.key not in still_open]

    def _questions(self, waiting: Sequence[PendingCall]) -> dict[str, types.ElicitRequest]:
        """A script's plan is one question, if the caller may answer for all of it."""
        own = {each.key: each for each in waiting if self._may_answer(each.key)}
        questions = {}
        records = self._store.calls_by_key(each.call_key for each in own.values())
        for plan in plans_among(self._store, records.values()):
            if all(each.key in own for each in plan.pending):
                calls = [own.pop(each.key) for each in plan.pending]
                if plan.ticket not in self._asked:
                    lines = *str(plan).splitlines(), *map(_line, calls)
                    questions[plan.ticket] = _question("Approve this plan?", *lines)
        for each in own.values():
            lines = f"Approve {each.name}?", each.summary, as_json(each.arguments), each.note
            questions[each.key] = _question(*lines, form=_STANDING_FORM if each.allows_standing else _FORM)
        return questions

    def _record(self, key: str, answer: types.ElicitResult) -> None:
        """Record the answer to one question, which is about a call or about all of a plan."""
        fields = answer.content or {}
        is_yes = False if answer.action == "decline" else fields.get("approve")
        if answer.action == "cancel" or not isinstance(is_yes, bool):
            return
        plan = self._plan_under(key)
        keys = [each.key for each in plan.pending] if plan else [key]
        if not all(map(self._may_answer, keys)):
            return
        replies: list[Answer]
        if is_yes:
            is_standing = fields.get("standing") is True and self._allows_standing(keys)
            replies = [Approve(each, None, is_standing) for each in keys]
        else:  # A no to a plan takes back its approved calls too.
            replies = [Deny(each) for each in (tickets_to_deny(self._store, plan.key) if plan else keys)]
        decide(self._store, replies, by=self._access.person, settings=self._executor.settings)

    def _plan_under(self, ticket: str) -> Plan | None:
        """Give the plan that has this ticket now. An answer to an earlier form of a plan finds none."""
        script = CallKey.of_plan_ticket(ticket)
        plan = plan_of(self._store, script) if script else None
        return plan if plan and plan.ticket == ticket else None

    def _allows_standing(self, keys: Sequence[str]) -> bool:
        return all(find(self._store, key).pending.allows_standing for key in keys)

    def _may_answer(self, key: str) -> bool:
        """Tell whether this is the caller's own waiting call, and the caller's word alone would approve it."""
        access = self._access
        try:
            record = find(self._store, key)
        except NotFoundError:
            return False
        if record.state != "waiting" or record.terms is None:
            return False
        is_own = (record.caller, record.tenant) == (access.caller, access.tenant)
        return is_own and access.may_approve(record.name) and record.terms.people == 1 and not record.terms.not_caller


def _line(pending: PendingCall) -> str:
    return " ".join(filter(None, [pending.name, as_json(pending.arguments), pending.summary, pending.note]))


def _question(*lines: str, form: Mapping[str, Any] = _FORM) -> types.ElicitRequest:
    message = "\n".join(in_full(line) for line in lines if line)
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=dict(form)))
