"""One call on its way along the path, and what it shares with the calls round it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import eq
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from toolrail.calls import ToolCall, ToolResult
from toolrail.checks import nearest
from toolrail.context import ToolContext
from toolrail.errors import ToolError, ToolErrorType
from toolrail.events import CallEvent, Progress
from toolrail.execution.rules import Approver, Plan, Rules
from toolrail.rendering import error_text, render
from toolrail.runtime.backends import Backend, Job
from toolrail.schema.validation.defaults import GeneratedDefaults, completed
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject

if TYPE_CHECKING:
    from toolrail.journal.records import CallRecord
    from toolrail.journal.store import Journal


@dataclass(slots=True)
class Scope:
    """What the calls of one run share; outside a run, of one batch."""

    deps: Mapping[str, Any]
    caller: str | None = None
    approver: Approver | None = None
    journal: Journal | None = None
    emit: Callable[[CallEvent], None] | None = None
    run_id: str | None = None
    """The outermost run."""
    keep: Callable[[], None] | None = None
    """Set where calls can wait for a person. It makes sure that `journal` is there and holds the run."""
    allowed: Collection[str] | None = None
    outlives_task: bool = False
    """Cancelling the task that works on the run leaves it to be resumed, and does not end it."""
    doubts: dict[str, Invocation | None] = field(default_factory=dict)
    """By key, the calls whose outcome was reported as unknown. None for those that only the journal knows."""


@dataclass(frozen=True, slots=True)
class Barrier:
    """Why the rest of a batch is not started."""

    reason: str
    spares_approved: bool = False
    """Reads and approved calls go on."""

    def error(self) -> ToolError:
        return ToolError(f"Not run, because {self.reason}.", type=ToolErrorType.CANCELLED)


CANCELLED = Barrier("the run was cancelled")


@dataclass(slots=True, init=False, eq=False, repr=False)
class Invocation:
    call: ToolCall
    rules: Rules
    scope: Scope
    backend: Backend
    key: str | None
    found: Plan | None
    name: str
    """The tool's real name, if it has one."""
    repairs: list[str]

    # Filled in by `prepare`.
    plan: Plan
    sent: JsonObject
    """The arguments as they came, after repairs. They say which call this is."""
    made: GeneratedDefaults
    """Defaults from factories, which stay the same from the approval to the last try."""
    data: JsonObject
    """What is approved and run: `sent` with `made`, and with what middleware changed."""
    values: dict[str, Any] | None

    batch: str | None
    barrier: Barrier | None
    approved: bool
    record: CallRecord | None
    """What the journal held under `key` when last seen."""

    # Of the latest try.
    started: bool
    context: ToolContext | None
    job: Job[Any] | None
    """Set if it was abandoned."""
    result: ToolResult | None
    """Before middleware; a late finish replaces it."""

    _unique: str | None
    _gist: tuple[str, dict[str, Any]] | None

    def __init__(self, call: ToolCall, rules: Rules, scope: Scope, backend: Backend, key: str | None) -> None:
        self.call, self.rules, self.scope = call, rules, scope
        self.backend, self.key = backend, key
        self.found = plan = rules.plan(call.name)
        self.name = plan.tool.name if plan else call.name
        self.repairs, self.made = [], ()
        self.approved = self.started = False
        self.values = self.batch = self.barrier = self.record = None
        self.context = self.job = self.result = self._unique = self._gist = None

    def prepare(self) -> None:
        """Resolve, parse and validate. Raises `ToolError`."""
        allowed = self.scope.allowed
        if self.found is None or (allowed is not None and self.name not in allowed):
            raise self._not_found()
        self.plan = plan = self.found
        self.sent, self.values = plan.validator.check(self.call.arguments, self.repairs)
        self.data = self.sent
        if plan.makes_defaults:
            self.made = plan.validator.generated_defaults(self.sent, self.values)
            self.data = completed(self.sent, self.made)

    def change(self, arguments: object) -> None:
        """Go on with other arguments, which nobody has approved yet. Raises `ToolError`."""
        validator = self.plan.validator
        data = completed(validator.check(arguments, self.repairs)[0], self.made)
        self.values = validator.values(data)
        self.data, self.approved = completed(data, validator.generated_defaults(data, self.values)), False

    def _not_found(self) -> ToolError:
        allowed, name = self.scope.allowed, self.call.name
        names = [known for known in self.rules.registry.by_name if allowed is None or known in allowed]
        message = f"There is no tool named {name[:100]!r}. {nearest(name, names)}"
        return ToolError(message, type=ToolErrorType.NOT_FOUND, recoverable=True)

    @property
    def identity(self) -> str:
        """`key`, or a made-up one that lasts through this call's retries."""
        self._unique = self.key or self._unique or token_hex(16)
        return self._unique

    @property
    def is_read(self) -> bool:
        """False also for a tool that is not known, which may once have been a write."""
        return bool(self.found and self.found.is_read)

    @property
    def is_recorded(self) -> bool:
        """Whether the journal must know of it. A run keeps its reads in its steps."""
        if not (self.key and self.scope.journal):
            return False
        plan = self.found
        return not (self.scope.run_id and plan and plan.is_read and not plan.tool.options.approve)

    @property
    def is_in_flight(self) -> bool:
        """Whether a try that was given up may yet take effect."""
        return bool(self.job and not self.job.done() and not self.plan.is_read)

    def fresh_values(self) -> dict[str, Any]:
        """Validated anew, so whoever gets them can change nothing for anybody else."""
        return self.plan.validator.values(self.data)

    def is_identical(self, name: str, data: JsonObject) -> bool:
        """Whether this is what would run."""
        return name == self.name and self.plan.validator.same(self.data, completed(data, self.made))

    def was_sent_as(self, name: str, sent: JsonObject) -> bool:
        return name == self.name and self.plan.validator.same(self.sent, sent)

    def is_twin(self, other: Invocation) -> bool:
        """`was_sent_as`, without validating anew for each of many calls in doubt."""
        if other.name != self.name or self.plan.makes_defaults:
            return self.was_sent_as(other.name, other.sent)
        for call in self, other:
            call._gist = call._gist or (canonical(call.sent), call.plan.validator.values(call.sent))
        return any(map(eq, self._gist or (), other._gist or ()))

    def new_context(self, deadline: float | None = None) -> ToolContext:
        scope = self.scope
        report = scope.emit and partial(_report, scope.emit, self.call)
        return ToolContext(self.identity, scope.caller, scope.run_id, deadline, on_progress=report)

    def succeeded(self, output: Any) -> ToolResult:
        content, media = render(output, self.rules.max_content)
        return ToolResult(self.call.id, self.name, self.values or {}, output, content, None, self.repairs, media)

    def failed(self, error: ToolError) -> ToolResult:
        content = error_text(error, self.rules.max_content)
        return ToolResult(self.call.id, self.name, self.values or {}, None, content, error, self.repairs)

    def cancelled(self) -> ToolResult:
        """Of a call that was interrupted after it had started."""
        message = "The call was cancelled."
        return self.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=not self.plan.is_read))

    def answered_by(self, other: ToolResult) -> ToolResult:
        """The result of an identical call, as this one's."""
        return ToolResult(
            self.call.id,
            self.name,
            self.values or {},
            other.output,
            other.content,
            other.error,
            self.repairs,
            other.media,
        )


def _report(emit: Callable[[CallEvent], None], call: ToolCall, *progress: Any) -> None:
    emit(Progress(call, *progress))
