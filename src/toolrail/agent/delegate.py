"""An agent as another agent's tool. Its run is part of the outer one: one journal, one set of pending calls."""

from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from toolrail.agent import storage
from toolrail.agent.config import Config
from toolrail.agent.loop import Loop
from toolrail.agent.run import WHY
from toolrail.agent.state import State
from toolrail.agent.steps import Start
from toolrail.calls import ToolResult
from toolrail.errors import ProviderError, ToolError, UsageError
from toolrail.events import CallStarted
from toolrail.execution import ledger
from toolrail.execution.doubts import recall_doubts, record_doubts
from toolrail.execution.failures import explain
from toolrail.execution.invocation import CANCELLED, Invocation, Scope
from toolrail.journal.records import AS_TOOL
from toolrail.tools.options import Policy
from toolrail.tools.tool import Tool


def agent_tool(config: Config, name: str, description: str, policy: Policy) -> Tool[..., Any]:
    def ask(request: Annotated[str, "What to do, with every detail that is needed: it sees nothing else"]) -> Any:
        raise UsageError(f"{name} is an agent: give it to an executor or an agent, or call the agent's own run().")

    tool = Tool(ask, name, description, policy)
    tool.delegate = partial(_perform, config)
    needs = {need for inner in config.executor for need in inner.signature.needs} - config.executor.deps.keys()
    tool.signature.injected = dict.fromkeys(needs, Parameter.empty)  # So that a missing one is raised early.
    return tool


async def _perform(config: Config, call: Invocation) -> ToolResult:
    assert call.values
    outer = call.scope
    start = Start([{"role": "user", "content": call.values["request"]}], config.system_prompt, outer.caller, None)
    state = State(call.identity + AS_TOOL, start)
    deps = {**config.executor.deps, **outer.deps}
    scope = replace(
        outer, deps=deps, approver=config.executor.approver or outer.approver, run_id=outer.run_id or state.id
    )
    scope.journal = outer.journal or config.executor.journal
    if outer.run_id and not outer.journal and config.executor.journal:
        raise UsageError(f"{call.plan.tool.name} has a journal, so the agent that calls it needs one too.")
    scope.emit = outer.emit and partial(_as_progress, call)
    stands_alone = not outer.run_id and call.is_recorded  # Its key leads back to it, so its calls can wait.
    scope.keep = partial(_keep, outer, scope, state) if outer.keep or stands_alone else None
    if stands_alone and not call.record and not await ledger.move(call, "ready"):
        await ledger.look_up(call)
    if scope.journal:
        state = await call.backend.blocking(partial(_load_or_store, scope, state))
    loop = Loop(config, state, scope, call.backend)
    call.started = True
    try:
        await (loop.cancel() if call.barrier is CANCELLED else loop.run())
    except ProviderError as error:
        problem: ToolError | None = explain(call, error.__cause__ or error)
    else:
        problem = None if state.status == "completed" else ToolError(f"The agent did not finish: {WHY[state.status]}.")
    run = loop.snapshot()
    inner_calls = (inner for key, inner in scope.doubts.items() if inner and key.startswith(state.id))
    call.job = next((inner.job for inner in inner_calls if inner.is_in_flight), None)  # Later writes must not pass it.
    if problem:  # Its calls may have done part of the job.
        problem.outcome_unknown = run.status != "paused" and _has_written(config, state)
    result = call.result = call.failed(problem) if problem else call.succeeded(run.output)
    result.usage, result.pending = run.usage, run.pending
    if problem and problem.outcome_unknown:
        outer.doubts[call.identity] = call
    if stands_alone and not result.pending:
        await call.backend.blocking(partial(ledger.close, call, result))
    return result


def _load_or_store(scope: Scope, new: State) -> State:
    assert scope.journal
    if storage.store_state(scope.journal, new, scope.run_id):
        return new
    state = storage.load_state(scope.journal, new.id)
    if state.start.messages != new.start.messages:
        raise ledger.key_conflict(new.id)
    if scope.run_id == new.id:
        recall_doubts(scope)
    return state


def _keep(outer: Scope, scope: Scope, state: State) -> None:
    if outer.keep:
        outer.keep()
    if outer.journal and not scope.journal:
        scope.journal = outer.journal
        storage.store_state(outer.journal, state, outer.run_id)
        record_doubts(scope.doubts)


def _has_written(config: Config, state: State) -> bool:
    plans = ((config.executor.rules.plan(result.name), result.error) for result in state.results)
    return any(plan and not plan.is_read and (not error or error.outcome_unknown) for plan, error in plans)


def _as_progress(call: Invocation, event: Any) -> None:
    if isinstance(event, CallStarted):
        call.new_context().progress(f"Calling {event.call.name}")
