"""What a model sends, in no provider's format: one turn, and the events of its stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from toolrail.calls import ToolCall
from toolrail.transcript import NO_USAGE, Native, Source, Usage

Stop = Literal["end", "cut_off", "refusal", "malformed", "pause"]
"""Why a model stopped.

`end`: it finished its turn, with or without calls. `cut_off`: a token limit, or a stream that ended early.
`refusal`: it declined, or a filter stopped it. `malformed`: the provider rejected the call that it tried to make.
`pause`: the provider wants the turn sent back as it is. No call of a `cut_off`, `refusal` or `malformed` turn runs.
"""


@dataclass(slots=True)
class Reply:
    """One turn of a model. `calls` are as they came: an id may be empty or repeated, and arguments may be broken."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    stop: Stop = "end"
    usage: Usage = NO_USAGE
    native: Native | None = None
    reason: str | None = field(default=None, compare=False)
    """Why it stopped, in the provider's own word."""
    source: Source | None = field(default=None, compare=False)
    id: str | None = field(default=None, compare=False)
    """The provider's id of the response."""
    filled_window: bool = field(default=False, compare=False)
    """It was cut off by the context window, rather than by the cap on output."""


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """A piece of the model's reasoning, or of the provider's summary of it."""

    type: ClassVar[str] = "reasoning"
    text: str


@dataclass(frozen=True, slots=True)
class ProviderToolUsed:
    """The provider runs a tool of its own, such as web search. There is nothing to answer."""

    type: ClassVar[str] = "provider_tool"
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class TextRetracted:
    """The end of the text so far is withdrawn: the turn failed part way, and its next try reads differently."""

    type: ClassVar[str] = "text_retracted"
    text: str


@dataclass(frozen=True, slots=True)
class ModelDelayed:
    """The model's turn is held up: it has been silent, it is asked again, or the next model is asked in its place."""

    type: ClassVar[str] = "model_delayed"
    reason: Literal["slow", "retry", "fallback"]
    message: str
    """A sentence for whoever is waiting. It holds none of the provider's own words."""


ModelEvent = ReasoningDelta | ProviderToolUsed | TextRetracted | ModelDelayed
