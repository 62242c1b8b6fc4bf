"""A call, its result, a call that waits, and the answers to one."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from toolrail.errors import ToolError
from toolrail.media import File
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, RequestCharge, ToolMessage, Usage, hiding_marks
from toolrail.utils.checks import require_positive
from toolrail.utils.origins import add_origin


@dataclass(slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is a JSON string or a mapping, as it came.

    A slip in the arguments is repaired if it can mean only one thing. These are repaired:

    - `"7"` or `7.0` for an integer, and `"true"` for a boolean.
    - A date for a `datetime`, and midnight for a `date`.
    - An enum's value in another letter case, if only one value matches.
    - `null` for `limit: int = 10`, which gets its default. Empty or `null` arguments become `{}`.
    - A Markdown fence, a trailing comma, Python literals, or a raw line break in a string.
    - An object or a list sent as a JSON string, JSON that is encoded twice, or the same object twice in a row.

    These are refused:

    - JSON that is cut off, and every call of a response that was cut off.
    - An unknown key at any depth, unless that object allows extra keys.
    - Two keys that mean the same, an item twice for a `set`, or two different objects in a row.
    - `true` for a number, `"2024"` for a date, `NaN`, or a number too large for a float.
    - A string for `Json[T]` whose content does not fit `T` as it is.
    - Arguments over 4 MiB, broken JSON over 1 MiB, or nesting deeper than 64 levels.

    The error names up to five problems. It repeats the arguments that were sound, because a model otherwise tends to
    drop the optional ones on its next try.

    A `Decimal` parameter gets every digit that the model wrote, unless an SDK has already read the number as a float,
    which keeps 15 for certain. That is so for Gemini, for Bedrock without streaming, and for a whole response from
    your own Anthropic or Ollama client, or a chunk from the latter. A number that is sent as a string is never rounded.

    If a turn has one call twice, with the same id and arguments, it runs once and both get the result.
    """

    id: str
    name: str
    arguments: str | Mapping[str, Any] | None = None


WaitsFor = Literal["approval", "outcome", "result", "switch"]


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that waits: for approval, for a person to say whether it took effect, or for a result from outside.

    A paused run also lists an approved call whose tool is switched off, as waiting for the `"switch"`.
    """

    key: str
    """Names this request. If the call has to ask again, the new request has a new key.

    In a `reconcile` function it is the same as `call_key`.
    """
    name: str
    """The tool's name."""
    arguments: Mapping[str, Any] = field(hash=False)
    """They go by the names in the tool's schema, as `editable` does."""
    caller: str | None = None
    waits_for: WaitsFor = "approval"
    call_key: str = ""
    """The `ToolContext.key` that the tool sees, which never changes."""
    run_id: str | None = None
    summary: str = ""
    """What the tool's `describe` says of the call."""
    note: str = ""
    """What else the person should know: that the call is a repeat, or why they are asked again."""
    editable: Sequence[str] = ()
    """The parameters that an approver may change."""
    people: int = 1
    """How many must approve."""
    approved_by: Sequence[str] = ()
    """Who has approved so far."""
    expires_at: float | None = None
    """In seconds since the epoch."""
    tenant: str | None = None
    allows_standing: bool = False
    """Whether it may be approved with `standing=True`."""

    @property
    def needs_approval(self) -> bool:
        return self.waits_for == "approval"

    @property
    def has_started(self) -> bool:
        return self.waits_for in ("outcome", "result")

    @property
    def outcome_unknown(self) -> bool:
        return self.waits_for == "outcome"


@dataclass(frozen=True, slots=True)
class Decision:
    """What came of an answer to a pending call, and the decision that stands now."""

    applied: bool
    """False if the answer changed nothing: it came again, too late, or for a request that has been replaced."""
    key: str
    """The key of the call's latest request."""
    status: Literal["waiting", "approved", "denied", "settled", "answered", "expired", "ended"]
    """`waiting` if the call still needs an answer; `ended` if it ended with nobody's decision."""
    by: str | None = None
    """Who made the decision that stands."""
    at: float | None = None
    """When it was made, in seconds since the epoch."""
    reason: str = ""
    repeated: bool = False
    """True if the answer changed nothing because the same one stood already, as it does after a retry."""

    @property
    def in_conflict(self) -> bool:
        """Whether something other than this answer stands: another decision, a newer request, or the call's end."""
        return not (self.applied or self.repeated)

    def __bool__(self) -> bool:
        return self.applied


@dataclass(frozen=True, slots=True)
class Happened:
    """A call of unknown outcome did take effect. `output` stands for what it would have returned."""

    output: Any = None


@dataclass(frozen=True, slots=True)
class NotHappened:
    """A call of unknown outcome took no effect. It runs again, unless `run` is False.

    `run=True` is refused once the call's run has moved past it, since nothing would run it.

    A call that has not ended has an unknown outcome once its timeout has passed, or its process is known to be dead.
    That is known only on the same machine, in the same process namespace, since the same boot.
    """

    run: bool = True


Settlement = Happened | NotHappened


@dataclass(frozen=True, slots=True)
class Later:
    """Returned by a tool whose result comes from outside. The call waits, at most `expires` seconds, for `answer`.

    The answer counts once. One that arrives before the tool has returned is kept. For a read, or with no journal, that
    needs `Later` in the return annotation.

    If the job failed without effect, answer with a `ToolError`, which frees the call's budget. If time runs out, the
    model is told that the outcome is unknown. A write then stays in `pending()`, and keeps its budget, until its result
    comes after all or somebody settles it.
    """

    expires: float | None = None

    def __post_init__(self) -> None:
        require_positive("expires", self.expires)


class ResultDetails(NamedTuple):
    """What toolrail itself needs to know of a result. Not public."""

    whole: str | None = None
    """The tool's own text, where `content` has been capped or has notes."""
    whole_id: str | None = None
    """Where the journal has that text, for a result that was loaded without it."""
    notes: Sequence[str] = ()
    """Sentences for the model that are yet to be added to `content`."""
    in_doubt: Sequence[str] = ()
    """The keys of the writes of unknown outcome behind this result."""
    hides_output: bool = False
    """Middleware took something out of `content` alone, so `output` must not be stored or served."""
    filtered_by: Sequence[str] = ()
    """A fingerprint of each middleware that it has passed."""
    redacted: Sequence[Sequence[str | int]] = ()
    """The paths of the parts of a stored output that are not what the tool returned. An undo never gets those."""
    is_edited: bool = False
    """Whether a person changed the arguments that the call ran with."""
    was_overruled: bool = False
    """Whether one of the calls that it made, as a script or an agent, was denied or changed."""
    is_json: bool = False
    """Whether the text of a result that was loaded is JSON. Its output may be text all the same, as a Decimal is."""
    types: JsonObject | None = None
    """Where its JSON has Decimals, dates and times. It is worked out only for a script's calls."""
    charges: Sequence[RequestCharge] = ()
    """The requests behind `usage`."""
    exposed_by: str = ""
    """What has brought outsiders' text into the conversation, if this result may hold some."""
    whole_length: int = 0
    """How many characters the text under `whole_id` has."""
    spellings: Sequence[Sequence[str]] = ()
    """Each of the tool's untrusted fields, paired with each key that it may have in this result's JSON."""


NO_DETAILS = ResultDetails()


@dataclass(slots=True)
class ToolResult:
    """The one result of a call. `output` is the Python value, and `content` is what the model sees."""

    tool_call_id: str
    """The `id` of the call that this answers."""
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Validated; empty if the call did not get that far."""
    output: Any = None
    content: str = ""
    error: ToolError | None = None
    """Why the call failed, or None if it did not."""
    repairs: Sequence[str] = ()
    """What was mended in the arguments before the call ran."""
    media: Sequence[File] = ()
    """The images and files that the tool returned."""
    seconds: float = 0.0
    """How long the call took."""
    pending: Sequence[PendingCall] = ()
    """What must be answered before this call can finish."""
    usage: Usage = NO_USAGE
    """What the call spent, if the tool is an agent."""
    details: ResultDetails = field(default=NO_DETAILS, repr=False, compare=False)
    encoder: Callable[[ToolMessage], JsonObject] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.error:  # A tool that raises it again cannot say that nothing happened.
            add_origin(self.error)

    def to_message(self) -> JsonObject:
        """This result alone, in the format of the response that asked for it, else for Chat Completions."""
        if self.encoder:
            return self.encoder(self.history_entry())
        message = {"role": "tool", "tool_call_id": self.tool_call_id, "content": self.content}
        return hiding_marks(message, self.history_entry()) if self.details.exposed_by else message

    def history_entry(self) -> ToolMessage:
        """This result as a run's history holds it."""
        message: ToolMessage = {"role": "tool", "tool_call_id": self.tool_call_id, "content": self.content}
        if self.error:
            message["is_error"] = True
        if self.details.in_doubt:
            message["in_doubt"] = list(self.details.in_doubt)
        if self.details.exposed_by:
            message["exposed_by"] = self.details.exposed_by
        if self.details.spellings and isinstance(self.output, str):
            message["untrusted"] = True
        if self.media:
            message["media"] = [
                {"media_type": file.media_type, "data": b64encode(file.data).decode(), "name": file.name}
                for file in self.media
            ]
        return message
