"""The tools that a run's model is shown, and the answers to those that are the loop's own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolrail.agent import answer, finder
from toolrail.agent.answer import TypedAnswer
from toolrail.agent.steps import Turn
from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError, UsageError
from toolrail.execution.rules import Rules
from toolrail.execution.turns import refusals, unrun
from toolrail.rendering import render
from toolrail.runtime.backends import Backend
from toolrail.schema.validation.parse import invalid
from toolrail.tools.tool import Tool


@dataclass(slots=True)
class Triage:
    """A turn's calls as the executor should see them, and the results of those that it need not see."""

    calls: list[ToolCall]
    results: dict[int, ToolResult] = field(default_factory=dict)
    output: str | None = None


class Offer:
    """Fixed when a run starts."""

    def __init__(
        self,
        rules: Rules,
        allowed: Collection[str] | None,
        typed: TypedAnswer | None,
        search_above: int | None,
        pinned: Sequence[str],
    ) -> None:
        self._rules, self._allowed, self._typed = rules, allowed, typed
        self.tools = [tool for tool in rules.registry if allowed is None or tool.name in allowed]
        self._searches = search_above is not None and len(self.tools) > search_above
        own: list[Tool[..., Any]] = [finder.search_tools, finder.call_tool] if self._searches else []
        own += [typed.tool] if typed else []
        for tool in own:
            if tool.name in rules.registry:
                raise UsageError(f"The agent needs the name {tool.name!r} for a tool of its own. Rename yours.")
        shown = [tool for tool in self.tools if tool.name in pinned] if self._searches else self.tools
        self.specs = tuple(tool.spec for tool in shown + own)
        self._own = {tool.name for tool in own}

    async def triage(self, turn: Turn, backend: Backend) -> Triage:
        if turn.stop != "end" and (refused := refusals(turn.calls, turn.stop)):
            return Triage(turn.calls, dict(enumerate(refused)))
        triage = Triage(list(turn.calls))
        for position, call in enumerate(turn.calls if self._own else ()):
            try:
                if call.name not in self._own:
                    continue
                if call.name == finder.call_tool.name:
                    triage.calls[position] = finder.unwrap(call)
                elif call.name == answer.NAME:
                    triage.results[position] = self._accept(call, triage)
                else:
                    triage.results[position] = await backend.blocking(partial(self._search, call))
            except ToolError as error:
                triage.results[position] = unrun(call, error)
        return triage

    def _accept(self, call: ToolCall, triage: Triage) -> ToolResult:
        assert self._typed
        if len(triage.calls) > 1:
            raise invalid("Give the final answer alone, after you have seen the results of your other calls.")
        repairs: list[str] = []
        triage.output = self._typed.check(call.arguments, repairs)
        return ToolResult(call.id, call.name, content="Accepted.", repairs=repairs)

    def _search(self, call: ToolCall) -> ToolResult:
        repairs: list[str] = []
        values = finder.search_tools.signature.validator.check(call.arguments, repairs)[1]
        found = finder.search(self._rules.registry, self._allowed, **values)
        return ToolResult(call.id, call.name, values, found, render(found, self._rules.max_content)[0], repairs=repairs)
