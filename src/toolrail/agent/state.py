"""What a run's steps add up to. A live run and a loaded one are built by the same `apply`."""

from collections.abc import Callable, Sequence
from typing import Any

from toolrail.agent.run import Run, Status
from toolrail.agent.steps import Halt, Nudge, Results, Start, Step, Turn
from toolrail.calls import PendingCall, ToolResult
from toolrail.messages import NO_USAGE, Message, ToolMessage


class State:
    def __init__(self, run_id: str, start: Start) -> None:
        self.id = run_id
        self.start = start
        self.steps: list[Step] = [start]
        self.messages: list[Message] = list(start.messages)
        self.results: list[ToolResult] = []
        self.usage = NO_USAGE
        self.status: Status = "running"
        self.output = self.text = ""
        self.pending: Sequence[PendingCall] = ()
        self.turns = 0
        self.open_turn: Turn | None = None
        """The latest turn, while any of its calls lacks a result."""
        self.finished: dict[int, ToolResult] = {}
        """The open turn's results so far."""
        self.repeats = 0
        """How many turns running have had the same calls and results."""
        self._last: object = None
        self.used_ids = {
            call["id"] for m in start.messages if m["role"] == "assistant" for call in m.get("tool_calls", ())
        }

    def apply(self, step: Step) -> None:
        self.steps.append(step)
        self.status, self.pending = "running", ()
        if isinstance(step, Turn):
            self._add_turn(step)
        elif isinstance(step, Results):
            self._add_results(step)
        elif isinstance(step, Nudge):
            self.messages.append({"role": "user", "content": step.text})
        elif isinstance(step, Halt):
            self.status, self.output, self.pending = step.status, step.output, step.pending

    def repeats_after(self, results: Sequence[ToolResult]) -> int:
        return self.repeats + 1 if _gist(results) == self._last else 1

    def to_run(self, parse: Callable[[str], Any] = str) -> Run[Any]:
        output = parse(self.output) if self.status == "completed" else None
        results = self.results + [self.finished[position] for position in sorted(self.finished)]
        messages = [*self.messages, *self._stand_ins()]
        return Run(
            self.id, self.status, self.usage, messages, results, self.pending, self.start.caller, self.text, output
        )

    def _add_turn(self, turn: Turn) -> None:
        self.turns += 1
        self.text = turn.message["content"] or self.text
        if turn.usage is not NO_USAGE:
            self.usage += turn.usage
        if turn.calls:
            self.open_turn = turn
            self.used_ids.update(call.id for call in turn.calls)
        if turn.calls or turn.message["content"] or turn.stop == "pause":  # Providers refuse an empty turn.
            self.messages.append(turn.message)

    def _add_results(self, step: Results) -> None:
        assert self.open_turn
        self.finished |= step.results
        for result in step.results.values():
            if result.usage is not NO_USAGE:
                self.usage += result.usage
        if len(self.finished) == len(self.open_turn.calls):
            results = [self.finished[position] for position in range(len(self.finished))]
            self.repeats, self._last = self.repeats_after(results), _gist(results)
            self.results += results
            self.messages += [result.history_entry() for result in results]
            self.open_turn, self.finished = None, {}

    def _stand_ins(self) -> list[ToolMessage]:
        """Answers for the open turn, so that even a paused run's history is valid to send."""
        certain = self.status == "paused" and all(pending.needs_approval for pending in self.pending)
        text = (
            "Not run: it was waiting for a person." if certain else "No result was recorded. It may have taken effect."
        )
        return [
            self.finished[n].history_entry()
            if n in self.finished
            else {"role": "tool", "tool_call_id": call.id, "content": text, "is_error": True}
            for n, call in enumerate(self.open_turn.calls if self.open_turn else ())
        ]


def _gist(results: Sequence[ToolResult]) -> object:
    # Each crash has a reference of its own, which is no progress.
    return [(r.name, r.arguments, None if r.error and r.error.reference else r.content) for r in results]
