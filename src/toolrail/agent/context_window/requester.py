"""Asks the model for a run's next turn, with as much of the history as fits its window.

The window's size is rarely known, and our count of tokens is a guess. So a refusal is the signal: the history is
compacted, and the turn is asked for again. A compaction is stored only with the turn that it made possible, so that a
refusal which has another cause costs the run none of its history.
"""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from time import monotonic

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window import compaction
from toolrail.agent.context_window.summary import summary_request
from toolrail.agent.context_window.window import Cut, Transcript, Window, tokens_of
from toolrail.agent.conversations.past_writes import PastWrites
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Compaction
from toolrail.errors import ProviderError, ToolrailError
from toolrail.events import TextDelta
from toolrail.execution import telemetry
from toolrail.execution.context import RunContext
from toolrail.messages import ModelDelayed, ModelEvent, Reply, TextRetracted
from toolrail.models.base import Model, Request, name_of
from toolrail.models.retries import provider_error
from toolrail.runtime.backends import Backend
from toolrail.transcript import RequestCharge

log = logging.getLogger("toolrail")

_MOST_TOKENS_PER_ESTIMATED = 4
"""A provider that counts more has counted something else too, such as its own searches."""
_LONG_REQUEST = 1000
"""From this many estimated tokens of history, a refusal that we cannot explain may mean a full window."""
_SLOW_AFTER = 15.0
"""After each this many seconds in which nothing is streamed, the listener is told that the model is slow."""


class ModelRequester:
    _timer: asyncio.TimerHandle

    def __init__(
        self,
        settings: AgentSettings,
        state: RunState,
        catalog: ToolCatalog,
        context: RunContext,
        backend: Backend,
        read_writes: Callable[[], Awaitable[PastWrites]],
    ) -> None:
        self._settings, self._state, self._catalog = settings, state, catalog
        self._emit, self._backend = context.emit, backend
        self._window: Window | None = None
        self._heard_at = 0.0
        self._has_streamed = False
        self._read_writes = read_writes
        self._writes: PastWrites | None = None
        """They are read only once the history is compacted, which most runs never need."""

    async def next_turn(self) -> tuple[Reply, Compaction | None]:
        """Give the reply, and the compaction that it took. That is stored only now that it has proved to help."""
        cut = self._state.cut
        charges: list[RequestCharge] = []
        if (cut.dropped or cut.masked or cut.clipped) and self._writes is None:
            self._writes = await self._read_writes()
        if self._settings.context_tokens and self._under(cut).tokens > self._room():
            self._writes = await self._read_writes()
            within = compaction.keep_within(self._under(cut), self._room(), self._state.task)
            cut = await self._with_summary(cut, within, charges) if within else cut
        has_discarded = False
        unexplained: ProviderError | None = None
        while True:
            try:
                reply = await self._ask(cut)
            except ProviderError as error:
                if error.kind == "request" and unexplained:  # Compacting did not help, so the window was not full.
                    raise unexplained from unexplained.__cause__
                if self._may_mean_full_window(error, cut):
                    unexplained = error
                smaller = await self._shrunk(cut) if error.kind == "context_length" or error is unexplained else None
                if not smaller:
                    raise
            else:
                smaller = await self._shrunk(cut) if reply.filled_window and not has_discarded else None
                if not smaller:
                    return reply, None if cut is self._state.cut else Compaction(cut, tuple(charges))
                has_discarded = True
                charges.append(RequestCharge(reply.source, reply.usage))
                if reply.text:
                    await self._on_event(TextRetracted(reply.text))
            cut = await self._with_summary(cut, smaller, charges)

    async def _with_summary(self, old: Cut, new: Cut, charges: list[RequestCharge]) -> Cut:
        """Have the turns that `new` drops summed up. The note does without a summary, so a failure ends no run."""
        summarizer = self._settings.summarizer
        if summarizer is None or new.dropped <= old.dropped or not new.note_limit:
            return new
        request = summary_request(self._state.messages, old, new, self._catalog.shown)
        try:
            reply = await self._send(summarizer, replace(request, timeout=self._settings.model_timeout))
        except ProviderError as error:
            log.warning("Run %s is compacted without a new summary. %s", self._state.id, error)
            return new
        charges.append(RequestCharge(reply.source, reply.usage))
        return replace(new, summary=reply.text) if reply.text and reply.stop != "refusal" else new

    def _may_mean_full_window(self, error: ProviderError, cut: Cut) -> bool:
        """No list of wordings is complete, so a long request that is refused is tried compacted, once."""
        return error.kind == "request" and error.status != 404 and self._under(cut).tokens >= _LONG_REQUEST

    async def _shrunk(self, cut: Cut) -> Cut | None:
        log.info("Run %s has filled the model's window.", self._state.id)
        self._writes = await self._read_writes()
        return compaction.shrink(self._under(cut), self._state.task)

    def _under(self, cut: Cut) -> Window:
        state, window = self._state, self._window
        if window is None or window.cut is not cut or window.transcript.messages is not state.messages:
            transcript = Transcript(
                state.messages,
                state.capped,
                lambda entry: self._past.behind(entry),
                lambda entry: self._past.denials_behind(entry),
                self._catalog.can_read,
                self._settings.executor.settings.max_content,
            )
            window = self._window = Window(transcript, cut)
        return window

    @property
    def _past(self) -> PastWrites:
        assert self._writes
        return self._writes

    def _room(self) -> int:
        """Work out how many estimated tokens of history fit in `context_tokens`, by the provider's latest count."""
        counted, length = self._state.last_count
        window = self._under(self._state.cut)
        uncounted = len(self._state.messages) - length if counted else 0
        newest = window.messages[-uncounted:] if uncounted else ()
        estimated = self._overhead + window.tokens - sum(map(tokens_of, newest))
        scale = min(max(counted / max(estimated, 1), 1), _MOST_TOKENS_PER_ESTIMATED)
        return max(int(0.95 * (self._settings.context_tokens or 0) / scale) - self._overhead, 0)

    @cached_property
    def _overhead(self) -> int:
        """The estimated tokens of the system prompt and the tools."""
        tools = [(spec.name, spec.description, spec.parameters) for spec in self._catalog.specs]
        return len(json.dumps([self._state.start.system_prompt, tools])) // 4

    async def _ask(self, cut: Cut) -> Reply:
        state = self._state
        messages = self._under(cut).messages
        request = self._settings.request(messages, self._catalog.specs, state.start.system_prompt, state.has_called)
        if self._emit:
            request.on_text, request.on_event = self._on_text, self._on_event
        self._has_streamed = False
        reply = await self._send(self._settings.model, request)
        if self._emit and not self._has_streamed:  # A model of the user's own need not stream.
            await self._on_text(reply.text)
        return reply

    async def _send(self, model: Model, request: Request) -> Reply:
        try:
            if not telemetry.is_on():
                return await self._backend.on_loop(lambda _: self._respond(model, request))
            with telemetry.chat(name_of(model)) as report:
                reply = await self._backend.on_loop(lambda _: self._respond(model, request))
                report(reply)
            return reply
        except ToolrailError:
            raise
        except Exception as error:
            raise provider_error(error, name_of(model)) from error

    async def _respond(self, model: Model, request: Request) -> Reply:
        if not self._emit:
            return await model.respond(request)
        self._heard_at = monotonic()
        self._check_silence()
        try:
            return await model.respond(request)
        finally:
            self._timer.cancel()

    def _check_silence(self) -> None:
        """Tell the listener if the model has been silent for long, and look again when it next could have been."""
        if monotonic() >= self._heard_at + _SLOW_AFTER:
            self._report(ModelDelayed("slow", "The model is slow to answer. Still waiting."))
        left = self._heard_at + _SLOW_AFTER - monotonic()
        self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)

    async def _on_text(self, text: str) -> None:
        if text:
            self._has_streamed = True
            self._report(TextDelta(text))

    async def _on_event(self, event: TextDelta | ModelEvent) -> None:
        self._report(event)

    def _report(self, event: TextDelta | ModelEvent) -> None:
        self._heard_at = monotonic()
        if self._emit:
            self._emit(event)
