"""Taking finished writes back, newest first.

Each undo is a recorded write of its own, under a key made from its write's. So it runs at most once, whoever orders it
and however often, and one that fails or is in doubt waits for a person like any other call.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from inspect import iscoroutinefunction
from itertools import count
from operator import attrgetter
from typing import Any, NoReturn

from toolrail.calls import PendingCall, ToolCall
from toolrail.errors import ToolError
from toolrail.execution import dependencies
from toolrail.execution.call import Call, Suspended
from toolrail.execution.context import RunContext
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.durability.resends import sharing_key
from toolrail.execution.layers.cache import caches_of
from toolrail.execution.pipeline import run_attempt
from toolrail.execution.settings import BoundTool, CompositeTool, ExecutorSettings
from toolrail.execution.stored_form import new_record
from toolrail.execution.writes import Write, is_left, writes_among
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.records import CallRecord, Terms
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_json, as_plain, clip
from toolrail.runtime.backends import Backend
from toolrail.schema.signatures.parameters import hidden_parameters
from toolrail.schema.signatures.signature import Signature, of_schema
from toolrail.schema.validation.aliases import by_schema_name, schema_name
from toolrail.tools.options import ToolOptions
from toolrail.tools.tool import Tool
from toolrail.tools.undo import undo_name
from toolrail.utils.sensitive import MASK

_INHERITED = ("timeout", "max_retries", "refusals", "run_in")


@dataclass(frozen=True, slots=True)
class UndoReport:
    """This says which writes an undo has taken back, and which it has not."""

    undone: Sequence[Write]
    standing: Sequence[Write]
    """The writes that still stand. They have no undo, a person has left them, or an undo before them waits."""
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
        waiting = " An undo waits for a person." if self.pending else ""
        if any(call.waits_for == "switch" for call in self.pending):
            waiting = " An operator has switched off the undo. Order it again once it is on."
        return f"Writes: {text}.{waiting}"


async def undo_writes(
    records: Sequence[CallRecord],
    settings: ExecutorSettings,
    context: RunContext,
    backend: Backend,
    approval: lifecycle.Approved | None = None,
) -> UndoReport:
    """Undo the writes among `records`, up to the first undo that must wait. `approval` says who has ordered it."""
    store = context.store
    context = replace(context, allowed=None, approver=None)  # Only a person may say that a failed undo is tried again.
    by_key = {str(record.key): record for record in records}
    undos = []
    for write in await store.access(backend, partial(_newest_first, store, records)):
        is_own_undo_open = write.status == "perhaps undone" and write.undo_of == write.key
        if not (write.status == "made" or is_own_undo_open):
            continue
        agents = (by_key[key].name for key in by_key[write.key].key.agent_calls() if key in by_key)
        found = await _executor_of(agents, settings, context, backend)
        if found is None:
            continue
        tool, inside = found[0].bind(write.name), found[1]
        if tool.options.undo:
            tool.require_dependencies(inside.deps)  # Of all, before any runs.
            undos.append(_Undo(by_key[write.key], write, tool, inside, backend))
    pending: Sequence[PendingCall] = ()
    for undo in undos:
        context.check_stop()
        is_done = await undo.run(approval)
        for each in settings.derive(caches_of):  # An inner agent's undo knows only that agent's.
            each.clear()
        if not is_done:
            pending = undo.pending
            break
    return replace(await store.access(backend, partial(report_of, store, records)), pending=pending)


def report_of(store: Store, records: Sequence[CallRecord]) -> UndoReport:
    """Say how the writes among `records` stand. It blocks."""
    writes = _newest_first(store, records) + _made_for_them(store, records)
    undone = [write for write in writes if write.status == "undone"]
    standing = [write for write in writes if write.status == "made"]
    unknown = [write for write in writes if write.status in ("unknown", "perhaps undone")]
    return UndoReport(undone, standing, unknown)


def _made_for_them(store: Store, records: Sequence[CallRecord]) -> list[Write]:
    """List the writes of earlier runs whose results these calls were given, and which their model took for its own."""
    keys = {record.repeats for record in records if record.repeats} - {record.key for record in records}
    firsts = store.calls_by_key(keys) | _resent_successes(store, records)
    return [
        replace(write, note=write.note or f"It was made by the earlier run {firsts[write.key].run_id}. Undo that one.")
        for write in _newest_first(store, list(firsts.values()))
    ]


def _newest_first(store: Store, records: Sequence[CallRecord]) -> list[Write]:
    others = _resent_successes(store, records)
    own = (record for record in records if record.sequence and record.resends not in others)
    return writes_among(store, sorted(own, key=attrgetter("sequence")))[::-1]


def _resent_successes(store: Store, records: Sequence[CallRecord]) -> dict[str, CallRecord]:
    """Find the writes of earlier runs that had succeeded when one of these was sent under their key.

    Only the first call's output says how things stood before, so the effect is undone with that call's run.
    """
    keys = {record.resends for record in records if record.resends} - {record.key for record in records}
    return {key: first for key, first in store.calls_by_key(keys).items() if first.has_succeeded and not first.doubted}


async def _executor_of(
    agents: Iterable[str], settings: ExecutorSettings, context: RunContext, backend: Backend
) -> tuple[ExecutorSettings, RunContext] | None:
    """Find the tools and the dependencies inside these agents, outermost first. None if one of them is gone."""
    for name in agents:
        agent = settings.bind(name).tool
        if not (isinstance(agent, CompositeTool) and agent.inner):
            return None
        own = await dependencies.resolve_deps(agent.inner_deps, context.caller, context.tenant, backend)
        settings, context = agent.inner, replace(context, deps=context.deps_with(own))
    return settings, context


class _Undo:
    """The undo of one write. Each try has a key of its own, and any after the first needs a person's approval."""

    def __init__(
        self, record: CallRecord, write: Write, tool: BoundTool, context: RunContext, backend: Backend
    ) -> None:
        self._record, self._write = record, write
        self._tool, self._context, self._backend = tool, context, backend
        self.pending: Sequence[PendingCall] = ()
        """What it waits for. That is nothing if nobody can be asked."""

    async def run(self, approval: lifecycle.Approved | None) -> bool:
        """Tell whether older writes may now be undone: this one has been, or a person has said that it is to stay."""
        store, key = self._context.store, self._record.key
        whole = await store.access(self._backend, partial(store.call, key))  # With its result's long texts.
        output = _output_of(whole or self._record)
        question = ""
        for number in count(1):
            call = self._call(number, output, question)
            if approval and not question:
                await call.in_store(_record_order, call, approval)
            attempt = Attempt(call)
            outcome = await run_attempt(attempt)
            record = attempt.record
            if isinstance(outcome, Suspended):
                self.pending = outcome.pending
                break
            if not outcome.error:
                if self._tool.validator.has_secrets:
                    await call.in_store(self._forget_secrets)
                return True
            if record and is_left(record):
                return True
            if record and record.is_unsettled:
                self.pending = [record.pending]
                break
            if question and not (record and record.terms):
                break
            question = f"Try again to undo {self._write}. The last try failed: {clip(outcome.error.message, 500)}"
        return False

    def _forget_secrets(self) -> None:
        """Every call that was sent under the write's key has been undone with it. It blocks."""
        store = self._context.store
        for record in self._record, *sharing_key(store, self._record):
            store.update(record.key, lambda current: [lifecycle.Undone()] if current.state == "done" else [])

    def _call(self, number: int, output: Any, question: str) -> Call:
        """Make the call for one try. With a `question`, it needs a person's approval."""
        write, original, undo = self._record, self._tool, self._tool.options.undo
        assert undo
        hidden = hidden_parameters(undo)
        signature = replace(_signature(), injected=hidden.injected, contexts=hidden.contexts, specs={})
        policy: Any = {name: value for name, value in original.tool.policy.items() if name in _INHERITED}
        own: ToolOptions = {
            "effect": "write",
            "after_untrusted": "allow",
            "approve": bool(question),
            "describe": lambda _: question,
        }
        arguments = partial(_arguments_of, write, original)
        func = partial(_apply_async if iscoroutinefunction(undo) else _apply, undo, arguments, output)
        tool = Tool(func, undo_name(write.name), "", policy | own, signature=signature)
        tool.state = original.tool.state.setdefault(_Undo, {})
        key = write.key.undo(number)
        request = ToolCall(str(key), tool.name, {"call": write.tool_key, "arguments": self._write.arguments})
        bound = BoundTool(tool, original.settings.without_middleware())
        # Two runs may have sent one idempotent write. As one exchange, their undos come under the rule for repeats.
        context = replace(self._context, exchange=f"undo of {write.tool_key}")
        return Call(request, bound, context, self._backend, key, True, write.batch, write.key)


class _Withheld:
    """It stands for a part of an output that was masked or taken out, and that the store therefore lacks.

    An undo that was given the mask would find nothing to take back, and still count as done. One that never looks at
    this part runs as usual, and one that does is stopped.
    """

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        what = "a part of the write's output that was masked, and not stored, or was lost"
        raise ToolError(f"This undo needs {what}. Undo it by hand.", outcome_unknown=True)

    __getattr__ = __getitem__ = __iter__ = __len__ = __contains__ = __bool__ = _refuse
    __eq__ = __hash__ = __str__ = __repr__ = __format__ = __int__ = __float__ = __index__ = __add__ = __radd__ = _refuse

    def __reduce_ex__(self, _: object) -> tuple[type, tuple[()]]:
        return _Withheld, ()


def _output_of(write: CallRecord) -> Any:
    assert write.result
    result = load_result(write.result)
    if result.error:  # It succeeded, and middleware refused its result.
        return _Withheld()
    holder = {"output": _without_masks(result.output) if MASK in result.content else result.output}
    for path in result.details.redacted:
        *steps, last = "output", *path
        place: Any = holder
        for step in steps:
            place = place[step]
        place[last] = _Withheld()
    return holder["output"]


def _without_masks(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_masks(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_masks(item) for item in value]
    return _Withheld() if isinstance(value, str) and MASK in value else value


def _arguments_of(write: CallRecord, tool: BoundTool) -> dict[str, Any]:
    """Give the values that the write ran with, though a deploy may have changed its tool's defaults since."""
    subject = write.subject
    values = tool.validator.values(subject.arguments)
    defaults = {name: value for name, value in subject.shown.items() if name not in subject.arguments}
    now = tool.validator.masked(as_plain(by_schema_name(values))) if defaults else {}
    stale = {name: value for name, value in defaults.items() if name in now and now[name] != value}
    changed = {name: value for name, value in stale.items() if MASK not in as_json(value)}
    if changed:
        values = tool.validator.values(subject.arguments | changed)
    # A secret argument is forgotten if the tool had no undo yet when the write was made.
    unknown = {*subject.forgotten, *(stale.keys() - changed.keys())}
    values.update({name: _Withheld() for name in values if schema_name(values, name) in unknown})
    return values


def _record_order(call: Call, approval: lifecycle.Approved) -> None:
    """Enter who has ordered the undo, unless it has a record already."""
    sent, values = call.tool.validator.check(call.request.arguments, [])
    record = new_record(call._replace(sent=sent, arguments=sent, values=values))
    call.context.store.apply(record, lifecycle.Requested(record.subject, Terms(), by=approval.by), approval)


def _apply(undo: Callable[..., Any], arguments: Callable[[], Any], output: Any, /, **given: Any) -> Any:
    hidden = {name: value for name, value in given.items() if name in hidden_parameters(undo).names}
    return undo(arguments(), output, **hidden)


async def _apply_async(undo: Callable[..., Any], arguments: Callable[[], Any], output: Any, /, **given: Any) -> Any:
    return await _apply(undo, arguments, output, **given)


@cache
def _signature() -> Signature:
    return of_schema({"type": "object"})
