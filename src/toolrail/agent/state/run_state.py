"""What a run's steps add up to. A live run and a loaded one are built by the same `apply`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail.agent.context_window.window import NO_CUT, Cut
from toolrail.agent.run import Run, Status
from toolrail.agent.state.steps import (
    STOP,
    Compaction,
    Halt,
    Limits,
    Nudge,
    Results,
    Start,
    Step,
    Superseded,
    Turn,
    dump_waiting,
)
from toolrail.calls import PendingCall, ResultDetails, ToolResult
from toolrail.journal.keys import CallKey
from toolrail.journal.serialization import load_pending
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, Message, RequestCharge, ToolMessage

NOT_RUN = "Not run: it was waiting for a person. Run: "
NO_RESULT = "No result was recorded. It may have taken effect. Run: "
"""These stand in for a missing result. The run's id follows, so that no two runs have the same stand-in."""


def is_stand_in(message: ToolMessage, run_id: str) -> bool:
    """Tell whether a message is the one that this run gives in place of a result that it does not have yet."""
    return message["content"] in (NOT_RUN + run_id, NO_RESULT + run_id)


@dataclass(slots=True)
class Past:
    """What the earlier runs of a conversation leave to the next. `RunState` explains the fields."""

    messages: list[Message] = field(default_factory=list)
    capped: dict[int, ResultDetails] = field(default_factory=dict)
    cut: Cut = NO_CUT
    last_count: tuple[int, int] = (0, 0)
    given: int = 0

    @classmethod
    def of(cls, states: Iterable["RunState"]) -> "Past":
        """Join runs of which all but the first hold only their own messages."""
        past = cls()
        for state in states:
            if state.start.is_erased:  # The conversation starts afresh.
                continue
            before, (tokens, length) = len(past.messages), state.last_count
            past.given = past.given if before else state.given
            past.messages += state.marked_messages()
            past.capped.update((before + position, details) for position, details in state.capped.items())
            past.cut = past.cut if state.cut is NO_CUT else state.cut
            past.last_count = (tokens, before + length) if tokens else past.last_count
        return past


NO_PAST = Past()


class RunState:
    def __init__(self, run_id: str, start: Start, past: Past = NO_PAST) -> None:
        self.id = run_id
        self.start = start
        self.past = past
        self.steps: list[Step] = [start]
        self.refold()

    def refold(self) -> None:
        """Add the steps up anew. An interrupt may have left the last one half applied."""
        self.messages: list[Message] = [*self.past.messages, *self.start.messages]
        self.task = len(self.messages) - 1
        """The position of this run's prompt."""
        self.given = self.past.given if self.past.messages else self.task
        """How many of the first messages came as a `history=`, and not from a stored run."""
        self.capped = dict(self.past.capped)
        """By position, where the whole text of each capped result is."""
        self.capped_characters = 0
        """The length of this run's own such texts. Those in the journal count, or each resume would hold more."""
        self.cut = self.past.cut
        self.last_count = self.past.last_count
        """The tokens of the latest request, as the provider counted them, and how many messages there then were."""
        self.charges: list[RequestCharge] = []
        self.limits = Limits()
        self.is_superseded = self.has_called = False
        self.stop_reason: str | None = None
        self.text_before_pause = ""
        """The start of an answer that the provider has paused."""
        self.results: list[ToolResult] = []
        self.usage = NO_USAGE
        self.status: Status = "running"
        self.output = self.text = ""
        self.turns = 0
        self.open_turn: Turn | None = None
        """The latest turn, while any of its calls lacks a result."""
        self.finished: dict[int, ToolResult] = {}
        """The open turn's results so far."""
        self.repeats = 0
        """How many turns running have had the same calls and results."""
        self._last: object = None
        self._last_pause: dict[str, JsonObject] = {}
        self._pending: Sequence[PendingCall] | None = None
        self.used_ids = {
            call["id"] for m in self.messages if m["role"] == "assistant" for call in m.get("tool_calls", ())
        }
        for step in self.steps[1:]:
            self._fold(step)

    @property
    def scope(self) -> str:
        return self.start.scope or self.id

    @property
    def exchange(self) -> str:
        return self.start.exchange or self.id

    @property
    def is_stopped(self) -> bool:
        return (self.status, self.output) == (STOP.status, STOP.output)

    @property
    def why_stopped(self) -> str | None:
        if not self.is_stopped:
            return None
        if self.start.conversation:
            return "it was stopped when its page hung up, and goes on if its message is sent again"
        return "it was stopped when a retry of its message took its work over"

    @property
    def is_awaited(self) -> bool:
        """Whether a call of `run` or a request began it, and it has come to no halt at which that could return."""
        return self.start.process is not None and not any(isinstance(step, Halt) for step in self.steps)

    @property
    def pending(self) -> Sequence[PendingCall]:
        """What a paused run waits for. Whoever has just paused it sets this, with the declared types."""
        if self._pending is None:
            self._pending = list(map(load_pending, self._last_pause.values())) if self.status == "paused" else ()
        return self._pending

    @pending.setter
    def pending(self, calls: Sequence[PendingCall]) -> None:
        self._pending = calls

    @property
    def turn_key(self) -> CallKey:
        """The key whose children are the latest turn's calls."""
        return CallKey(self.id).child(self.turns)

    def apply(self, step: Step) -> None:
        self.steps.append(step)
        self._fold(step)

    def key_of(self, position: int) -> CallKey:
        """Name a call of the latest turn. Providers' ids will not do, since they may be missing or repeated."""
        return self.turn_key.child(position)

    def pause(self, pending: Sequence[PendingCall]) -> Halt:
        """Build the step for a pause, as a change to the last one where that is possible."""
        before = self._last_pause
        kept = {call.key for call in pending if call.key in before and _asks_the_same(call, before[call.key])}
        added = [call for call in pending if call.key not in kept]
        keeps_order = [call.key for call in pending[len(added) :]] == [key for key in before if key in kept]
        if kept and keeps_order:
            answered = [key for key in before if key not in kept]
            return Halt("paused", pending=list(map(dump_waiting, added)), answered=answered)
        return Halt("paused", pending=list(map(dump_waiting, pending)))

    def newly_waiting(self, pending: Sequence[PendingCall]) -> list[PendingCall]:
        """Pick the calls that were not waiting for the same thing at the last pause."""
        before = self._last_pause
        return [call for call in pending if call.key not in before or before[call.key]["waits_for"] != call.waits_for]

    def repeats_after(self, results: Sequence[ToolResult]) -> int:
        return self.repeats + 1 if _fingerprint(results) == self._last else 1

    def marked_messages(self) -> list[Any]:
        """Give the messages. Unless the run has completed they name it, so that none is taken for an answer."""
        if self.status == "completed":
            return self.messages
        mark = {"failed_run": self.id}
        own = (each | mark if each["role"] == "user" else each for each in self.messages[self.task :])
        return [*self.messages[: self.task], *own]

    def to_run(self, parse: Callable[[str], Any] = str) -> Run[Any]:
        parse = str if self.start.is_erased else parse
        output = parse(self.output) if self.status == "completed" else None
        results = self.results + [self.finished[position] for position in sorted(self.finished)]
        messages: list[Any] = [*self.marked_messages(), *self._stand_ins()]
        known = self.id, self.status, self.usage, messages, results, self.pending, self.start.caller, self.text
        return Run(
            *known, self.stop_reason, self.start.conversation, output, tuple(self.charges), tenant=self.start.tenant
        )

    def _fold(self, step: Step) -> None:
        if isinstance(step, Superseded):
            self.is_superseded = True
            return
        self.status = "running"
        self._pending = None
        if isinstance(step, Turn):
            self._add_turn(step)
        elif isinstance(step, Results):
            self._add_results(step)
        elif isinstance(step, Nudge):
            self.messages.append({"role": "user", "content": step.text})
        elif isinstance(step, Halt):
            self._add_halt(step)
        elif isinstance(step, Compaction):
            self.cut = step.cut
            for charge in step.charges:
                self._add_charge(charge)
        elif isinstance(step, Limits):
            self.limits = step.over(self.limits)

    def _add_charge(self, charge: RequestCharge) -> None:
        self.charges.append(charge)
        if charge.usage is not NO_USAGE:
            self.usage += charge.usage

    def _add_turn(self, turn: Turn) -> None:
        self.turns += 1
        text = self.text_before_pause + (turn.message["content"] or "")
        self.text, self.stop_reason = text or self.text, turn.reason
        self.text_before_pause = text if turn.reason == "pause_turn" and not turn.calls else ""
        self.last_count = turn.usage.input_tokens, len(self.messages)
        self._add_charge(RequestCharge(turn.source, turn.usage))
        if turn.calls:
            self.open_turn, self.has_called = turn, True
            self.used_ids.update(call.id for call in turn.calls)
        if turn.calls or turn.message["content"] or turn.stop == "pause":  # Providers refuse an empty turn.
            self.messages.append(turn.message)

    def _add_results(self, step: Results) -> None:
        assert self.open_turn
        self.finished |= step.results
        for result in step.results.values():
            if result.usage is not NO_USAGE:
                self.usage += result.usage
                self.charges += result.details.charges or [RequestCharge(None, result.usage)]
        if len(self.finished) == len(self.open_turn.calls):
            results = [self.finished[position] for position in range(len(self.finished))]
            fingerprint = _fingerprint(results)
            self.repeats, self._last = self.repeats + 1 if fingerprint == self._last else 1, fingerprint
            self.results += results
            for result in results:
                whole = result.details.whole
                if result.details.whole_id or (whole and not result.content.startswith(whole)):
                    self.capped[len(self.messages)] = result.details
                    self.capped_characters += len(whole or "") + result.details.whole_length
                self.messages.append(result.history_entry())
            self.open_turn, self.finished = None, {}

    def _add_halt(self, halt: Halt) -> None:
        kept = {} if halt.answered is None else self._last_pause
        for key in halt.answered or ():
            del kept[key]
        # A run may have paused once for each of thousands of calls, so those that still wait are not copied each time.
        self._last_pause = ({call["key"]: call for call in halt.pending} | kept) if halt.pending else kept
        self.status, self.output = halt.status, halt.output

    def _stand_ins(self) -> list[ToolMessage]:
        """Answer the open turn, so that even a paused run's history is valid to send."""
        if not self.open_turn:
            return []
        not_run, no_result = NOT_RUN + self.id, NO_RESULT + self.id
        begun = self._begun_calls()
        messages: list[ToolMessage] = []
        for position, call in enumerate(self.open_turn.calls):
            message: ToolMessage = {"role": "tool", "tool_call_id": call.id, "content": not_run, "is_error": True}
            if position in self.finished:
                message = self.finished[position].history_entry()
            elif begun or self.status != "paused":
                key = self.key_of(self.open_turn.copies.get(position, position))
                if key in begun or self.status != "paused":
                    message |= {"content": no_result, "in_doubt": [str(key)]}
            messages.append(message)
        return messages

    def _begun_calls(self) -> set[CallKey]:
        """Name the model's calls that wait after they have started, or for calls of their own."""
        started = {CallKey(call.call_key) for call in self.pending if call.has_started}
        unstarted = {CallKey(call.call_key) for call in self.pending if not call.has_started}
        parents = {key.ancestor_under(self.id, 2) for key in unstarted if key.run() != self.id}
        return {key.ancestor_under(self.id, 2) for key in started} | (parents - unstarted)


def _asks_the_same(call: PendingCall, stored: JsonObject) -> bool:
    return (call.waits_for, list(call.approved_by)) == (stored["waits_for"], stored.get("approved_by", []))


def _fingerprint(results: Sequence[ToolResult]) -> object:
    # Each crash has a reference of its own, which is no progress.
    return [(r.name, r.arguments, None if r.error and r.error.reference else r.content) for r in results]
