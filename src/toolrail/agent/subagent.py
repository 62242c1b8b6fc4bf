"""An agent as another agent's tool. Its run is part of the outer one: one store, and one set of pending calls."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from toolrail.agent.loop import Loop
from toolrail.agent.run import WHY
from toolrail.agent.settings import AgentSettings
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Halt, Start
from toolrail.errors import ProviderError, ToolError, UsageError
from toolrail.events import CallStarted
from toolrail.execution import dependencies
from toolrail.execution.call import CANCELLED, Call, Outcome, Suspended, is_overruled, with_details
from toolrail.execution.context import RunContext
from toolrail.execution.dependencies import Deps, DepsSource
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.failures import key_conflict, to_tool_error
from toolrail.execution.identity import name_among, pin
from toolrail.execution.settings import CompositeTool
from toolrail.tools.options import ToolOptions
from toolrail.tools.tool import Tool


def agent_tool(settings: AgentSettings, name: str, description: str, policy: ToolOptions) -> Tool[..., Any]:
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


async def _perform(settings: AgentSettings, call: Call, attempt: Attempt) -> Outcome:
    loop = await _open(settings, call)
    failure = await _work_on(loop, call)
    run = loop.snapshot()
    if run.status == "paused":
        return Suspended(run.pending, usage=run.usage)
    if run.status == "completed":
        result = call.succeeded(run.output)
    else:
        problem = failure or ToolError(f"The agent did not finish: {WHY[run.status]}.")
        # Its calls may have done part of the job.
        problem.outcome_unknown = await loop.in_store(partial(_has_written, call.key, loop.context))
        result = call.failed(problem)
        await loop.cancel(even_at_a_limit=True)  # Nobody can raise its limit, so it need not keep its secrets.
    result.usage = run.usage
    return with_details(result, charges=tuple(loop.state.charges), was_overruled=any(map(is_overruled, run.results)))


async def _work_on(loop: Loop, call: Call) -> ToolError | None:
    """Advance the inner run until it halts, and give the error if its model has failed."""
    while True:
        try:
            await (loop.cancel() if call.barrier is CANCELLED else loop.run())
            return None
        except (ProviderError, ToolError) as error:  # A model of the user's own may raise either.
            # A failed run can go on in another process. But this call is about to end, and nothing may follow that.
            # If another process has gone on already, people may have approved its calls, so the failure is void.
            if loop.state.open_turn or await loop.commit(Halt("cancelled")):
                await loop.cancel()
                return to_tool_error(call, error.__cause__ or error)


async def _open(settings: AgentSettings, call: Call) -> Loop:
    assert call.values
    outer = call.context
    messages: Any = [{"role": "user", "content": call.values["request"]}]
    start = Start(messages, settings.system_prompt, outer.caller, None, tenant=outer.tenant)
    state = RunState(call.key.sub_run(), start)
    context = await _inner_context(settings, call, outer.run_id or state.id)
    store = context.store
    is_new = await store.access(call.backend, partial(storage.store_state, state, context.run_id, store))
    if not is_new:
        state = await store.access(call.backend, partial(storage.load_state, store, state.id))
        if state.start.messages != messages:
            raise key_conflict(state.id)
    if is_new and context.knowledge:  # Its request is the outer model's words, which are nobody's to trust.
        await store.access(call.backend, partial(context.knowledge.learn_text, settings.system_prompt or ""))
    loop = Loop(settings, state, context, call.backend)
    if not is_new:
        await loop.read_records()
    return loop


async def _inner_context(settings: AgentSettings, call: Call, run_id: str) -> RunContext:
    outer, executor = call.context, settings.executor
    store, watch = outer.store, outer.watch
    if executor.journal and not store.is_journal:
        if outer.run_id:
            problem = f"{call.name} was not started. It has a journal, so the agent that calls it needs one too."
            logging.getLogger("toolrail").error(problem)
            raise ToolError(problem)
        store = executor.journal
        watch = watch and watch._replace(store=outer.store)  # Both must know what either has read.
    own = await dependencies.resolve_deps(executor.deps, outer.caller, outer.tenant, call.backend)
    return replace(
        outer,
        deps=outer.deps_with(own),
        pinned={**outer.pinned, **_own_values(call, executor.deps, own)},
        approver=executor.approver or outer.approver,
        emit=outer.emit and partial(_as_progress, call),
        store=store,
        watch=watch,
        inner_switches=(*outer.inner_switches, executor.store.switches),
        run_id=run_id,
        spends_as=call.spends_as,
        allowed=None,
    )


def _own_values(call: Call, source: DepsSource, own: Deps) -> dict[str, str]:
    """Pin the plain dependencies in which an inner agent differs from the outer one.

    Two agents may share a tool and give it different accounts, and their calls of it are then different calls. A
    function may also give what changes each time, such as a request's id, so it stands for its values itself.
    """
    outer = call.context
    deps = outer.deps_with(own)
    outside = pin({name: outer.deps.get(name) for name in own})
    inside = pin({name: deps[name] for name in own})
    differing = {name: digest for name, digest in inside.items() if digest != outside.get(name)}
    if isinstance(source, Mapping) or not differing:
        return differing
    sharing = (each for each in outer.root.all_tools() if getattr(each.tool, "inner_deps", None) == source)
    return dict.fromkeys(differing, name_among(outer.root, next(sharing, call.tool)))


def _has_written(key: str, context: RunContext) -> bool:
    records = context.store.calls(run_id=context.run_id)
    return any(record.key.is_under(key) and record.may_be_made_write for record in records)


def _as_progress(call: Call, event: Any) -> None:
    if isinstance(event, CallStarted):
        call.new_context().progress(f"Calling {event.call.name}")
