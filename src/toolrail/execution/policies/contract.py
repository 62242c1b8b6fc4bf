"""What a policy is: `check(call, state)` gives `Allow`, `Refuse` or `Ask`.

A policy only decides. It never runs, claims or records a call, and never asks a person itself. `Attempt` does those
things, the same way for every entry. So a policy that is written once holds in a run, a script, a resume and over MCP.
`check` may be asked several times about one call, also in a rehearsal, so it must change nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from toolrail.calls import ToolResult
from toolrail.execution.call import Call
from toolrail.execution.context import RunContext
from toolrail.execution.policies.standing import StandingApproval
from toolrail.execution.settings import BoundTool
from toolrail.journal.keys import state_key
from toolrail.journal.records import CallRecord, Charge


@dataclass(frozen=True, slots=True)
class Allow:
    """This policy has nothing against the call."""

    charges: Sequence[Charge] = ()
    """What the call is to spend. That is reserved in the same commit as its claim."""
    resends: str | None = None
    """The key of an earlier call, which the tool is to be given in place of this call's own."""
    ordinal: int | None = None
    """The call's place among identical ones. If another call claims that first, the policies are asked again."""


@dataclass(frozen=True, slots=True)
class Refuse:
    """The call does not run, and gets this result."""

    result: ToolResult
    repeats: str | None = None
    """The key of the identical call whose outcome stands for this one's."""
    unless_approved: bool = False
    """If another policy asks a person about the call anyway, their approval lets it run."""


@dataclass(frozen=True, slots=True)
class Ask:
    """The call runs only once a person has approved it. The tool's `Approval`, if it has one, says who that may be."""

    reason: str = ""
    """What the person should know of why they are asked."""
    otherwise: Refuse | None = None
    """What becomes of the call where nobody can be asked. By default it is told that it needs approval."""
    unknown: Sequence[str] = ()
    """The arguments that no trusted source has supplied, for the person to check."""
    standing: StandingApproval | None = None
    """A person's answer to this question, given in advance."""


Ruling: TypeAlias = Allow | Refuse | Ask

ALLOW = Allow()


class State:
    """What a policy may know beyond the call itself: the call's record, and what it has kept in the conversation.

    What is kept lasts as long as the conversation's records do, in every process that shares the store. Scripts and
    inner agents share it with the run that started them. Over MCP it is kept for the caller.
    """

    def __init__(self, call: Call, record: CallRecord | None) -> None:
        self._call = call
        self.record = record
        """The call's own record, if it has one yet. The call has not started, or its last try took no effect."""

    @property
    def was_asked(self) -> bool:
        """Whether approval has been asked for. From then on, only a person's answer lets the call run."""
        return bool(self.record and self.record.terms)

    @property
    def is_approved(self) -> bool:
        return bool(self.record and self.record.approved)

    @property
    def is_asked_again(self) -> bool:
        """Whether a person has approved an earlier request of the call, so that its new one is worth waiting for."""
        record = self.record
        if record is None:
            return False
        return any(verdict.type == "approved" and verdict.round < record.round for verdict in record.verdicts)

    async def get(self, name: str) -> Any:
        """Read the JSON value that is kept under this name, or None."""
        context = self._call.context
        if context.scope is None:
            return None
        return await self._call.in_store(context.store.marks.get, state_key(context.scope, name))

    async def update(self, name: str, change: Callable[[Any], Any]) -> None:
        """Replace the value under this name with `change(value)`, atomically."""
        context = self._call.context
        if context.scope is not None:
            key = state_key(context.scope, name)
            await self._call.in_store(context.store.marks.update, key, change, scope=context.scope)

    async def set(self, name: str, value: Any) -> None:
        await self.update(name, lambda _: value)


class Policy:
    """A rule about which calls may run. One instance serves all tools and threads, so it holds nothing itself."""

    def applies_to(self, tool: BoundTool) -> bool:
        """Tell whether this policy has any interest in a tool's calls. If not, they pay nothing for it."""
        return True

    def is_in_force(self, context: RunContext) -> bool:
        """Tell whether this policy has anything to do in a run or a batch. It must be quick."""
        return True

    def needs_record(self, tool: BoundTool) -> bool:
        """Tell whether every call of the tool must be recorded for this policy's sake, even a read on its own."""
        return True

    def can_ask(self, tool: BoundTool) -> bool:
        """Tell whether `check` may give `Ask` for this tool, so that an entry must be ready for a call that waits."""
        return False

    async def check(self, call: Call, state: State) -> Ruling:
        """Decide on a valid call that has not started."""
        return ALLOW

    async def prepare(self, call: Call) -> None:
        """Keep what others must know of a call before it takes effect. Only a policy with `remember` is told."""

    async def remember(self, call: Call, result: ToolResult, state: State) -> None:
        """Keep what must be known later of a call's result, before the model reads it. It may be told twice."""
