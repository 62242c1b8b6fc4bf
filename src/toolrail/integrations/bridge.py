"""What the adapters for other agent frameworks share."""

from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any

from toolrail.calls import ToolResult
from toolrail.execution import Deps, HostedCalls, Origin, ToolExecutor
from toolrail.formats import definition
from toolrail.formats.attachments import IMAGES, PDF, Media, split
from toolrail.integrations.turns import Turns
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.transcript import Attachment

DepsOf = Callable[[Any], Deps]
CallerOf = Callable[[Any], str | None]


def function_of(tool: Tool[..., Any], executor: ToolExecutor) -> JsonObject:
    """Give a name that every provider takes, a description and parameters. The framework may change them."""
    return {"description": "", **deepcopy(definition(tool.spec_among(executor), "openai-chat")["function"])}


def text_and_files(result: ToolResult) -> tuple[str, list[Attachment]]:
    """Give a result's text, and those of its files that every framework can send."""
    return split(result.history_entry(), Media(IMAGES | {PDF}))


class Bridge:
    def __init__(self, tools: Tools, deps: DepsOf | None, caller: CallerOf | None) -> None:
        self.executor = tools if isinstance(tools, ToolExecutor) else ToolExecutor(tools)
        self.calls = HostedCalls(self.executor)
        self.turns = Turns()
        self._deps = deps
        self._caller = caller

    def runs_alone(self, name: str) -> bool:
        tool = self.executor.settings.bind(name)
        return tool.is_known and not (tool.is_read or self.executor.settings.parallel)

    def origin(self, context: Any, run: Hashable = None, key: str | None = None) -> Origin:
        """Say where a call comes from. `context` is the application's own object for the run."""
        return Origin(self._deps and self._deps(context), self._caller and self._caller(context), run, key)
