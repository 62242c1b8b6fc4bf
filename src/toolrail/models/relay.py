"""Passes a turn's stream on, so that a listener hears one turn however often it is tried.

A stream may break after its first words have been shown. Passing the next try on as it comes would show them twice, and
holding text back until the turn is whole would be no stream. So what the listener has, less what was retracted, is
always the start of one try.
"""

from dataclasses import replace
from itertools import takewhile
from operator import eq

from toolrail.messages import ModelEvent, ReasoningDelta, TextRetracted
from toolrail.models.base import Request


class Relay:
    """A later try is silent while it repeats what was heard. Where it differs, the rest of that is retracted."""

    def __init__(self, listener: Request) -> None:
        self._listener = listener
        self._text, self._reasoning = _Heard(), _Heard()

    def next_try(self, request: Request) -> Request:
        """Return `request`, with its stream sent through here."""
        if not self._listener.on_text:
            return request
        self._text.rewind()
        self._reasoning.rewind()
        return replace(request, on_text=self._on_text, on_event=self._on_event)

    async def finish(self) -> None:
        """Take the latest try for the turn, and retract what only earlier ones said."""
        await self._retract(self._text.unconfirmed)

    async def _on_text(self, text: str) -> None:
        retracted, new = self._text.add(text)
        await self._retract(retracted)
        if new and self._listener.on_text:
            await self._listener.on_text(new)

    async def _on_event(self, event: ModelEvent) -> None:
        if isinstance(event, TextRetracted):  # From a model that has tried again by itself.
            self._text.take_back(len(event.text))
        elif isinstance(event, ReasoningDelta):
            _, new = self._reasoning.add(event.text)
            if new:
                await self._tell(ReasoningDelta(new))
        else:
            await self._tell(event)

    async def _retract(self, text: str) -> None:
        if text:
            await self._tell(TextRetracted(text))

    async def _tell(self, event: ModelEvent) -> None:
        if self._listener.on_event:
            await self._listener.on_event(event)


class _Heard:
    def __init__(self) -> None:
        self._confirmed: list[str] = []
        self.unconfirmed = ""
        """What earlier tries said beyond the point that this one has reached."""

    def add(self, piece: str) -> tuple[str, str]:
        """Return the earlier text that the piece contradicts, and what is new in the piece."""
        self._confirmed.append(piece)
        same = sum(takewhile(bool, map(eq, piece, self.unconfirmed)))
        rest, new = self.unconfirmed[same:], piece[same:]
        self.unconfirmed = "" if new else rest
        return rest if new else "", new

    def take_back(self, length: int) -> None:
        text = "".join(self._confirmed)
        kept = len(text) - length
        self._confirmed = [text[:kept]]
        self.unconfirmed = text[kept:] + self.unconfirmed

    def rewind(self) -> None:
        self.take_back(sum(map(len, self._confirmed)))
