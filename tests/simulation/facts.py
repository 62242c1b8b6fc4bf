"""What really happened in a simulation: at the bank, among the people, in the model and to the machines.

Like the observer and its checks, this imports nothing of toolrail.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from math import inf

TIMEOUT = 2.0
BUDGET = 150
BUDGETED = ("pay", "refund", "transfer")
SECRET = "card-4242"
NEVER = 999_999
"""The order of every call that is garbled or cut off."""
CALLER = "ann"
MIDNIGHT = 1_800_057_600
LEEWAY = 0.2
"""More than a few operations of the journal take, unless there is a fault."""
MAIL_IS_BUSY = "The mail server is busy."


class Simulated(ConnectionError):
    """A failure of the world. Any other exception in the log is a bug."""


@dataclass(eq=False)
class Attempt:
    """One time that a write's function was entered. Once it has a receipt, it is an effect."""

    name: str
    order: int
    cents: int
    key: str
    process: str
    started: float
    promised: str
    """The receipt that it has if it takes effect."""
    receipt: str | None = None
    landed: float = inf
    succeeded: float = inf
    ended: float = inf
    undone: float = inf

    @property
    def root(self):
        """The run or the keyed call that it is part of."""
        return root_of(self.key)

    def is_identical(self, other):
        return (self.name, self.order, self.cents) == (other.name, other.order, other.cents)

    def is_under(self, key):
        """Tell whether the call with this key made it, itself or through a script or an inner agent."""
        return self.key == key or self.key.startswith(f"{key}:")


@dataclass(frozen=True)
class Step:
    """One call of a turn or a script."""

    name: str
    arguments: dict
    is_caught: bool = False
    """Whether its script goes on after an error."""

    @property
    def subject(self):
        return subject_of(self.arguments)


@dataclass(frozen=True)
class Batch:
    """The calls of a turn or of a script, as the model wrote them."""

    steps: list[Step]
    is_script: bool = False
    is_atomic: bool = False


@dataclass(frozen=True)
class View:
    """What the model was shown when it wrote one reply."""

    messages: list
    at: float


class Facts:
    def __init__(self, now, *, people_needed):
        self.now, self.people_needed = now, people_needed
        self.trace, self.violations, self.seen = [], [], Counter()
        self.is_watching = True

        self.attempts = defaultdict(list)  # By key.
        self.effects = {}  # By receipt. Undos are not among them.
        self.slow_reads = set()  # Their orders.

        self.faults = []  # When each began and ended.
        self.crashed = set()

        self.approvals = defaultdict(list)  # By key: who approved which arguments.
        self.granted = set()  # The keys of which a person was told that they are approved.
        self.objections = set()  # The keys to which somebody said no, in time or not.
        self.denials = set()  # Those for which the no was applied.
        self.deciders = set()  # Each key with each person who tried to decide it.
        self.requests = set()  # Each key with each deadline that people were shown for it.
        self.expiries = {}
        self.flagged = defaultdict(bool)  # By key: whether people were told of an identical write.
        self.answers = defaultdict(list)
        self.guesses = set()
        self.stopped = set()  # The runs and keyed calls that somebody cancelled or interrupted.
        self.superseded = set()  # The runs after which the user wrote again. That cancels one that has failed.
        self.reported_undone = {}  # By key: when `undo` first said so.

        self.batches = []
        self.views = {}  # By the text of the reply.
        self.sent = {}  # By run: when its message was sent.
        self.runs = {}  # Those that have ended, by id.
        self.replies = []  # To keyed calls.

    def clock(self):
        return MIDNIGHT + self.now()

    def note(self, what, *details):
        if self.is_watching:
            self.seen[what] += 1
            self.trace.append((self.now(), what, *details))

    def story(self):
        """Tell all that happened, one line each."""
        return "\n".join(f"{at:8.3f} {' '.join(map(str, details))}" for at, *details in self.trace)

    def require(self, condition, promise, *details):
        if not condition and self.is_watching:
            self.note("VIOLATION", promise, *details)
            self.violations.append(f"{promise}: {details}")

    def all_attempts(self):
        return [attempt for attempts in self.attempts.values() for attempt in attempts]

    def effects_under(self, key):
        return [effect for effect in self.effects.values() if effect.is_under(key)]

    def effects_of(self, order):
        return [effect for effect in self.effects.values() if effect.order == order]

    def receipt_of(self, key):
        return next((attempt.receipt for attempt in self.attempts[key] if attempt.receipt), None)

    def was_calm(self, since):
        return not any(end >= since for _, end in self.faults)

    def may_yet_land(self, key):
        """Tell whether a careful person, who sees the bank and the machines, must still reckon with this call."""
        is_running = any(each.ended == inf and each.process not in self.crashed for each in self.attempts[key])
        return is_running or not self.was_calm(self.now() - LEEWAY)

    def conversation_to(self, root):
        """List the runs of a conversation up to this one. A keyed call is alone."""
        if root not in self.runs:
            return [root]
        return [run_id for message in self.runs[root].messages if (run_id := run_begun_by(message))]

    def since_last_answer(self, root):
        """List the runs up to this one since the user last had an answer."""
        span = []
        for run_id in self.conversation_to(root):
            span.append(run_id)
            if run_id != root and self.runs[run_id].status == "completed":
                span = []
        return span


def root_of(key):
    return key.partition(":")[0]


def subject_of(arguments):
    """Give what tells one wish from another: an order, a script or a request to the clerk."""
    return arguments.get("order") or arguments.get("code") or arguments.get("request")


def prompt_for(words, run_id):
    return f"{words} [{run_id}]"


def run_begun_by(message):
    found = message["role"] == "user" and re.search(r"\[(run\d+)]", message["content"])
    return found[1] if found else None


def receipts_in(text):
    return re.findall(r"receipt-\d+", text)
