"""Every exception that toolrail raises or reports.

ToolrailError
├── ToolError          a call failed; the model is told, and the program continues
├── DefinitionError    a tool cannot be described (also a TypeError)
│   └── StrictError    ... in a provider's strict subset (also a ValueError)
├── UsageError         the program asked for something impossible (also a ValueError)
│   ├── ConversationBusyError  its latest run has not ended
│   └── NotFoundError  no such run or pending call (also a LookupError)
├── MissingExtraError  an optional dependency is not installed (also an ImportError)
├── ProviderError      the model's provider failed
├── JournalError       the journal cannot be opened, read or written
└── IncompleteRunError `run.output` of a run that did not complete
"""

from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal


class ToolrailError(Exception):
    """Every exception of toolrail derives from this one."""

    run: Any = None
    """The `Run` so far, if this error interrupted one."""


class ToolErrorType(StrEnum):
    """Why a call failed."""

    VALIDATION = "validation"
    """The arguments were not valid."""
    EXECUTION = "execution"
    """The tool failed."""
    TIMEOUT = "timeout"
    """The tool took too long."""
    PERMISSION = "permission"
    """A policy or a person refused the call."""
    NOT_FOUND = "not_found"
    """There is no such tool, or the tool did not find what was asked for."""
    RATE_LIMIT = "rate_limit"
    """Too many calls were made."""
    UNAVAILABLE = "unavailable"
    """Something that the call needs cannot be reached."""
    CANCELLED = "cancelled"
    """The call was stopped, or held back."""


class ToolError(ToolrailError):
    """Raised by a tool to tell the model something; also the type of `result.error`.

    `recoverable` says that nothing happened and the call may be tried again, after `retry_after` seconds if given.
    `outcome_unknown` says that the call may have taken effect. Only a tool's own code can say that nothing happened:
    an error that it lets through from another toolrail call leaves its outcome unknown.
    """

    reference: str | None = None
    """Set when the cause was an unexpected exception: the log holds its traceback under this reference."""
    advice: str = ""
    """The part of `message`, if any, that only tells a model what to do next."""

    def __init__(
        self,
        message: str,
        *,
        type: ToolErrorType | str = ToolErrorType.EXECUTION,
        recoverable: bool = False,
        retry_after: float | str | timedelta | None = None,
        outcome_unknown: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.type = ToolErrorType(type)
        self.recoverable = recoverable and not outcome_unknown
        self.retry_after = None if retry_after is None else _seconds(retry_after)
        self.outcome_unknown = outcome_unknown

    @property
    def summary(self) -> str:
        """The message as a person is shown it, without the `advice` for a model."""
        return str(self.message).replace(self.advice, "", 1).strip()


class Denied(ToolError):
    """A call was not approved: a person said no, nobody answered in time, or there was nobody to ask."""

    def __init__(self, message: str, *, type: ToolErrorType | str = ToolErrorType.PERMISSION, **facts: Any) -> None:
        super().__init__(message, type=type, **facts)


def _seconds(wait: float | str | timedelta) -> float | None:
    """Also from a header's text. None for what is no length of time: that must not turn a refusal into a crash."""
    try:
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else float(wait)
    except (TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < float("inf") else None


class DefinitionError(ToolrailError, TypeError):
    """A tool cannot be described to a model."""


class StrictError(DefinitionError, ValueError):
    """A tool cannot be said in a provider's strict subset without loss, or a request is past the provider's caps.

    These cannot be strict:

    - `Any`, or a bare `list` or `dict`, except on Gemini. Give it a type.
    - `**kwargs` or `extra="allow"`, except on Gemini. Take a `dict[str, T]`.
    - `NotRequired[str | None]` on OpenAI, where null and absence would look the same. Give it a plain default.
    - A union whose rewritten members overlap, such as `dict[str, int] | list[int]`. Use separate parameters, or tags.
    - A union at the root of a schema. Put it under a parameter.

    These caps are checked before anything is sent:

    - OpenAI allows each tool 5,000 properties, 10 levels, 1,000 enum values and 120,000 characters of names and
      constants. An enum of over 250 values may have 15,000 characters.
    - Anthropic allows each request 20 strict tools, 24 optional parameters and 16 unions. An `Agent` lifts these caps
      for Claude Opus and Sonnet 5.6. Anthropic's unpublished limit on the size of a grammar cannot be checked.
    - Bedrock allows each request 20 strict tools.
    """


class UsageError(ToolrailError, ValueError):
    """The program, not the model, made a mistake."""


class NotFoundError(UsageError, LookupError):
    """There is no such run or pending call."""


class ForeignRunError(UsageError):
    """A stored run needs tools that this process lacks, so it is left to one that has them."""


class ConversationBusyError(UsageError):
    """A conversation takes no new message while its latest run, `run_id`, is under way or paused."""

    def __init__(self, message: str, run_id: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id


class MissingExtraError(ToolrailError, ImportError):
    """An optional dependency is not installed. The message has the command that installs it."""


ProviderErrorKind = Literal[
    "rate_limit", "overloaded", "connection", "quota", "context_length", "refused", "authentication", "request"
]


class ProviderError(ToolrailError):
    """The model's provider failed. The SDK's exception is the cause.

    `status` is the HTTP status, `code` the provider's own name for the cause, and `retry_after` the seconds that it
    asks us to wait, where it gave them.

    `kind` says what went wrong, and what has been tried:

    - `rate_limit`, `overloaded` and `connection` stand for HTTP 429, HTTP 5xx, and no answer or a broken stream. The
      request was retried twice, unless the provider said not to or asked for a wait of over two minutes.
    - `quota` means that the balance is empty. It is not retried, but a `Fallback` asks its next model.
    - `context_length` means that the prompt does not fit, even after compaction.
    - `request` means that the request was refused. A long one was tried once more, compacted.
    - `authentication` means that the key is missing or was refused.
    - `refused` means that the provider stopped for safety. No other model is asked, and the run cannot be resumed.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: ProviderErrorKind = "connection",
        status: int | None = None,
        code: str | None = None,
        retry_after: float | str | timedelta | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.code = code
        self.retry_after = None if retry_after is None else _seconds(retry_after)

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later, or elsewhere."""
        return self.kind in ("rate_limit", "overloaded", "connection")


class JournalError(ToolrailError):
    """The journal cannot be opened, read or written."""


class IncompleteRunError(ToolrailError, RuntimeError):
    """A run that did not complete has no output."""
