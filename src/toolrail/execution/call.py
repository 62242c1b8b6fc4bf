"""`Call`: one call on its way through the pipeline, and the two things that can come of it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

from toolrail.calls import Later, PendingCall, ResultDetails, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import Denied, ToolError, ToolErrorType, UsageError
from toolrail.events import CallEvent, Progress
from toolrail.execution.context import RunContext
from toolrail.execution.settings import BoundTool
from toolrail.journal.content import ERASED
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Charge
from toolrail.journal.subjects import Identity
from toolrail.media import File
from toolrail.rendering import as_json, as_plain, clip, error_text, render, spellings_in
from toolrail.runtime.backends import Backend
from toolrail.schema.validation.aliases import by_schema_name
from toolrail.schema.validation.defaults import GeneratedDefaults, completed
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, Usage

UNCAPPED = sys.maxsize
"""Middleware and the store get whole texts. They are capped last, for the model."""


@dataclass(frozen=True, slots=True)
class Suspended:
    """A call that has no result yet. It becomes an error with `pending` only at the public edges."""

    pending: Sequence[PendingCall] = ()
    """What it waits for. That is nothing for a preview that would go on to run."""
    later: Later | None = None
    """What the tool returned, until the wait is recorded."""
    usage: Usage = NO_USAGE


Outcome: TypeAlias = ToolResult | Suspended


@dataclass(frozen=True, slots=True)
class Barrier:
    """What has happened earlier in a batch or a script that keeps a call from starting."""

    reason: str
    spares_reads: bool = False
    spares_approved: bool = False
    may_lift: bool = False
    """The earlier call may yet run. So a later one may be asked about, but does not start even once it is approved."""

    def error(self) -> ToolError:
        return ToolError(f"Not run, because {self.reason}.", type=ToolErrorType.CANCELLED)


CANCELLED = Barrier("the run was cancelled")
EDITED = Barrier("a person changed the arguments of an earlier call", spares_reads=True, spares_approved=True)
OVERRULED = Barrier(
    "a call that an earlier script or agent made was not approved, or was changed",
    spares_reads=True,
    spares_approved=True,
)


class Call(NamedTuple):
    """It never changes: a layer that learns more passes on a copy. What comes of it is held by its `Attempt`."""

    request: ToolCall
    tool: BoundTool
    context: RunContext
    backend: Backend
    key: CallKey
    """It is the same on every replay. A call that nobody can send again has a random one, or none if none is needed."""
    is_recorded: bool = False
    """Whether the store has a record of it, or is to get one."""

    # Where it stands among other calls.
    batch: str | None = None
    parent: str | None = None
    guard: CallRecord | None = None
    """Its parent's record. Once that has changed, the call can no longer be claimed."""
    occurrence: int = 0
    """In a script that follows a failed one, how often the script has asked for this very call, this time included."""
    request_digest: Callable[[CallKey], str] | None = None
    """Given the key, it gives `CallRecord.request_digest`, which only a new record needs."""
    barrier: Barrier | None = None

    # What validation, approvers and middleware have made of its arguments.
    sent: JsonObject = {}  # noqa: RUF012  (never changed in place)
    """The arguments as they came, after repairs."""
    generated: GeneratedDefaults = ()
    """Defaults from factories, which stay the same from the approval to the last try."""
    edits: JsonObject = {}  # noqa: RUF012
    arguments: JsonObject = {}  # noqa: RUF012
    """What is approved and run: `sent`, with `generated`, `edits` and the changes of middleware."""
    values: dict[str, Any] | None = None
    """`arguments` in their declared types. It is None until they have been validated."""
    repairs: Sequence[str] = ()
    identity: Identity | None = None
    """It is worked out only for a call that is recorded."""

    # What the policies have allowed it.
    charges: Sequence[Charge] = ()
    resends: str | None = None
    """The key of an identical idempotent call, under which this one runs."""
    ordinal: int | None = None
    """It is claimed with this as its `CallRecord.ordinal`."""

    @property
    def name(self) -> str:
        return self.tool.name if self.tool.is_known else self.request.name

    @property
    def tool_key(self) -> str:
        """The `ToolContext.key` that its tool sees."""
        return str(self.resends or self.key)

    @property
    def can_be_sent_again(self) -> bool:
        """False if it, or its batch, was given no key and is part of nothing larger. Its own is then a random one."""
        return self.context.can_wait or self.context.scope not in (None, self.key, self.batch)

    @property
    def spends_as(self) -> str:
        """What a budget with `per="run"` takes for its run. Outside one, that is its batch, or else the call itself."""
        context = self.context
        return context.spends_as or context.run_id or self.batch or context.exchange or self.key

    def validated(
        self,
        sent: JsonObject,
        generated: GeneratedDefaults,
        arguments: JsonObject,
        values: dict[str, Any],
        repairs: Sequence[str],
        identity: Identity | None,
    ) -> "Call":
        """Copy it with what validation has found. Every call pays for this, and `_replace` is slow."""
        found: tuple[Any, ...] = sent, generated, {}, arguments, values, repairs, identity, (), None, None
        return Call._make(self[:_BEFORE_VALIDATION] + found)

    def with_arguments(self, arguments: object) -> "Call":
        """Copy it with other arguments, which are validated. Raises `ToolError`."""
        validator, repairs = self.tool.validator, list(self.repairs)
        data = completed(validator.check(arguments, repairs)[0], self.generated)
        values = validator.values(data)
        data = completed(data, validator.generated_defaults(data, values))
        return self._replace(arguments=data, values=values, repairs=repairs)

    def child(self, part: int | str, request: ToolCall) -> "Call":
        """Make a call of this call's own, under a key that is the same on every replay."""
        tool = self.tool.settings.bind(request.name)
        batch = None if self.context.run_id else self.batch or self.key
        return Call(request, tool, self.context, self.backend, self.key.child(part), True, batch, self.key)

    async def in_store(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a function that uses the store, off the event loop if the store can block."""
        return await self.context.store.access(self.backend, partial(work, *arguments, **options))

    def fresh_values(self) -> dict[str, Any]:
        """Validate the arguments anew, so that whoever gets them can change nothing for anybody else."""
        return self.tool.validator.values(self.arguments)

    def value_of(self, by: str) -> Any:
        """Give the caller, or the dependency, that a budget or a rate is counted by."""
        if by == "caller":
            return self.context.caller
        return self.context.deps.get(by, self.tool.tool.signature.injected.get(by))

    def counted_for(self, by: str | None) -> str | None:
        """Say whose budget or rate the call counts against: the caller's, or that of a dependency's value."""
        if by is None:
            return None
        if by == "caller":
            return self.context.caller
        value = self.value_of(by)
        if not isinstance(value, str | int | UUID | Enum):  # Another object's text may differ each time.
            raise UsageError(f"The dependency {by!r} must be a string, an integer, a UUID or an enum to count by it.")
        return str(value.value if isinstance(value, Enum) else value)

    def new_context(self, deadline: float | None = None) -> ToolContext:
        context = self.context
        report = context.emit and partial(_report, context.emit, self)
        origin = context.caller, context.run_id, deadline, False, context.tenant
        return ToolContext(self.tool_key, *origin, report, context.knowledge)

    def shown_request(self) -> ToolCall:
        """Give the request as people may see it, with its secrets masked."""
        return self.tool.mask(self.request)

    def shown_values(self, values: dict[str, Any] | None = None) -> dict[str, Any]:
        """Give its validated values, or these, with a mask for each default that is a secret, such as an API key."""
        values, validator = values or self.values or {}, self.tool.validator
        if not validator.has_secrets:
            return values
        named = by_schema_name(values)
        defaults = as_plain({name: value for name, value in named.items() if name not in self.arguments})
        masks = {name: mask for name, mask in validator.masked(defaults).items() if mask != defaults[name]}
        return {**named, **masks} if masks else values

    def succeeded(self, output: Any, content: str | None = None, media: Sequence[File] = ()) -> ToolResult:
        """Give the result for an output, which is rendered unless its `content` is given."""
        if content is None:
            content, media = render(output, UNCAPPED)
        arguments, fields = self.shown_values(), self.tool.options.untrusted
        result = ToolResult(self.request.id, self.tool.name, arguments, output, content, None, self.repairs, media)
        if not isinstance(fields, bool):  # Only the tool's own objects can tell this.
            result.details = ResultDetails(spellings=spellings_in(output, fields))
        return result

    def failed(self, error: ToolError) -> ToolResult:
        content = error_text(error, UNCAPPED)
        return ToolResult(self.request.id, self.name, self.shown_values(), None, content, error, self.repairs)

    def denied(self, reason: str = "") -> ToolResult:
        why = f" Their reason: {reason}" if reason else ""
        return self.failed(Denied(f"A person denied this call, so it did not run.{why}"))

    def cancelled(self) -> ToolResult:
        """Give the result of a call that was interrupted after it had started."""
        is_write = not self.tool.is_read
        return self.failed(ToolError("The call was cancelled.", type=ToolErrorType.CANCELLED, outcome_unknown=is_write))

    def answered_by(self, other: ToolResult) -> ToolResult:
        """Give a stored or earlier result as this call's."""
        return replace(
            other, tool_call_id=self.request.id, name=self.name, arguments=self.shown_values(), repairs=self.repairs
        )

    def as_result(self, outcome: Outcome) -> ToolResult:
        """Turn a wait into the error with `pending` that programs and middleware see."""
        if isinstance(outcome, ToolResult):
            return outcome
        started = [pending.call_key for pending in outcome.pending if pending.has_started]
        result = self.failed(_error_for(outcome, self.key))
        result.pending, result.usage, result.details = outcome.pending, outcome.usage, ResultDetails(in_doubt=started)
        return result

    def for_the_model(self, result: ToolResult) -> ToolResult:
        """Cap a result's text, and add its notes."""
        whole, limit, error = result.content, self.tool.settings.max_content, result.error
        if len(whole) <= limit and not result.details.notes:
            return result
        is_our_text = error and whole == error_text(error, UNCAPPED)
        capped = error_text(error, limit) if error and is_our_text else clip(whole, limit)
        details = result.details._replace(whole=None if error else whole, notes=())
        return replace(result, content="\n".join([capped, *result.details.notes]), details=details)


_BEFORE_VALIDATION = Call._fields.index("sent")


def is_unknown(result: ToolResult) -> bool:
    return bool(result.error and result.error.outcome_unknown)


def took_no_effect(result: ToolResult) -> bool:
    return bool(result.error and not result.error.outcome_unknown)


def is_final(result: ToolResult | None) -> bool:
    """Tell whether there is a result, and not an error that invites another try."""
    return result is not None and not (result.error and result.error.recoverable)


def is_overruled(result: ToolResult) -> bool:
    """Tell whether a call, or one that it made, was denied or ran with a person's changes."""
    return isinstance(result.error, Denied) or result.details.is_edited or result.details.was_overruled


def with_details(result: ToolResult, **details: Any) -> ToolResult:
    return replace(result, details=result.details._replace(**details))


def with_note(result: ToolResult, note: str) -> ToolResult:
    """Add a sentence for the model, which middleware does not see and capping does not cut."""
    notes = result.details.notes
    return result if note in notes else with_details(result, notes=(*notes, note))


def marked_as_edited(result: ToolResult, shown_edits: JsonObject) -> ToolResult:
    """Tell the model, and the calls that come after this one, that it ran with other arguments than were sent."""
    changes = clip(as_json(shown_edits), 2000) if shown_edits else ERASED
    note = f"Note: a person changed these arguments, and the call used their values: {changes}"
    return with_details(with_note(result, note), is_edited=True)


def _error_for(wait: Suspended, key: str) -> ToolError:
    kinds = {pending.waits_for for pending in wait.pending}
    if not (kinds or wait.later):
        return ToolError("This call is only rehearsed, so it has not run.", type=ToolErrorType.CANCELLED)
    if kinds == {"approval"}:
        if all(pending.call_key == key for pending in wait.pending):
            return Denied("This call needs a person's approval, so it has not run.")
        return Denied("This call has not finished: calls of its own need a person's approval.")
    if kinds and kinds <= {"approval", "switch"}:
        return Denied("This call waits until an operator switches a tool on again.")
    if "outcome" in kinds:
        return ToolError("This call was started, and its outcome is unknown.", outcome_unknown=True)
    how = "comes later" if kinds else "would come later, which needs a run or a journal"
    return ToolError(f"This call was started, and its result {how}.", outcome_unknown=True)


def _report(emit: Callable[[CallEvent], None], call: Call, *progress: Any) -> None:
    emit(Progress(call.shown_request(), *progress))
