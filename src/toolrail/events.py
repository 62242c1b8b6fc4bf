"""What happens while a model speaks and its calls run."""

from dataclasses import dataclass
from typing import ClassVar

from toolrail.calls import PendingCall, ToolCall, ToolResult


@dataclass(frozen=True, slots=True)
class TextDelta:
    """A piece of the model's text."""

    type: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class CallStarted:
    """A call is taken up. It may yet be refused."""

    type: ClassVar[str] = "call_started"
    call: ToolCall


@dataclass(frozen=True, slots=True)
class Progress:
    """A tool called `ToolContext.progress`."""

    type: ClassVar[str] = "progress"
    call: ToolCall
    message: str
    done: float | None = None
    total: float | None = None


@dataclass(frozen=True, slots=True)
class CallFinished:
    """A call has its result."""

    type: ClassVar[str] = "result"
    result: ToolResult


@dataclass(frozen=True, slots=True)
class CallWaiting:
    """A call has begun to wait, and the run is paused for it."""

    type: ClassVar[str] = "call_waiting"
    pending: PendingCall


CallEvent = CallStarted | Progress | CallFinished
