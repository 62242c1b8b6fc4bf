"""Which exchange a call belongs to, under another framework's loop.

An exchange lasts from a user's message until the user has had an answer. The rule for repeats and a run's budget rest
on it. Its obvious name is the user's latest message, but a framework may trim that away, or put a summary in its place,
at any turn. So an exchange is chosen once for each of the framework's runs, and never changes within one.

A run may only continue an earlier one, as after a pause, a crash or a fork. So a call that is recorded leaves marks
which lead from its turn and its prompt to its exchange, and a new run first looks for those. It opens an exchange only
if it finds none. If it cannot tell that the user has spoken, it stays in the latest exchange of its conversation.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from secrets import token_hex
from typing import NamedTuple

from toolrail.execution.context import Activity
from toolrail.journal.interface import MarkStore

_MAX_RUNS = 1024
"""No framework says when a run ends, so the oldest make room. One that is still going is found again by its marks."""


@dataclass(eq=False)
class HostedRun:
    """What this process knows of one of a framework's runs. All adapters and inner agents share it."""

    exchange: str | None = None
    leads: Sequence[str] = ()
    """The turns of an outer agent, which an inner agent's call cannot see."""
    signs: Sequence[str] = ()
    """The names, beside its turns, by which a later run may find the exchange."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Latest(NamedTuple):
    """A name for "the latest exchange of this conversation"."""

    name: str | None = None
    is_first_run: bool = False
    """Whether the conversation is known to have no earlier run, so that a mark of this name is a namesake's."""


@dataclass(frozen=True, slots=True)
class Trail:
    """What a call can see of how its run began. Each name must be the same in any process."""

    run: HostedRun
    turn: str | None = None
    leads: Sequence[str] = ()
    """The turns since the user last spoke, as far as they can be seen. The surest comes first."""
    prompt: str | None = None
    """The latest message that looks like the user's."""
    is_prompt_sure: bool = False
    """Whether that message is known to be the user's, and not a summary or a reminder."""
    latest: Callable[[], Latest] = Latest
    """It may block."""
    otherwise: str | None = None
    """The name for an exchange that has no prompt, if a random one will not do."""

    def follow(self, marks: MarkStore, who: str) -> None:
        """Give the run its exchange, unless another call has done so. It blocks."""
        with self.run.lock:
            if self.run.exchange:
                return
            latest = self.latest()
            has_spoken = self.is_prompt_sure or latest.is_first_run
            leads = [*self.leads, *self.run.leads, self.prompt, None if has_spoken else latest.name]
            found = _first_exchange(marks, list(filter(None, leads)), who)
            self.run.signs = list(filter(None, [self.prompt, latest.name]))
            self.run.exchange = found or self.prompt or self.otherwise or token_hex(16)

    def leave(self, marks: MarkStore, who: str) -> None:
        """Store the marks that lead to the run's exchange. It blocks."""
        entry = {who: self.run.exchange}
        for mark in map(_mark, filter(None, [self.turn, *self.run.signs])):
            if not entry.items() <= (marks.get(mark) or {}).items():
                marks.update(mark, lambda exchanges: (exchanges or {}) | entry)


def _first_exchange(marks: MarkStore, leads: Sequence[str], who: str) -> str | None:
    found = marks.find_all(map(_mark, leads)) if leads else set()
    first = next((mark for mark in map(_mark, leads) if mark in found), None)
    exchanges = first and marks.get(first)
    # Ids may repeat between callers. Somebody else's exchange is found too, so that its approval is seen not to fit.
    return str(exchanges.get(who) or min(exchanges.values())) if exchanges else None


def _mark(name: str) -> str:
    return f"exchange-of-{name}"


def hosted_run(*key: Hashable) -> HostedRun:
    """Give the run that a framework knows by this key."""
    with _lock:
        return _runs(key)


def activity_of(exchange: str) -> Activity:
    with _lock:
        return _activities(exchange)


_lock = threading.Lock()
"""Without it, two threads that miss a cache at once would each get an object of their own."""
_runs: Callable[[Hashable], HostedRun] = lru_cache(_MAX_RUNS)(lambda _: HostedRun())
_activities: Callable[[str], Activity] = lru_cache(_MAX_RUNS)(lambda _: Activity())
