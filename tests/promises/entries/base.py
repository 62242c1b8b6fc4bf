"""The interface between a scenario and an entry. An `Entry` sets the tools up, and its `Job` plays one request."""

from dataclasses import dataclass
from typing import Any, ClassVar

from toolrail import ToolCall, ToolExecutor, UsageError

OUTAGE = object()
"""In the place of a turn: the model's provider fails."""


@dataclass(frozen=True)
class Request:
    """A call that waits, as its approver sees it. `pause` is whatever its job needs to go on from there."""

    key: str
    arguments: dict
    note: str = ""
    pause: Any = None


class Job:
    """One request of a user. A subclass has `start()`, and `resume(request)` to go on after an answer.

    `told` has, by turn, the text that the model or the client got for its calls. `waiting` has the open requests.
    """

    def __init__(self, entry, turns, who, after):
        self.entry, self.turns, self.who, self.after = entry, turns, who, after
        self.told, self.waiting = {}, []
        # Two tenants' jobs get the same names, so any key that is made from one collides unless toolrail parts them.
        self.name = f"job-{sum(job.who.get('tenant') == who.get('tenant') for job in entry.desk.jobs)}"

    @property
    def request(self):
        """The one call that waits."""
        assert len(self.waiting) == 1, self.told
        return self.waiting[0]

    def calls(self, turn):
        return [ToolCall(f"{self.name}-{turn}-{place}", *call) for place, call in enumerate(self.turns[turn])]

    def approve(self, request=None, *, by="bob", **more):
        request = request or self.request
        self._decide(self.entry.executor.approve, request.key, by=by, **more)
        self.resume(request)

    def deny(self, reason):
        request = self.request
        self._decide(self.entry.executor.deny, request.key, reason, by="bob")
        self.resume(request)

    def _decide(self, method, *arguments, **options):
        try:
            method(*arguments, **options)
        except UsageError as error:
            self.entry.desk.objections.append(str(error))


class ClientJob(Job):
    """The client has the loop. A subclass has `send(calls, key)`, which returns the text and the requests."""

    is_call_by_call = True

    def start(self):
        self._steps = []
        for turn in range(len(self.turns)):
            calls = self.calls(turn)
            self._steps += [(turn, [call]) for call in calls] if self.is_call_by_call else [(turn, calls)]
        self._send_from(0)

    def resume(self, request):
        self._send_from(request.pause)

    def _send_from(self, first):
        for step, (turn, calls) in enumerate(self._steps[first:], first):
            self.told[turn], pending = self.send(calls, f"{self.name}-{step}")
            self.waiting = [request_of(each, step) for each in pending]
            if self.waiting:
                return


class Entry:
    """A column of the table. `lacks` and `lacks_in_memory` map each `Need` that it cannot meet to the verdict."""

    title: str
    Job: type[Job]
    lacks: ClassVar = {}
    lacks_in_memory: ClassVar = {}
    needs_journal = None
    is_slow = False
    keeps_requests = True
    """Whether a request stays open after an answer that was refused. If not, that answer denies the call."""
    resumes_turns = True
    """Whether a write that a pause has held back runs afterwards. If not, the model is told to send it again."""

    def __init__(self, desk, policies, options):
        self.desk, self.options = desk, options
        self.tools = [self.find(name).replace(**policy) for name, policy in policies.items()]
        self.executor = self.make_executor(desk.connect())

    def find(self, name):
        return self.desk.bank.tools[name]

    def make_executor(self, journal):
        return ToolExecutor(self.tools, journal=journal, **self.options)


def request_of(pending, pause=None):
    return Request(pending.key, dict(pending.arguments), pending.note, pause)


def given(who):
    """Leave out what a scenario did not give, so that each entry's own defaults apply."""
    return {name: value for name, value in who.items() if value is not None}
