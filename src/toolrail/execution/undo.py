"""Taking finished writes back, newest first. Each undo is a recorded write of its own, under its write's key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from inspect import iscoroutinefunction
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from toolrail.calls import PendingCall, ToolCall
from toolrail.execution import recording
from toolrail.execution.call import Call, Suspended
from toolrail.execution.context import RunContext
from toolrail.execution.history import is_finished_write, may_have_taken_effect
from toolrail.execution.pipeline import run_call
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Terms
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_json, clip
from toolrail.runtime.backends import Backend
from toolrail.schema.signatures.signature import Signature, of_schema
from toolrail.tools.options import Policy
from toolrail.tools.tool import Tool
from toolrail.tools.undo import hidden_of, undo_name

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
    tools = [(write, _tool_of(write, settings)) for write in writes if write.key not in undone]
    undos = [_Undo(write, tool, context, backend) for write, tool in tools if tool and tool.options.undo]
    for undo in undos:
        undo.tool.require_dependencies(context.deps)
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


def _tool_of(write: CallRecord, settings: ExecutorSettings) -> BoundTool | None:
    """An inner agent may have another tool of the same name. Where they cannot be told apart, neither is taken."""
    named = {tool.tool: tool for tool in _tools_named(write.name, settings)}.values()
    found = list(named) if len(named) == 1 else [tool for tool in named if tool.definition == write.subject.definition]
    return found[0] if len(found) == 1 else None


def _tools_named(name: str, settings: ExecutorSettings) -> Iterator[BoundTool]:
    if name in settings.registry:
        yield settings.bind(name)
    for inner in settings.inner():
        yield from _tools_named(name, inner)


class _Undo:
    """The undo of one write. Each try has a key of its own, and any after the first needs a person's approval."""

    def __init__(self, write: CallRecord, tool: BoundTool, context: RunContext, backend: Backend) -> None:
        self.write, self.tool, self._context, self._backend = write, tool, context, backend

    async def run(self, journal: Journal, approval: lifecycle.Approved | None) -> Sequence[PendingCall] | None:
        """Give what it waits for, which is nothing if nobody can be asked. None once it is done, or is not to be."""
        whole = await self._backend.blocking(partial(journal.call, self.write.key))  # With its result's long texts.
        self.write = whole or self.write
        failure = ""
        for attempt in count(1):
            call = self._call(attempt, failure)
            if approval and attempt == 1:
                await self._backend.blocking(partial(_record_order, call, approval))
            outcome, record = await run_call(call), call.attempt.record
            if isinstance(outcome, Suspended):
                return outcome.pending
            if not outcome.error or (record and _is_left(record)):
                return None
            if record and record.state in ("running", "unknown"):
                return [record.pending]
            if attempt > 1 and not (record and record.terms):
                break
            failure = outcome.error.message
        return ()

    def _call(self, attempt: int, failure: str) -> Call:
        write, original, undo = self.write, self.tool, self.tool.options.undo
        assert undo and write.result
        hidden = hidden_of(undo)
        signature = replace(_signature(), injected=hidden.injected, contexts=hidden.contexts, specs={})
        policy: Any = {name: value for name, value in original.tool.policy.items() if name in _INHERITED}
        question = f"Try again to undo {Write.of(write)}. The last try failed: {clip(failure, 500)}"
        own: Policy = {"repeatable": True, "approve": attempt > 1, "describe": lambda _: question}
        given = partial(original.validator.values, write.subject.arguments), load_result(write.result).output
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
    return undo(values(), output, **{name: value for name, value in given.items() if name in hidden_of(undo).names})


async def _apply_async(undo: Callable[..., Any], values: Callable[[], Any], output: Any, /, **given: Any) -> Any:
    return await _apply(undo, values, output, **given)


@cache
def _signature() -> Signature:
    return of_schema({"type": "object"})
