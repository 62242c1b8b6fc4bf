"""What the adapters for other agent frameworks share.

A call must know the outermost run that it is inside, even if that run has none of our tools. No framework tells of more
than the nearest, and none has a hook for all of its agents. So each adapter, as it is imported, wraps the function with
which its framework runs a tool or a node. The wrapper only sets a context variable, through `enclosing`.
"""

import sys
import threading
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from importlib import import_module
from itertools import cycle
from typing import Any, NamedTuple, TypedDict
from weakref import WeakValueDictionary

from toolrail.calls import PendingCall, ToolResult
from toolrail.execution import Deps, HostedCalls, Origin, ToolExecutor
from toolrail.formats import definition
from toolrail.formats.attachments import IMAGES, PDF, Media, split
from toolrail.runtime.backends import Backend
from toolrail.spec import JsonObject
from toolrail.tools.registry import Tools
from toolrail.tools.tool import Tool
from toolrail.transcript import Attachment
from toolrail.utils.checks import require

ARRIVAL_SECONDS = 0.25
"""How long to expect an earlier call. The framework may have refused it, or run it before a pause."""
_ARRIVAL_STEPS = 10
"""That time is counted in steps, since a garbage collection can stop the earlier call's thread for all of it."""

_MAX_TWINS = 1024

_ADAPTERS = {"langgraph.pregel": "langchain", "pydantic_ai.agent": "pydantic_ai", "agents.run_context": "openai_agents"}
"""Each adapter, by a module whose presence shows that the program uses its framework."""


class Who(TypedDict, total=False):
    """The options of an adapter. Each is a value, or a function of the application's own object for the run."""

    caller: str | Callable[[Any], str | None] | None
    """Who asks."""
    tenant: str | Callable[[Any], str | None] | None
    """Whose data it is."""
    deps: Deps | Callable[[Any], Deps] | None
    """Values for `Injected` parameters, by name."""
    allowed_tools: Collection[str] | Callable[[Any], Collection[str] | None] | None
    """Only these tools may run."""


def function_of(tool: Tool[..., Any], executor: ToolExecutor) -> JsonObject:
    """Give a name that every provider takes, a description and parameters. The framework may change them."""
    return {"description": "", **deepcopy(definition(tool.spec_among(executor), "openai-chat")["function"])}


def shown(request: PendingCall) -> JsonObject:
    """Give what a person should read beside a call, leaving out what is empty."""
    facts = {"summary": request.summary, "note": request.note, "expires_at": request.expires_at}
    return {name: fact for name, fact in facts.items() if fact}


def text_and_files(result: ToolResult) -> tuple[str, list[Attachment]]:
    """Give a result's text, and those of its files that every framework can send."""
    return split(result.history_entry(), Media(IMAGES | {PDF}))


class Bridge:
    """One adapter's executor, and how it learns who is calling."""

    def __init__(self, tools: Tools, who: Who) -> None:
        unknown = who.keys() - Who.__annotations__.keys()
        require(not unknown, f"An adapter takes {', '.join(Who.__annotations__)}, and not {', '.join(unknown)}")
        self.executor = tools if isinstance(tools, ToolExecutor) else ToolExecutor(tools)
        self.calls = HostedCalls(self.executor)
        self.turns = Turns()
        self._who = who
        for framework, adapter in _ADAPTERS.items():  # One framework's tool may run another's agent.
            if framework in sys.modules:
                with suppress(ImportError, AttributeError):  # That one's version may be any.
                    import_module(f"toolrail.integrations.{adapter}")

    def runs_alone(self, name: str) -> bool:
        tool = self.executor.settings.bind(name)
        return tool.is_known and not (tool.is_read or self.executor.settings.parallel)

    def has(self, name: str) -> bool:
        return self.executor.settings.bind(name).is_known

    def allows(self, name: str, context: Any) -> bool:
        allowed = self._option("allowed_tools", context)
        require(not isinstance(allowed, str), "allowed_tools takes a list of names")
        return allowed is None or name in allowed

    def origin(self, context: Any, **place: Any) -> Origin:
        """Say where a call comes from. `context` is the application's own object for the run."""
        return Origin(*(self._option(name, context) for name in ("caller", "tenant", "deps", "allowed_tools")), **place)

    def _option(self, name: str, context: Any) -> Any:
        given = self._who.get(name)
        return given(context) if callable(given) else given


class _Running(NamedTuple):
    name: Hashable
    is_alone: bool
    ended: Future[None]


class _Turn:
    def __init__(self) -> None:
        self.calls: list[_Running] = []
        self.arrivals: dict[Hashable, Future[None]] = {}

    def arrival(self, name: Hashable) -> Future[None]:
        return self.arrivals.setdefault(name, Future())


class Turns:
    """The order of calls, for frameworks that start all of a turn's at once.

    Reads run together, and all else alone. A turn is remembered only while one of its calls is under way.
    """

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, _Turn] = WeakValueDictionary()
        self._twins: dict[Hashable, Iterator[int]] = {}
        self._lock = threading.Lock()

    def next_of(self, turn_id: Hashable, positions: Sequence[int]) -> int:
        """Deal out the positions of calls that nothing tells apart. A replay is dealt the same ones."""
        with self._lock:
            dealer = self._twins.setdefault((turn_id, *positions), cycle(positions))
            if len(self._twins) > _MAX_TWINS:
                del self._twins[next(iter(self._twins))]
            return next(dealer)

    @asynccontextmanager
    async def in_order(
        self, turn_id: Hashable, name: Hashable, is_alone: bool, earlier: Sequence[Hashable], backend: Backend
    ) -> AsyncIterator[None]:
        """`earlier` names the calls to go first."""
        call = _Running(name, is_alone, Future())
        with self._lock:
            turn = self._turns.setdefault(turn_id, _Turn())
            turn.calls.append(call)
            if not turn.arrival(name).done():
                turn.arrival(name).set_result(None)
        try:
            steps = _ARRIVAL_STEPS
            for expected in earlier:
                while steps and not await backend.wait(turn.arrival(expected), ARRIVAL_SECONDS / _ARRIVAL_STEPS):
                    steps -= 1
            for other in [other for other in turn.calls if other.name in earlier]:
                if is_alone or other.is_alone:
                    await backend.wait(other.ended, None)
            yield
        finally:
            call.ended.set_result(None)
