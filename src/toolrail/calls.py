"""A call, its result, and a call that waits for a person."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail.errors import ToolError
from toolrail.media import File
from toolrail.messages import NO_USAGE, ToolMessage, Usage
from toolrail.spec import JsonObject


@dataclass(slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is a JSON string or a mapping, as it came."""

    id: str
    name: str
    arguments: str | Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that waits for a person: for approval, or to settle whether it took effect."""

    key: str
    name: str
    arguments: Mapping[str, Any]
    caller: str | None = None
    waits_for: Literal["approval", "outcome"] = "approval"

    @property
    def needs_approval(self) -> bool:
        return self.waits_for == "approval"

    @property
    def outcome_unknown(self) -> bool:
        return self.waits_for == "outcome"


@dataclass(frozen=True, slots=True)
class Happened:
    """A call in doubt did take effect; `output` stands for what it would have returned."""

    output: Any = None


@dataclass(frozen=True, slots=True)
class NotHappened:
    """A call in doubt took no effect, and may run."""


Outcome = Happened | NotHappened


@dataclass(slots=True)
class ToolResult:
    """The one result of a call. `output` is the Python value, and `content` is what the model sees."""

    tool_call_id: str
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Validated; empty if the call did not get that far."""
    output: Any = None
    content: str = ""
    error: ToolError | None = None
    repairs: Sequence[str] = ()
    media: Sequence[File] = ()
    seconds: float = 0.0
    pending: Sequence[PendingCall] = ()
    """What a person must decide before this call can finish."""
    usage: Usage = NO_USAGE
    """What the call spent, if the tool is an agent."""
    hides_output: bool = field(default=False, repr=False, compare=False)
    """Middleware changed `content` and left `output` as it was, so only `content` may be stored or served."""
    encoder: Callable[[ToolMessage], JsonObject] | None = field(default=None, repr=False, compare=False)

    def to_message(self) -> JsonObject:
        """This result alone, in the format of the response that asked for it, else for Chat Completions."""
        if self.encoder:
            return self.encoder(self.history_entry())
        return {"role": "tool", "tool_call_id": self.tool_call_id, "content": self.content}

    def history_entry(self) -> ToolMessage:
        """This result as a run's history holds it."""
        message: ToolMessage = {"role": "tool", "tool_call_id": self.tool_call_id, "content": self.content}
        if self.error:
            message["is_error"] = True
        if self.media:
            message["media"] = [
                {"media_type": file.media_type, "data": b64encode(file.data).decode(), "name": file.name}
                for file in self.media
            ]
        return message
