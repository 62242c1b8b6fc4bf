"""The one contract: a handler takes a `Call`, and gives a `ToolResult` or `Suspended`."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from uuid import UUID

from toolrail.calls import Later, PendingCall, ResultDetails, ToolCall, ToolResult
from toolrail.context import ToolContext
from toolrail.errors import Denied, ToolError, ToolErrorType, UsageError
from toolrail.events import CallEvent, Progress
from toolrail.execution.context import RunContext
from toolrail.execution.history import EarlierCall
from toolrail.execution.settings import BoundTool
from toolrail.journal.keys import CallKey
from toolrail.rendering import clip, error_text, render
from toolrail.runtime.backends import Backend, Job
from toolrail.schema.validation.defaults import GeneratedDefaults, completed
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, Usage

if TYPE_CHECKING:
    from toolrail.journal.call_rows import Change
    from toolrail.journal.records import CallRecord, Charge, Claim
    from toolrail.journal.store import Journal

UNCAPPED = sys.maxsize
"""Middleware and the journal get whole texts. They are capped last, for the model."""


@dataclass(frozen=True, slots=True)
class Suspended:
    """A call that has no result yet. It becomes an error with `pending` only at the public edges."""

    pending: Sequence[PendingCall] = ()
    """What it waits for. Nothing, for a preview that would go on to run."""
    later: Later | None = None
    """What the tool returned, until the wait is recorded."""
    usage: Usage = NO_USAGE


Outcome: TypeAlias = ToolResult | Suspended
Handler: TypeAlias = Callable[["Call"], Awaitable[Outcome]]


@dataclass(frozen=True, slots=True)
class Barrier:
    """Why a call of a batch is not to start."""

    reason: str
    spares_reads: bool = False
    spares_approved: bool = False

    def error(self) -> ToolError:
        return ToolError(f"Not run, because {self.reason}.", type=ToolErrorType.CANCELLED)


CANCELLED = Barrier("the run was cancelled")


class Attempt:
    """What has come of a call so far: the one mutable thing, which every copy of the `Call` shares."""

    identity: CallKey | None = None
    record: CallRecord | None = None
    """As last read or written."""
    claim: Claim | None = None
    """Set while this process owes the journal the outcome of a try."""
    is_trying = False
    """The try under `claim` has not ended."""
    is_filtering = False
    """Middleware is waiting for the result, which is not to be recorded before it has passed."""
    started = False
    tries = 0
    context: ToolContext | None = None
    job: Job[Any] | None = None
    """Set if the latest try was abandoned."""
    result: ToolResult | None = None
    """What came of its own tries, in any process, before middleware. A late finish replaces it."""
    filtered: ToolResult | None = None
    """`result` after middleware."""
    replayed: ToolResult | None = None
    """Set if it was answered from a record."""
    repeats: EarlierCall | None = None
    """The identical call whose outcome stands for this one's."""
    resends: str | None = None
    """The key of an identical idempotent call of unknown outcome, under which this one runs."""

    def conclude(self, result: ToolResult) -> ToolResult:
        """Keep a try's result. One that took no effect says nothing of an earlier one that may have."""
        self.result = result if self.result is None else self.truth(result)
        return result

    def truth(self, result: ToolResult) -> ToolResult:
        """Give `result`, unless it would deny an earlier try that may have taken effect."""
        return self.result if self.result and is_unknown(self.result) and took_no_effect(result) else result


class Call:
    """One call on its way through the pipeline. After `validate`, a layer changes it only by passing on a copy."""

    barrier: Barrier | None = None
    is_preview = False
    """It goes as far as asking for approval, and never runs."""
    batch: str | None = None
    parent: str | None = None
    guard: CallRecord | None = None
    """Its parent's record. Once that has changed, the call can no longer be claimed."""
    requests: list[Change] | None = None
    """If set, a request for approval goes here, to be stored with others in one commit."""
    earlier_result: ToolResult | None = None
    """If set, an earlier script has made this write, and this answers it."""

    sent: JsonObject
    """The arguments as they came, after repairs. They say which call this is."""
    generated: GeneratedDefaults = ()
    """Defaults from factories, which stay the same from the approval to the last try."""
    edits: JsonObject | None = None
    arguments: JsonObject
    """What is approved and run: `sent`, with `generated`, `edits` and the changes of middleware."""
    values: dict[str, Any] | None = None
    """`arguments` in their declared types. None until they have been validated."""
    repairs: Sequence[str] = ()

    is_approved = False
    is_repeat = False
    """It repeats the latest write, so only a person may let it run."""
    charges: Sequence[Charge] = ()

    def __init__(
        self, request: ToolCall, tool: BoundTool, context: RunContext, backend: Backend, key: CallKey | None = None
    ) -> None:
        self.request, self.tool, self.context = request, tool, context
        self.backend, self.key, self.attempt = backend, key, Attempt()

    def with_changes(self, **changes: Any) -> Self:
        new = copy(self)
        vars(new).update(changes)
        return new

    def with_arguments(self, arguments: object) -> Self:
        """Copy it with other arguments, which are validated. Raises `ToolError`."""
        validator, repairs = self.tool.validator, list(self.repairs)
        data = completed(validator.check(arguments, repairs)[0], self.generated)
        values = validator.values(data)
        data = completed(data, validator.generated_defaults(data, values))
        return self.with_changes(arguments=data, values=values, repairs=repairs)

    def child(self, part: int | str, request: ToolCall) -> Call:
        """Make a call of this call's own. It is recorded even if it is a read, under a key that is stable on replay."""
        child = Call(
            request, self.tool.settings.bind(request.name), self.context, self.backend, self.identity.child(part)
        )
        child.parent, child.batch = self.identity, None if self.context.run_id else self.batch or self.identity
        return child

    @property
    def name(self) -> str:
        return self.tool.name if self.tool.is_known else self.request.name

    @property
    def identity(self) -> CallKey:
        """`key`, or a made-up one that lasts through the call's retries."""
        self.attempt.identity = self.key or self.attempt.identity or CallKey.random()
        return self.attempt.identity

    @property
    def journal(self) -> Journal:
        """Of a call that is recorded."""
        journal = self.context.storage.journal
        assert journal
        return journal

    @property
    def is_recorded(self) -> bool:
        """Whether it has a record in the journal, or is to get one. A run keeps its plain reads in its steps."""
        context = self.context
        if not (self.key and context.storage.journal):
            return False
        is_plain_read = context.run_id and not (self.tool.needs_record or self.parent)
        return not is_plain_read or self.attempt.record is not None or self.key in context.history.recorded

    @property
    def is_in_flight(self) -> bool:
        """Whether a try that was given up may yet take effect."""
        return bool(self.attempt.job and not self.attempt.job.done() and not self.tool.is_read)

    def fresh_values(self) -> dict[str, Any]:
        """Validate the arguments anew, so that whoever gets them can change nothing for anybody else."""
        return self.tool.validator.values(self.arguments)

    def party(self, by: str | None) -> str | None:
        """Say whose budget or rate the call counts against: the caller's, or that of a dependency's value."""
        if by is None or by == "caller":
            return by and self.context.caller
        value = self.context.deps.get(by, self.tool.tool.signature.injected.get(by))
        if not isinstance(value, str | int | UUID | Enum):  # Another object's text may differ each time.
            raise UsageError(f"The dependency {by!r} must be a string, an integer, a UUID or an enum to count by it.")
        return str(value.value if isinstance(value, Enum) else value)

    def new_context(self, deadline: float | None = None) -> ToolContext:
        context, key = self.context, str(self.attempt.resends or self.identity)
        report = context.emit and partial(_report, context.emit, self)
        return ToolContext(key, context.caller, context.run_id, deadline, False, context.tenant, report)

    def shown_request(self) -> ToolCall:
        """Give the request as people may see it, with its secrets masked."""
        return self.tool.mask(self.request)

    def succeeded(self, output: Any, text: str | None = None) -> ToolResult:
        content, media = (text, ()) if text else render(output, UNCAPPED)
        return ToolResult(
            self.request.id, self.tool.name, self.values or {}, output, content, None, self.repairs, media
        )

    def failed(self, error: ToolError) -> ToolResult:
        content = error_text(error, UNCAPPED)
        return ToolResult(self.request.id, self.name, self.values or {}, None, content, error, self.repairs)

    def denied(self, reason: str = "") -> ToolResult:
        why = f" Their reason: {reason}" if reason else ""
        return self.failed(Denied(f"A person denied this call, so it did not run.{why}"))

    def cancelled(self) -> ToolResult:
        """Give the result of a call that was interrupted after it had started."""
        is_write = not self.tool.is_read
        return self.failed(ToolError("The call was cancelled.", type=ToolErrorType.CANCELLED, outcome_unknown=is_write))

    def answered_by(self, other: ToolResult) -> ToolResult:
        """Give a stored or earlier result as this call's."""
        own = {"tool_call_id": self.request.id, "name": self.name, "arguments": self.values or {}}
        return replace(other, **own, repairs=self.repairs)  # type: ignore[arg-type]

    def as_result(self, outcome: Outcome) -> ToolResult:
        """Turn a wait into the error with `pending` that programs and middleware see."""
        if isinstance(outcome, ToolResult):
            return outcome
        started = [pending.call_key for pending in outcome.pending if not pending.needs_approval]
        result = self.failed(_error_for(outcome, self.key))
        result.pending, result.usage, result.details = outcome.pending, outcome.usage, ResultDetails(in_doubt=started)
        return result

    def for_the_model(self, result: ToolResult) -> ToolResult:
        """Cap a result's text, and add its notes."""
        whole, limit, error = result.content, self.tool.settings.max_content, result.error
        if len(whole) <= limit and not result.details.notes:
            return result
        capped = error_text(error, limit) if error and whole == error_text(error, UNCAPPED) else clip(whole, limit)
        details = result.details._replace(whole=None if error else whole, notes=())
        return replace(result, content="\n".join([capped, *result.details.notes]), details=details)


def is_unknown(result: ToolResult) -> bool:
    return bool(result.error and result.error.outcome_unknown)


def took_no_effect(result: ToolResult) -> bool:
    return bool(result.error and not result.error.outcome_unknown)


def is_final(result: ToolResult | None) -> bool:
    """Tell whether there is a result, and not an error that invites another try."""
    return result is not None and not (result.error and result.error.recoverable)


def with_note(result: ToolResult, note: str) -> ToolResult:
    if note in result.details.notes:
        return result
    return replace(result, details=result.details._replace(notes=(*result.details.notes, note)))


def _error_for(wait: Suspended, key: str | None) -> ToolError:
    kinds = {pending.waits_for for pending in wait.pending}
    if not (kinds or wait.later):
        return ToolError("This call is only rehearsed, so it has not run.", type=ToolErrorType.CANCELLED)
    if kinds == {"approval"}:
        if all(pending.call_key == key for pending in wait.pending):
            return Denied("This call needs a person's approval, so it has not run.")
        return Denied("This call has not finished: calls of its own need a person's approval.")
    if "outcome" in kinds:
        return ToolError("This call was started, and its outcome is unknown.", outcome_unknown=True)
    how = "comes later" if kinds else "would come later, which needs a run or a journal"
    return ToolError(f"This call was started, and its result {how}.", outcome_unknown=True)


def _report(emit: Callable[[CallEvent], None], call: Call, *progress: Any) -> None:
    emit(Progress(call.shown_request(), *progress))
