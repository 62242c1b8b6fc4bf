"""How far a script has come, and checkpoints of that.

A script resumes from the top. If its plan is decided one call at a time, each resume would replay all the calls before
it. So this process keeps a recent dump of the sandbox, and replays only from there. A checkpoint is just a short cut:
everything before it is in the store, and a process that has none comes to the same place by replaying.
"""

from collections import Counter
from copy import copy
from dataclasses import dataclass, field

from toolrail.execution.call import Barrier
from toolrail.scripts.sandbox.process import Trace

_MAX_CHECKPOINTS = 8
_MAX_BYTES = 8 * 2**20

_checkpoints: dict[str, "Position"] = {}
"""By the seed of their script, oldest first."""


@dataclass
class Position(Trace):
    """All that this process knows of a running script and could not read from the store."""

    asked: Counter[str] = field(default_factory=Counter)
    """By a digest of the tool and the arguments, how often the script has asked for each call."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many calls it has asked for, by tool."""
    failed: Counter[str] = field(default_factory=Counter)
    """By tool, the calls that failed for another reason than a denial."""
    reached: set[str] = field(default_factory=set)
    """The keys of the calls that have been answered or rehearsed."""
    recent_reads: list[str] = field(default_factory=list)
    """The keys of its reads since its last write. Nothing that has been done depends on those."""
    barrier: Barrier | None = None
    """It is set once a person has denied or changed a call, on which the script's later writes may have counted."""
    argument_characters: int = 0
    result_characters: int = 0
    has_seen_mask: bool = False

    def copy(self) -> "Position":
        return Position(**{name: copy(value) for name, value in vars(self).items()})


def save_checkpoint(seed: str, position: Position, dump: bytes) -> None:
    if len(dump) <= _MAX_BYTES:
        checkpoint = position.copy()
        checkpoint.dump = dump
        drop_checkpoint(seed)
        _checkpoints[seed] = checkpoint
        for oldest in list(_checkpoints)[:-_MAX_CHECKPOINTS]:
            drop_checkpoint(oldest)


def latest_position(seed: str) -> Position:
    """Give a script's checkpoint, or else its start."""
    return _checkpoints.get(seed, Position()).copy()


def drop_checkpoint(seed: str) -> None:
    _checkpoints.pop(seed, None)
