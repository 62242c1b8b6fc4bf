"""A model that says what it is told to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from toolrail.agent.run import Run
from toolrail.calls import ToolCall
from toolrail.errors import ProviderError
from toolrail.messages import Reply
from toolrail.models.base import Request


class RaisesAssertions:
    """Lets a failed `assert` inside a tool fail the test, where it would otherwise be one more error for the model.

    The loop shows a model of this class each run once that has halted, so that the run itself is not disturbed.
    """

    def check_run(self, run: Run[Any]) -> None:
        for result in run.results:
            # An error with no reference was meant: the tool raised it, or `refusals` names its class.
            if result.error and result.error.reference and isinstance(result.error.__cause__, AssertionError):
                raise result.error.__cause__


class ScriptedModel(RaisesAssertions):
    """Gives its turns in order. A turn is a list of `ToolCall`, a string (the answer), a `Reply`, or an exception.

    To test a failure, give an exception as a turn, or `Reply("Half an ans", stop="cut_off")`. After its last turn, it
    raises `ProviderError`.
    """

    def __init__(self, turns: Iterable[Sequence[ToolCall] | str | Reply | Exception]) -> None:
        self._turns = iter(turns)
        self._seen: list[tuple[Request, int]] = []

    @property
    def requests(self) -> list[Request]:
        """What the model was asked, each with the history as it then stood."""
        return [replace(request, messages=request.messages[:length]) for request, length in self._seen]

    async def respond(self, request: Request) -> Reply:
        self._seen.append((request, len(request.messages)))  # History only grows, so its length is a snapshot.
        turn = next(self._turns, None)
        if turn is None:
            raise ProviderError(f"The script has no turn {len(self._seen)}.", kind="request")
        if isinstance(turn, Exception):
            raise turn
        reply = turn if isinstance(turn, Reply) else Reply(turn) if isinstance(turn, str) else Reply(calls=turn)
        if request.on_text and reply.text:
            await request.on_text(reply.text)
        return reply
