"""Asks the model for a run's next turn, with as much of the history as fits its window."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from functools import cached_property

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window import compaction
from toolrail.agent.context_window.window import NO_CUT, Cut, Transcript, Window, tokens_of
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state.run_state import State
from toolrail.agent.state.steps import Compaction
from toolrail.errors import ProviderError, ToolrailError
from toolrail.events import TextDelta
from toolrail.execution import telemetry
from toolrail.execution.context import RunContext
from toolrail.messages import ModelEvent, Reply, TextRetracted
from toolrail.models.base import Request
from toolrail.models.failures import provider_error
from toolrail.runtime.backends import Backend
from toolrail.transcript import Message, RequestCharge

log = logging.getLogger("toolrail")

_MOST_TOKENS_PER_ESTIMATED = 4
"""A provider that counts more has counted something else too, such as its own searches."""


class Asker:
    def __init__(
        self, settings: AgentSettings, state: State, catalog: ToolCatalog, context: RunContext, backend: Backend
    ) -> None:
        self._settings, self._state, self._catalog = settings, state, catalog
        self._emit, self._backend = context.emit, backend
        self._window: Window | None = None

    async def next_turn(self) -> tuple[Reply, Compaction | None]:
        """Give the reply, and the compaction that it took. That is stored only now that it has proved to help."""
        cut = self._state.cut
        if self._settings.context_tokens:
            cut = compaction.keep_within(self._under(cut), self._room(), self._state.task) or cut
        discarded: RequestCharge | None = None
        while True:
            try:
                reply = await self._ask(cut)
            except ProviderError as error:
                if error.kind != "context_length" or not (smaller := self._shrunk(cut)):
                    raise
            else:
                if discarded or not (reply.filled_window and (smaller := self._shrunk(cut))):
                    return reply, None if cut is self._state.cut else Compaction(cut, discarded)
                discarded = RequestCharge(reply.source, reply.usage)
                if reply.text:
                    await self._on_event(TextRetracted(reply.text))
            cut = smaller

    def _shrunk(self, cut: Cut) -> Cut | None:
        log.info("Run %s has filled the model's window.", self._state.id)
        return compaction.shrink(self._under(cut), self._state.task)

    def _under(self, cut: Cut) -> Window:
        state, window = self._state, self._window
        if window is None or window.cut is not cut or window.transcript.messages is not state.messages:
            transcript = Transcript(state.messages, state.capped, self._catalog.as_write, self._catalog.can_read)
            window = self._window = Window(transcript, cut)
        return window

    def _room(self) -> int:
        """How many estimated tokens of history fit in `context_tokens`, going by the provider's latest count."""
        counted, length = self._state.last_count
        estimated = self._overhead + self._under(self._state.cut).tokens
        estimated -= sum(map(tokens_of, self._state.messages[length:])) if counted else 0
        scale = min(max(counted / max(estimated, 1), 1), _MOST_TOKENS_PER_ESTIMATED)
        return max(int(0.95 * (self._settings.context_tokens or 0) / scale) - self._overhead, 0)

    @cached_property
    def _overhead(self) -> int:
        """The estimated tokens of the system prompt and the tools."""
        tools = [(spec.name, spec.description, spec.parameters) for spec in self._catalog.specs_with_reader]
        return len(json.dumps([self._state.start.system_prompt, tools])) // 4

    async def _ask(self, cut: Cut) -> Reply:
        settings, state = self._settings, self._state
        messages: Sequence[Message] = state.messages
        specs = self._catalog.specs
        if cut is not NO_CUT or state.capped:
            window = self._under(cut)
            messages, specs = window.messages, self._catalog.specs_with_reader if window.has_handles else specs
        request = Request(
            messages,
            specs,
            state.start.system_prompt,
            settings.tool_choice if settings.tool_choice == "none" or not state.has_called else "auto",
            settings.strict,
            settings.request_fields,
            self._emit and self._on_text,
            self._emit and self._on_event,
            settings.cache,
        )
        try:
            if not telemetry.is_on():
                return await self._backend.on_loop(lambda _: settings.model.respond(request))
            with telemetry.chat(settings.model_name) as report:
                report(reply := await self._backend.on_loop(lambda _: settings.model.respond(request)))
            return reply
        except ToolrailError:
            raise
        except Exception as error:
            raise provider_error(error, settings.model_name) from error

    async def _on_text(self, text: str) -> None:
        if self._emit and text:
            self._emit(TextDelta(text))

    async def _on_event(self, event: ModelEvent) -> None:
        if self._emit:
            self._emit(event)
