"""The route that Slack calls when somebody presses a button. Its signature stands in for a key."""

from functools import partial
from urllib.parse import parse_qs

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from toolrail.errors import UsageError
from toolrail.execution import Answer, Approve, Deny
from toolrail.journal.keys import CallKey
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.keys import Keyring
from toolrail.service.decisions import conflict, decide
from toolrail.service.errors import Problem
from toolrail.service.service import Service
from toolrail.service.slack.channel import Slack

REFRESH_SECONDS = 1.0
_REPLIES = {"approve": Approve, "deny": Deny}


class _User(BaseModel):
    id: str


class _Action(BaseModel):
    action_id: str
    value: str = ""


class _Click(BaseModel):
    user: _User
    actions: list[_Action] = []


class Clicks:
    """Records each click as a decision of its Slack user's caller, and keeps the cards up to date."""

    def __init__(self, slack: Slack, service: Service, keys: Keyring) -> None:
        self._slack, self._service = slack, service
        self.approvers: dict[str, Caller] = {}
        for user, given in slack.approvers.items():
            caller = keys.by_name.get(given) if isinstance(given, str) else given
            if caller is None:
                raise UsageError(f"The Slack user {user!r} stands for {given!r}, which is not the name of a key.")
            self.approvers[user] = caller
        service.chores.append((REFRESH_SECONDS, partial(in_thread, slack.refresh, service.journal)))

    async def receive(self, request: Request) -> Response:
        """Take one of Slack's interactions."""
        body = await request.body()
        if not self._slack.verifier.is_valid_request(body, request.headers):
            raise Problem(401, "authentication", "Slack has not signed this request within the last five minutes.")
        try:
            click = _Click.model_validate_json(parse_qs(body.decode()).get("payload", [""])[0])
        except ValidationError:
            raise Problem(422, "validation", "This is not one of Slack's interactions.") from None
        for action in click.actions:
            try:
                if action.action_id in _REPLIES:
                    await self._decide(click.user.id, _REPLIES[action.action_id](action.value))
            except Problem as refusal:  # Slack waits only three seconds for our answer, and shows nothing of it.
                tell = partial(in_thread, self._slack.tell, click.user.id, refusal.body["detail"])
                self._service.background.persist(tell)
        return Response()

    async def _decide(self, user: str, reply: Answer) -> None:
        service, caller = self._service, self.approvers.get(user)
        read = partial(service.journal.call, CallKey.of_ticket(reply.key))
        record = await in_thread(read) if caller else None
        if not (caller and record and caller.may_decide_call(record)):
            raise Problem(403, "permission", "You may not decide this call.")
        (decision,) = await decide(service, caller, [(reply, record)])
        if decision.in_conflict:
            latest = await in_thread(read)
            raise await conflict(service, latest or record)
        service.resume(record)
