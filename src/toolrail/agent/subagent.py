"""An agent as another agent's tool. Its run is part of the outer one: one journal, one set of pending calls."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from toolrail.agent.loop import Loop
from toolrail.agent.run import WHY
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import State
from toolrail.agent.state.steps import Start
from toolrail.errors import ProviderError, ToolError, UsageError
from toolrail.events import CallStarted
from toolrail.execution import dependencies
from toolrail.execution.call import CANCELLED, Call, Outcome, Suspended, took_no_effect
from toolrail.execution.context import RunContext, Storage
from toolrail.execution.failures import key_conflict, to_tool_error
from toolrail.execution.runners.composite import CompositeTool
from toolrail.tools.options import Policy
from toolrail.tools.tool import Tool


def agent_tool(settings: AgentSettings, name: str, description: str, policy: Policy) -> Tool[..., Any]:
    def ask(request: Annotated[str, "What to do, with every detail that is needed: it sees nothing else"]) -> Any:
        raise UsageError(f"{name} is an agent: give it to an executor or an agent, or call the agent's own run().")

    executor = settings.executor
    perform = partial(_perform, settings)
    tool = CompositeTool(
        ask, perform, name, description, policy, has_children=True, inner=executor.settings, inner_deps=executor.deps
    )
    if isinstance(executor.deps, Mapping):  # So that a missing one is raised early.
        needs = {need for inner in executor for need in executor.settings.bind_tool(inner).needs} - executor.deps.keys()
        tool.signature.injected = dict.fromkeys(needs, Parameter.empty)
    return tool


async def _perform(settings: AgentSettings, call: Call) -> Outcome:
    loop = await _open(settings, call)
    on_open = loop.context.storage.on_open
    on_open.append(store := partial(storage.store_state, loop.state, loop.context.run_id))
    try:
        await (loop.cancel() if call.barrier is CANCELLED else loop.run())
    except ProviderError as error:
        problem: ToolError | None = to_tool_error(call, error.__cause__ or error)
    else:
        status = loop.state.status
        problem = None if status == "completed" else ToolError(f"The agent did not finish: {WHY[status]}.")
    finally:
        on_open.remove(store)
    run = loop.snapshot()
    if run.status == "paused":
        return Suspended(run.pending, usage=run.usage)
    if problem:  # Its calls may have done part of the job.
        problem.outcome_unknown = _has_written(settings, loop.state)
    result = call.failed(problem) if problem else call.succeeded(run.output)
    result.usage, result.details = run.usage, result.details._replace(charges=tuple(loop.state.charges))
    return result


async def _open(settings: AgentSettings, call: Call) -> Loop:
    assert call.values
    outer = call.context
    messages: Any = [{"role": "user", "content": call.values["request"]}]
    start = Start(messages, settings.system_prompt, outer.caller, None, tenant=outer.tenant)
    state = State(call.identity.sub_run(), start)
    context = await _inner_context(settings, call, outer.run_id or state.id)
    journal, is_new = context.storage.journal, True
    if journal and not (
        is_new := await call.backend.blocking(partial(storage.store_state, state, context.run_id, journal))
    ):
        state = await call.backend.blocking(partial(storage.load_state, journal, state.id))
        if state.start.messages != messages:
            raise key_conflict(state.id)
    loop = Loop(settings, state, context, call.backend)
    if not is_new:
        await loop.load_history()
    return loop


async def _inner_context(settings: AgentSettings, call: Call, run_id: str) -> RunContext:
    outer, executor, shared = call.context, settings.executor, call.context.storage
    if executor.journal and not (shared.journal and shared.journal.is_durable):
        if outer.run_id:
            raise UsageError(f"{call.name} has a journal, so the agent that calls it needs one too.")
        shared = shared if shared.journal else Storage(executor.journal)
    own = await dependencies.resolve(executor.deps, outer.caller, outer.tenant, call.backend)
    return replace(
        outer,
        deps=outer.deps_with(own),
        approver=executor.approver or outer.approver,
        emit=outer.emit and partial(_as_progress, call),
        storage=shared,
        run_id=run_id,
        allowed=None,
    )


def _has_written(settings: AgentSettings, state: State) -> bool:
    tools = ((settings.executor.settings.bind(result.name), result) for result in state.results)
    return any(
        tool.is_known and not tool.is_read and (tool.has_children or not took_no_effect(result))
        for tool, result in tools
    )


def _as_progress(call: Call, event: Any) -> None:
    if isinstance(event, CallStarted):
        call.new_context().progress(f"Calling {event.call.name}")
