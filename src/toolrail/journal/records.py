"""What the journal holds of a call and of a run.

waiting ──approve──> ready ──claim──> running ──> done
   └──deny──> denied   ^                 ├──> unknown ──settle, or a late finish──> done
                       └─nothing happened┴───────┘
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail.calls import PendingCall
from toolrail.journal.owner import is_dead
from toolrail.spec import JsonObject

State = Literal["waiting", "denied", "ready", "running", "unknown", "done"]
AS_TOOL = ":agent"
"""After a call's key, it makes the id of the run that an agent does for that call."""
UNSTARTED: tuple[State, ...] = ("waiting", "ready")
UNSETTLED: tuple[State, ...] = ("waiting", "running", "unknown")


@dataclass(frozen=True, slots=True)
class CallRecord:
    key: str
    name: str
    state: State
    run_id: str | None = None
    caller: str | None = None
    batch: str | None = None
    """Outside a run, the key of the batch that it is part of."""
    sent: JsonObject = field(default_factory=dict)
    """The arguments as they came, after repairs."""
    made: Sequence[Any] = ()
    """The defaults that factories made, such as ids, each with its place."""
    arguments: JsonObject = field(default_factory=dict)
    """What is approved and run: `sent` with `made`, and with what middleware changed."""
    defaults: JsonObject = field(default_factory=dict)
    """To show to a person."""
    definition: str = ""
    """A digest of the tool's definition, to which an approval is bound."""
    approved: bool = False
    decided_by: str | None = None
    reason: str = ""
    round: int = 1
    """Goes up when a person's answer has been used and another may be needed."""
    owner: str = ""
    deadline: float | None = None
    doubted: bool = False
    """Its caller was told that the outcome is unknown."""
    result: JsonObject | None = None
    """Of the latest try. In the state `ready`, that try failed and took no effect."""
    revision: int = 0
    """0 until stored. Every change is conditional on it."""
    created: float = field(default_factory=time.time)
    updated: float = 0.0

    @property
    def ticket(self) -> str:
        """The key under which a person is asked. Each round has its own, so that an answer is used only once."""
        return self.key if self.round == 1 else f"{self.key}~{self.round}"

    @property
    def in_doubt(self) -> bool:
        if self.state == "running":
            return (self.deadline is not None and time.time() > self.deadline) or is_dead(self.owner)
        return self.state == "unknown"

    @property
    def pending(self) -> PendingCall:
        waits_for: Literal["approval", "outcome"] = "approval" if self.state == "waiting" else "outcome"
        return PendingCall(self.ticket, self.name, self.defaults | self.arguments, self.caller, waits_for)


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A run's line in a list. Its steps hold the rest."""

    id: str
    status: str
    caller: str | None
    root: str | None
    """For an agent's run as a tool, the outermost run; its own id, if it was called from outside any run."""
    title: str
    created: float
    updated: float
