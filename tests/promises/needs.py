"""What a promise needs of an entry and a store, and what becomes of it where that is missing."""

from dataclasses import dataclass
from enum import Enum, auto


class Need(Enum):
    JOURNAL = auto()  # Something that outlasts the process.
    PAUSE = auto()  # A call can wait for a person.
    TURN = auto()  # Several calls are sent together.
    RUN = auto()  # Several turns belong to one request of the user.
    SCOPE = auto()  # A call is known to follow earlier ones: those of its conversation, or over MCP of its caller.
    RECORD = auto()  # A write has a record, which can be listed and settled.
    RECEIPT = auto()  # A transaction leaves a receipt in the application's database.
    CONVERSATION = auto()  # A message continues an earlier run.
    AUDIT = auto()  # The audit can name who answered.
    NAMES = auto()  # A policy can tell one approver from another.
    DENIALS = auto()  # toolrail is told of a denial.
    SECOND_REQUEST = auto()  # A later turn's repeat of an approved write is put to the person.
    EXPIRY = auto()  # A request has a time, from which it can expire.
    EDITS = auto()  # An approver can change the arguments.
    STANDING = auto()  # An approver can approve later calls too.
    REQUEST = auto()  # The approver sees toolrail's request, with its note and its masks.
    ANONYMITY = auto()  # A call can come without a caller.
    OWN_CODE = auto()  # The tool is a Python function of this program.
    OWN_TOOLS = auto()  # `allowed_tools` names the tools that make the writes.
    NO_TRANSCRIPT = auto()  # What the model wrote is not kept for its own sake.


@dataclass(frozen=True)
class Holds:
    """The scenario passes."""


@dataclass(frozen=True)
class Refused:
    """Nothing is paid, and a `UsageError` or the call's result says why, in words that match `naming`."""

    why: str
    naming: str


@dataclass(frozen=True)
class NoSense:
    """The scenario cannot be put to this entry."""

    why: str
