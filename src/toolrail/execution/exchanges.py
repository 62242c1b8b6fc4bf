"""Which exchange a call belongs to, under another framework's loop.

An exchange lasts from a user's message until the user has had an answer. The rule for repeats and a run's budget rest
on it. Its obvious name is the user's latest message, but a framework may trim that away, or put a summary in its place,
at any turn. So an exchange is chosen once for each outermost run, and never changes within one. A run that is started
inside another, of any framework, is part of it, if it makes its first call before the tool or node returns.

A run may only continue an earlier one, as after a pause, a failure or a fork. So a call that is recorded leaves marks
which lead from its turn and its prompt to its exchange, and a new run first looks for those. It opens an exchange only
if it finds none. If it cannot tell that the user has had an answer, it stays in its conversation's latest exchange.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from secrets import token_hex
from typing import NamedTuple

from toolrail.errors import JournalError
from toolrail.execution.context import Activity
from toolrail.journal.interface import MarkStore

_MAX_RUNS = 1024
"""No framework says when a run ends, so the oldest make room. One that is still going is found again by its marks."""


class Exchange(NamedTuple):
    name: str
    conversation: str | None = None


@dataclass(eq=False)
class HostedRun:
    """What this process knows of one of a framework's runs. All adapters share it."""

    exchange: Exchange | None = None
    signs: Sequence[str] = ()
    """The names, beside its turns, by which a later run may find the exchange."""
    has_left_marks: bool = False
    unanswered: set[str] = field(default_factory=set)
    """The conversations and requests that its calls have shown to wait for its answer."""
    answers: MarkStore | None = None
    """Where an adapter that will see the run end is to note that the user has had an answer."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Latest(NamedTuple):
    """What is stored about a conversation, as opposed to what its messages show."""

    name: str | None = None
    """It stands for the exchange that is under way. Without it, that is the last one which has recorded a call."""
    was_answered: bool | None = None
    """Whether the user has had an answer in that exchange, if that is known better than the messages can say."""


@dataclass(frozen=True, slots=True)
class Trail:
    """What a call can see of how a run began. Each name must be the same in any process."""

    run: HostedRun
    conversation: str | None = None
    """A digest of the framework's name for it, which may be personal."""
    turn: str | None = None
    leads: Sequence[str] = ()
    """The turns since the user last had an answer, as far as they can be seen. The surest comes first."""
    prompt: str | None = None
    """The latest message that looks like the user's."""
    request: str | None = None
    """The answer before that message, with the message's text. It is the same if the message is sent again."""
    is_prompt_sure: bool = False
    """Whether that message is known to be a new one of the user's, and not a summary or a reminder."""
    latest: Callable[[], Latest] = Latest
    """It may block."""
    otherwise: str | None = None
    """The name for an exchange that has no other, if a random one will not do."""


@dataclass(eq=False)
class _Block:
    """A tool or a node. A task that it starts has a copy of its context for ever, and may serve other users."""

    trail: Callable[[], Trail]
    is_open: bool = True
    runs: set[HostedRun] = field(default_factory=set)
    """The runs that have joined it. They stay in it when it ends."""


_enclosing: ContextVar[tuple[_Block, ...]] = ContextVar("toolrail_enclosing_runs", default=())


@contextmanager
def enclosing(trail: Callable[[], Trail]) -> Iterator[None]:
    """Make all the runs that make a call during this block part of the run that has this trail."""
    before, block = _enclosing.get(), _Block(trail)
    _enclosing.set((*before, block))
    try:
        yield
        block.is_open = False  # Not after an exception, since a tool that has timed out may go on in its thread.
    finally:
        _enclosing.set(before)  # `reset` would raise where an abandoned task is collected in another context.


def _trails_around(run: HostedRun) -> list[Trail]:
    """Give the trails of the runs that this one is inside, from the outermost."""
    trails: list[Trail] = []
    for block in reversed(_enclosing.get()):
        if not (block.is_open or run in block.runs):
            break
        block.runs.add(run)
        trails.insert(0, block.trail())
        run = trails[0].run
    return trails


class Trails:
    """The trails of all the runs that a call is inside, from the outermost to its own."""

    def __init__(self, own: Trail) -> None:
        self._trails = [*_trails_around(own.run), own]
        self._outermost = self._trails[0].run

    @property
    def exchange(self) -> Exchange | None:
        return self._outermost.exchange

    def follow(self, marks: MarkStore, who: str) -> None:
        """Give the outermost run its exchange, unless another call has done so. It blocks."""
        with self._outermost.lock:
            if self._outermost.exchange:
                return
            sought: list[str] = []
            signs: list[str] = []
            follows_an_answer = False
            for trail in reversed(self._one_for_each_run()):
                latest, last = trail.latest(), trail.conversation and _last_in(trail.conversation)
                # A graph that shows no prompt may leave the conversation to the agent in its node.
                is_prompt_sure = trail.is_prompt_sure or (follows_an_answer and not trail.prompt)
                follows_an_answer = is_prompt_sure and (follows_an_answer or bool(trail.request))
                is_new = is_prompt_sure if latest.was_answered is None else latest.was_answered
                names = trail.prompt, _until_answered(trail)
                trail.run.unanswered.update(filter(None, [trail.conversation or trail.request]))
                sought += filter(None, [*names, None if is_new else latest.name or last])
                signs += filter(None, [*names, latest.name, last])
            leads = [lead for trail in self._trails for lead in trail.leads]
            # Two runs that begin at once, as after a double click, find no mark. The widest name is the same for both.
            name = sought[-1] if sought else _first(trail.otherwise for trail in self._trails) or token_hex(16)
            new = Exchange(name, _first(trail.conversation for trail in self._trails))
            self._outermost.signs = signs
            exchange = self._outermost.exchange = _first_exchange(marks, [*leads, *sought], who) or new
            self._outermost.unanswered.update(filter(None, [exchange.conversation]))  # A resumption may not name it.

    def leave(self, marks: MarkStore, who: str) -> None:
        """Store the marks that lead to the exchange. It blocks."""
        entry = {who: list(self.exchange or ())}
        turns = dict.fromkeys(trail.turn for trail in self._trails if trail.turn)
        for trail in self._trails:
            trail.run.has_left_marks = True
        for mark in map(_mark, [*turns, *self._outermost.signs]):
            if not entry.items() <= (marks.get(mark) or {}).items():
                marks.update(mark, lambda exchanges: (exchanges or {}) | entry)

    def _one_for_each_run(self) -> list[Trail]:
        """A subgraph is of its parent's run. Its messages speak for that run only if the parent shows no prompt."""
        by_run: dict[HostedRun, Trail] = {}
        for trail in self._trails:
            if trail.run not in by_run or (trail.prompt and not by_run[trail.run].prompt):
                by_run[trail.run] = trail
        return list(by_run.values())


def note_answer(run: HostedRun, conversation: str | None) -> None:
    """Note that a run has answered the user, unless its conversation has never recorded a call. It blocks."""
    around = _trails_around(run)
    if not run.answers or any(trail.run is run for trail in around):
        return
    with suppress(JournalError):  # The next message then stays in this exchange.
        # An inner run may borrow the conversation of an outer one, which has yet to answer.
        for name in {conversation, *run.unanswered} - {trail.conversation for trail in around if trail.run.answers}:
            if name and (run.has_left_marks or run.answers.get(_mark(_last_in(name)))):
                run.answers.update(f"answer-in-{name}", lambda _: token_hex(8))


def _until_answered(trail: Trail) -> str | None:
    """Give a name that is the same if a message is sent again. It changes with `note_answer`. It blocks."""
    name = trail.conversation or trail.request
    if not (trail.run.answers and name):
        return trail.request
    return f"{name}-after-{trail.run.answers.get(f'answer-in-{name}')}"


def _last_in(conversation: str) -> str:
    return f"last-in-{conversation}"


def _first_exchange(marks: MarkStore, leads: Sequence[str], who: str) -> Exchange | None:
    found = marks.find_all(map(_mark, leads)) if leads else set()
    first = _first(mark for mark in map(_mark, leads) if mark in found)
    exchanges = first and marks.get(first)
    # Ids may repeat between callers. Somebody else's exchange is found too, so that its approval is seen not to fit.
    return Exchange(*(exchanges.get(who) or exchanges[min(exchanges)])) if exchanges else None


def _first(names: Iterable[str | None]) -> str | None:
    return next(filter(None, names), None)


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
