"""One turn of a model, in no provider's format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from toolrail.calls import ToolCall
from toolrail.messages import NO_USAGE, Native, Usage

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
