"""Setting a `Loop` to work: on a new run, or on a stored one after a person's decisions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict

from toolrail.agent import storage
from toolrail.agent.config import Config
from toolrail.agent.history import read_history
from toolrail.agent.loop import Loop
from toolrail.agent.run import RESUMABLE
from toolrail.agent.state import State
from toolrail.agent.steps import Start
from toolrail.calls import Outcome
from toolrail.checks import require, require_name
from toolrail.errors import NotFoundError, UsageError
from toolrail.execution import decisions
from toolrail.execution.doubts import recall_doubts, record_doubts
from toolrail.execution.executor import Deps
from toolrail.execution.invocation import Scope
from toolrail.execution.rules import require_dependencies
from toolrail.rendering import replace_surrogates
from toolrail.runtime.backends import Backend
from toolrail.runtime.streams import Channel

if TYPE_CHECKING:
    from toolrail.journal.store import Journal


class RunOptions(TypedDict, total=False):
    system_prompt: str | None
    """Added to the agent's."""
    history: Iterable[Mapping[str, Any]] | None
    """An earlier run's `messages`, or Chat Completions messages."""
    run_id: str | None
    deps: Deps | None
    caller: str | None
    allowed_tools: Iterable[str] | None
    """Keep the run to these tools, whoever resumes it."""


class ResumeOptions(TypedDict, total=False):
    approve: Iterable[str]
    deny: Mapping[str, str]
    """Keys, and the reasons that the model is given."""
    settle: Mapping[str, Outcome]
    deps: Deps | None


class ForeignRunError(UsageError):
    """A stored run is not this agent's to go on with."""


async def begin(
    config: Config,
    prompt: str,
    backend: Backend,
    channel: Channel | None = None,
    *,
    will_run: bool = True,
    system_prompt: str | None = None,
    history: Iterable[Mapping[str, Any]] | None = None,
    run_id: str | None = None,
    deps: Deps | None = None,
    caller: str | None = None,
    allowed_tools: Iterable[str] | None = None,
) -> Loop:
    require(isinstance(prompt, str), "The prompt must be a string; earlier messages go in history=")
    executor = config.executor
    prompts, messages = read_history(history) if history else ([], [])
    messages.append({"role": "user", "content": replace_surrogates(prompt)})
    system = "\n\n".join(dict.fromkeys(filter(None, [config.system_prompt, *prompts, system_prompt]))) or None
    allowed = None if allowed_tools is None else [executor.registry[name].name for name in allowed_tools]
    if run_id is not None:
        require_name("run_id", run_id)
    some_tools = list(islice(executor.registry.by_name, 20))
    state = State(run_id or executor.memory.new_run_id(), Start(messages, system, caller, allowed, some_tools))
    loop = _loop(config, state, executor.journal, deps, backend, channel)
    if will_run:
        require_all_dependencies(loop)
    if executor.journal:
        is_new = await backend.blocking(partial(storage.store_state, executor.journal, state))
    else:
        is_new = run_id is None or executor.memory.reserve(run_id)
    if not is_new:
        raise UsageError(f"The run_id {run_id!r} has been used. To go on with that run, resume it.")
    return loop


async def reopen(
    config: Config, run_id: str, backend: Backend, channel: Channel | None = None, deps: Deps | None = None
) -> Loop:
    journal = config.executor.journal or config.executor.memory.journal
    state = await backend.blocking(partial(storage.load_state, journal, run_id))
    if journal and (record := await backend.blocking(partial(journal.run, run_id))) and record.root:
        raise ForeignRunError(f"Run {run_id} is an agent's as a tool. It goes on with the run or call that started it.")
    return _loop(config, state, journal, deps, backend, channel)


async def decide(
    loop: Loop,
    approve: Iterable[str] = (),
    deny: Mapping[str, str] | None = None,
    settle: Mapping[str, Outcome] | None = None,
) -> None:
    """Record a person's answers, and ready the loop to go on."""
    journal = loop.scope.journal
    assert journal
    names, registry = loop.state.start.some_tools, loop.config.executor.registry
    if loop.state.status in RESUMABLE and names and not any(name in registry for name in names):
        raise ForeignRunError(
            f"Run {loop.state.id} is another agent's: this one has none of its tools, such as {names[0]}."
        )
    require(not isinstance(approve, str), "approve takes a list of keys")
    require(isinstance(deny or {}, Mapping), "deny takes a mapping of keys to reasons")
    await loop.backend.blocking(partial(_record, journal, loop.state.id, list(approve), deny or {}, settle or {}))
    await loop.backend.blocking(partial(recall_doubts, loop.scope))


def _record(
    journal: Journal, run_id: str, approve: list[str], deny: Mapping[str, str], settle: Mapping[str, Outcome]
) -> None:
    require(deny.keys().isdisjoint(approve), "A call cannot be both approved and denied")
    for outcome in settle.values():
        decisions.require_outcome(outcome)
    for key in (*approve, *deny, *settle):
        if decisions.find(journal, key).run_id != run_id:
            raise NotFoundError(f"The call {key!r} is not of run {run_id}.")
    for key, reason in deny.items():  # First: were another process to go on meanwhile, it must see the denials.
        decisions.deny(journal, key, reason)
    for key, outcome in settle.items():
        decisions.settle(journal, key, outcome)
    for key in approve:
        decisions.approve(journal, key)


def _loop(
    config: Config, state: State, journal: Journal | None, deps: Deps | None, backend: Backend, channel: Channel | None
) -> Loop:
    scope = config.executor.scope(deps, state.start.caller)
    scope.journal, scope.run_id, scope.emit = journal, state.id, channel.post if channel else None
    scope.keep = partial(_keep, config, scope, state)
    return Loop(config, state, scope, backend, channel)


def _keep(config: Config, scope: Scope, state: State) -> None:
    """A run with no journal is stored in memory when it first needs to wait."""
    if scope.journal is None:
        scope.journal = config.executor.memory.open()
        storage.store_state(scope.journal, state)
        record_doubts(scope.doubts)


def require_all_dependencies(loop: Loop) -> None:
    for tool in loop.offer.tools:
        if tool.signature.needs:
            require_dependencies(tool, loop.scope.deps)
