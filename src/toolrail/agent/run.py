"""What a run gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import ClassVar, Generic, Literal, TypeAlias, TypeVar

from toolrail import formats
from toolrail.calls import PendingCall, ToolResult
from toolrail.errors import IncompleteRunError, UsageError
from toolrail.events import CallEvent, CallWaiting, TextDelta
from toolrail.execution.review.plans import Plan
from toolrail.messages import ModelEvent
from toolrail.models.prices import cost_of
from toolrail.spec import JsonObject
from toolrail.transcript import Message, RequestCharge, Usage

T = TypeVar("T", covariant=True)

Status = Literal[
    "running",
    "paused",
    "failed",
    "completed",
    "max_iterations",
    "token_budget",
    "cost_budget",
    "stalled",
    "cut_off",
    "refused",
    "cancelled",
]
RESUMABLE: tuple[Status, ...] = ("running", "paused", "failed")
AT_A_LIMIT: tuple[Status, ...] = ("max_iterations", "token_budget", "cost_budget", "cut_off")
"""These have ended, unless they are resumed with more room."""

WHY: dict[Status, str] = {
    "running": "it is still under way, or its process has died; resume it",
    "paused": "calls wait for an answer; see run.pending, then resume it",
    "failed": "the model's provider failed, its chat was stopped, or no worker could resume it",
    "max_iterations": "the model was still calling tools after max_iterations turns; resume it with more",
    "token_budget": "it used up its token budget; resume it with a higher one",
    "cost_budget": "it used up its cost budget; resume it with a higher one",
    "stalled": "the model made no progress",
    "cut_off": "the model's answer was cut off; raise max_tokens in settings, and resume it",
    "refused": "the model refused",
    "cancelled": "it was cancelled",
}


@dataclass(frozen=True)
class Run(Generic[T]):
    """A run as it stood when it was returned."""

    id: str
    status: Status
    usage: Usage
    """The tokens that it has used, those of its inner agents included."""
    messages: list[Message] = field(repr=False)
    """Plain JSON, and always valid to pass as `history`."""
    results: list[ToolResult] = field(repr=False)
    """The results of its calls, in order."""
    pending: Sequence[PendingCall] = ()
    """The calls that a paused run waits for."""
    caller: str | None = None
    text: str = field(default="", repr=False)
    """The model's latest words, whatever the status."""
    stop_reason: str | None = field(default=None, repr=False)
    """Why the model's latest turn stopped, in its provider's own word."""
    conversation: str | None = field(default=None, repr=False)
    """The name of the conversation that it belongs to, if any."""
    _output: T | None = field(default=None, repr=False)
    _charges: Sequence[RequestCharge] = field(default=(), repr=False, compare=False)
    tenant: str | None = field(default=None, repr=False, kw_only=True)
    plan: Plan | None = field(default=None, repr=False, kw_only=True)
    """If a script's calls wait for approval: those, summed up."""

    @cached_property
    def cost(self) -> Decimal | None:
        """What `usage` costs in US dollars, at the price of each model that answered. None if one is unknown.

        It leaves out failed tries, fees for the provider's own tools, and the higher price of a one-hour cache.
        """
        return cost_of(self._charges)

    @property
    def output(self) -> T:
        """The answer. Raises, saying why, unless the run completed."""
        if self.status != "completed":
            error = IncompleteRunError(f"Run {self.id} has no output. Its status is {self.status}: {WHY[self.status]}.")
            error.run = self
            raise error
        return self._output  # type: ignore[return-value]

    def to_messages(self, format: str = "openai-chat") -> list[JsonObject]:
        """The history in one provider's format, for your own client."""
        return formats.encode(self.messages, format)


@dataclass(frozen=True, slots=True)
class RunEnded(Generic[T]):
    """The last event of a stream. A pause is an end too."""

    type: ClassVar[str] = "run_ended"
    run: Run[T]


def run_id_of(run: object) -> str:
    if not isinstance(run, Run | str):
        raise UsageError(f"A run is named by its id or its Run. This is of type {type(run).__name__}.")
    return run if isinstance(run, str) else run.id


Event: TypeAlias = TextDelta | ModelEvent | CallEvent | CallWaiting | RunEnded[T]
"""One item of `Agent.stream`."""
