"""Taking finished writes back, newest first. Each undo is a recorded write of its own, under its write's key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import iscoroutinefunction
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from toolrail.calls import PendingCall, ToolCall
from toolrail.execution import dependencies, recording
from toolrail.execution.call import Call, Suspended
from toolrail.execution.context import RunContext
from toolrail.execution.history import is_finished_write, may_have_taken_effect
from toolrail.execution.pipeline import run_call
from toolrail.execution.runners.composite import CompositeTool
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Terms
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_json, clip
from toolrail.runtime.backends import Backend
from toolrail.schema.signatures.parameters import hidden_parameters
from toolrail.schema.signatures.signature import Signature, of_schema
from toolrail.tools.options import Policy
from toolrail.tools.tool import Tool
from toolrail.tools.undo import undo_name

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

_INHERITED = ("timeout", "max_retries", "refusals", "run_in")


@dataclass(frozen=True, slots=True)
class Write:
    """A write that was started. Its arguments have their secrets masked."""

    key: str
    name: str
    arguments: Mapping[str, Any] = field(hash=False)

    @classmethod
    def of(cls, record: CallRecord) -> Self:
        return cls(str(record.key), record.name, record.subject.shown)

    def __str__(self) -> str:
        return f"{self.name}({clip(as_json(self.arguments), 200)})"


@dataclass(frozen=True, slots=True)
class UndoReport:
    """How writes stand after an undo."""

    undone: Sequence[Write]
    standing: Sequence[Write]
    """These have no undo, or a person has left them, or they come after an undo that waits."""
    unknown: Sequence[Write]
    """The outcome of these, or of their undo, is unknown. Settle that, and undo again."""
    pending: Sequence[PendingCall] = ()
    """An undo that has failed, or whose outcome is unknown. Answer it, and undo again."""

    @property
    def is_complete(self) -> bool:
        return not (self.standing or self.unknown)

    def __str__(self) -> str:
        counts = {"undone": self.undone, "still standing": self.standing, "of unknown outcome": self.unknown}
        text = ", ".join(f"{len(writes):,} {what}" for what, writes in counts.items() if writes) or "none to undo"
        return f"Writes: {text}.{' An undo waits for a person.' * bool(self.pending)}"


async def undo_writes(
    records: Sequence[CallRecord],
    settings: ExecutorSettings,
    context: RunContext,
    backend: Backend,
    approval: lifecycle.Approved | None = None,
) -> UndoReport:
    """Undo the writes among `records`, up to the first undo that must wait. `approval` says who has ordered it."""
    journal = context.storage.journal
    assert journal
    context = replace(context, allowed=None, approver=None)  # Only a person may say that a failed undo is tried again.
    writes = _finished(records)
    undone = await backend.blocking(partial(undone_among, journal, writes))
    names, undos = {record.key: record.name for record in records}, list[_Undo]()
    for write in (write for write in writes if write.key not in undone):
        agents = (names[key] for key in write.key.agent_calls() if key in names)
        if found := await _executor_of(agents, settings, context, backend):
            tool, inside = found[0].bind(write.name), found[1]
            if tool.options.undo:
                tool.require_dependencies(inside.deps)  # Of all, before any runs.
                undos.append(_Undo(write, tool, inside, backend))
    pending: Sequence[PendingCall] | None = None
    for undo in undos:
        context.check_stop()
        if (pending := await undo.run(journal, approval)) is not None:
            break
    return replace(await backend.blocking(partial(report_of, journal, records)), pending=pending or ())


def report_of(journal: Journal, records: Sequence[CallRecord]) -> UndoReport:
    """Say how the writes among `records` stand."""
    writes = _finished(records)
    undos = _latest_undos(journal, writes)
    undone: list[Write] = []
    standing: list[Write] = []
    unknown = [Write.of(record) for record in _started(records) if _is_in_doubt(record)]
    for write in writes:
        undo = undos.get(write.key)
        kind = undone if undo and is_finished_write(undo) else unknown if undo and _is_in_doubt(undo) else standing
        kind.append(Write.of(write))
    return UndoReport(undone, standing, unknown)


def undone_among(journal: Journal, writes: Iterable[CallRecord]) -> set[str]:
    """Find the keys of the writes that are known to have been undone."""
    return {key for key, undo in _latest_undos(journal, writes).items() if is_finished_write(undo)}


def _latest_undos(journal: Journal, writes: Iterable[CallRecord]) -> dict[CallKey, CallRecord]:
    """By a write's key, the record of the last try at undoing it."""
    latest: dict[CallKey, CallRecord] = {}
    open_keys, attempt = [write.key for write in writes], 1
    while open_keys:
        found = journal.calls_by_key(key.undo(attempt) for key in open_keys)
        tried = {key: found[key.undo(attempt)] for key in open_keys if key.undo(attempt) in found}
        latest |= tried
        open_keys, attempt = [key for key, undo in tried.items() if not is_finished_write(undo)], attempt + 1
    return latest


def _is_in_doubt(record: CallRecord) -> bool:
    return may_have_taken_effect(record) and not is_finished_write(record)


def _started(records: Sequence[CallRecord]) -> list[CallRecord]:
    writes = [(record.claim.sequence, record) for record in records if record.claim and not record.is_undo]
    return [record for sequence, record in sorted(writes, key=lambda pair: pair[0])[::-1] if sequence]


def _finished(records: Sequence[CallRecord]) -> list[CallRecord]:
    """An idempotent write that was sent again has two records and one effect, for which the newer stands."""
    by_effect: dict[str, CallRecord] = {}
    for record in filter(is_finished_write, _started(records)):
        by_effect.setdefault(record.tool_key, record)
    return list(by_effect.values())


async def _executor_of(
    agents: Iterable[str], settings: ExecutorSettings, context: RunContext, backend: Backend
) -> tuple[ExecutorSettings, RunContext] | None:
    """Find the tools and the dependencies inside these agents, outermost first. None if one of them is gone."""
    for name in agents:
        agent = settings.bind(name).tool
        if not (isinstance(agent, CompositeTool) and agent.inner):
            return None
        own = await dependencies.resolve(agent.inner_deps, context.caller, context.tenant, backend)
        settings, context = agent.inner, replace(context, deps=context.deps_with(own))
    return settings, context


class _Undo:
    """The undo of one write. Each try has a key of its own, and any after the first needs a person's approval."""

    def __init__(self, write: CallRecord, tool: BoundTool, context: RunContext, backend: Backend) -> None:
        self._write, self._tool, self._context, self._backend = write, tool, context, backend

    async def run(self, journal: Journal, approval: lifecycle.Approved | None) -> Sequence[PendingCall] | None:
        """Give what it waits for, which is nothing if nobody can be asked. None once it is done, or is not to be."""
        whole = await self._backend.blocking(partial(journal.call, self._write.key))  # With its result's long texts.
        self._write = write = whole or self._write
        assert write.result
        output, question = load_result(write.result).output, ""
        if output == recording.WITHHELD:  # An undo that needs it might do nothing, and still count as done.
            output, question = None, f"Undo {Write.of(write)} with None for its output, which was not stored."
        for attempt in count(1):
            call = self._call(attempt, output, question)
            if approval and not question:
                await self._backend.blocking(partial(_record_order, call, approval))
            outcome, record = await run_call(call), call.attempt.record
            if isinstance(outcome, Suspended):
                return outcome.pending
            if not outcome.error or (record and _is_left(record)):
                return None
            if record and record.state in ("running", "unknown"):
                return [record.pending]
            if question and not (record and record.terms):
                break
            question = f"Try again to undo {Write.of(write)}. The last try failed: {clip(outcome.error.message, 500)}"
        return ()

    def _call(self, attempt: int, output: Any, question: str) -> Call:
        """With a `question`, it needs a person's approval."""
        write, original, undo = self._write, self._tool, self._tool.options.undo
        assert undo
        hidden = hidden_parameters(undo)
        signature = replace(_signature(), injected=hidden.injected, contexts=hidden.contexts, specs={})
        policy: Any = {name: value for name, value in original.tool.policy.items() if name in _INHERITED}
        own: Policy = {"repeatable": True, "approve": bool(question), "describe": lambda _: question}
        given = partial(original.validator.values, write.subject.arguments), output
        func = partial(_apply_async if iscoroutinefunction(undo) else _apply, undo, *given)
        tool = Tool(func, undo_name(write.name), "", policy | own, signature=signature)
        tool.state = original.tool.state.setdefault(_Undo, {})
        key = write.key.undo(attempt)
        request = ToolCall(str(key), tool.name, {"call": str(write.key), "arguments": write.subject.shown})
        bound = BoundTool(tool, original.settings.without_middleware(), is_tracked=True)
        return Call(request, bound, self._context, self._backend, key).with_changes(parent=write.key, batch=write.batch)


def _record_order(call: Call, approval: lifecycle.Approved) -> None:
    """Enter who has ordered the undo, unless it has a record already."""
    call.sent, call.values = call.tool.validator.check(call.request.arguments, [])
    call.arguments = call.sent
    record = recording.new_record(call)
    call.journal.apply(record, lifecycle.Requested(record.subject, Terms()), approval)


def _is_left(undo: CallRecord) -> bool:
    """Tell whether a person has said that the write is to stay."""
    return undo.state == "denied" or (
        undo.state == "done" and [each.type for each in undo.verdicts[-1:]] == ["settled"]
    )


def _apply(undo: Callable[..., Any], values: Callable[[], Any], output: Any, /, **given: Any) -> Any:
    return undo(
        values(), output, **{name: value for name, value in given.items() if name in hidden_parameters(undo).names}
    )


async def _apply_async(undo: Callable[..., Any], values: Callable[[], Any], output: Any, /, **given: Any) -> Any:
    return await _apply(undo, values, output, **given)


@cache
def _signature() -> Signature:
    return of_schema({"type": "object"})
