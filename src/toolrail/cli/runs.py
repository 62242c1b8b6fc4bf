"""`toolrail runs`: the journal, from a terminal."""

from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any

from cyclopts import App, Parameter

from toolrail.agent import Agent, RunState, Status, Turn, is_stand_in, load_state
from toolrail.cli import chat, decide
from toolrail.cli.options import By, JournalOption, Location, choose_journal, load_deps, open_journal, operator_name
from toolrail.cli.target import PolicyOption, executor_of, load_target, require_agent
from toolrail.cli.terminal import describe_plan, describe_wait, one_line, printable
from toolrail.execution import list_standing, plans_among
from toolrail.journal.store import DEFAULT_PATH, KEEP_SECONDS, Journal
from toolrail.testing import ScriptedModel
from toolrail.utils.checks import require
from toolrail.utils.escaping import in_full

app = App(name="runs", help="Look at stored runs, and decide on pending calls.")
for command in decide.approve, decide.deny, decide.revoke, decide.settle, decide.answer:
    app.command(command)

_MAX_ROWS = 2**31 - 1  # The most that every database takes as a limit.
_MIN_PENDING = 100
_DAY = 24 * 3600


@app.command(name="list")
def list_runs(*, journal: Location = DEFAULT_PATH, status: Status | None = None, limit: int = 20) -> None:
    """List the latest runs, the calls that wait for an answer, and the standing approvals.

    It shows up to 100 waiting calls, or --limit if that is more.

    Args:
        status: Only the runs that have this status.
        limit: How many runs to list.
    """
    require(limit > 0, "--limit must be above 0")
    store, limit = open_journal(journal), min(limit, _MAX_ROWS)
    for run in store.runs(status=status, limit=limit):
        line = f"{run.id}  {datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}  {run.status:<14} {run.title}"
        print(one_line(line, None))
    _show_pending(store, None, max(limit, _MIN_PENDING))
    for each in sorted(list_standing(store), key=attrgetter("at"), reverse=True)[:limit]:
        print(one_line(f"Standing approval: {each.key}  {each.name}, by {each.by or 'somebody'}", None))


@app.command
def show(run_id: str, /, *, journal: Location = DEFAULT_PATH) -> None:
    """Show a run's conversation, and what it waits for.

    Args:
        run_id: The run.
    """
    store = open_journal(journal)
    state = load_state(store, run_id)
    print(f"{one_line(state.id)}: {state.status}, {state.usage.total_tokens} tokens")
    if state.why_stopped:
        print(f"{state.why_stopped.capitalize()}.")
    for line in _conversation(state):
        print(line)
    _show_pending(store, run_id, None)


@app.command
def resume(
    run_id: str,
    target: str,
    /,
    *,
    by: By = None,
    journal: JournalOption = None,
    model: str | None = None,
    base_url: str | None = None,
    deps: str | None = None,
    policy: PolicyOption = None,
) -> int:
    """Resume a run from its last recorded step.

    Args:
        run_id: The run.
        target: Its tools, as file.py or a module, with an optional :name. Its journal is used unless one is given.
        model: provider:name. By default the target's own, else TOOLRAIL_MODEL.
        base_url: The address of a compatible server.
        deps: module:function, which makes the run's dependencies from its caller.
    """
    agent = require_agent(load_target(target, policy=policy), model, base_url)
    events = _on_journal(agent, journal).stream_resume(run_id, by=operator_name(by), deps=load_deps(deps))
    return 0 if chat.show(events).status == "completed" else 1


@app.command
def cancel(
    run_id: str,
    target: str,
    /,
    *,
    by: By = None,
    journal: JournalOption = None,
    policy: PolicyOption = None,
) -> None:
    """End a run. A call that is running finishes, and no other starts. What it has written stays.

    Args:
        run_id: The run.
        target: Its tools, as file.py or a module, with an optional :name. Its journal is used unless one is given.
    """
    run = _agent_without_model(target, policy, journal).cancel(run_id, by=operator_name(by))
    print(in_full(f"{run.id}: {run.status}"))


@app.command
def undo(
    run_id: str,
    target: str,
    /,
    *,
    by: By = None,
    journal: JournalOption = None,
    deps: str | None = None,
    policy: PolicyOption = None,
) -> int:
    """End a run, and take back its writes, newest first. Exits with 0 if none is left. It can be repeated.

    Args:
        run_id: The run.
        target: Its tools, as file.py or a module, with an optional :name. Its journal is used unless one is given.
        deps: module:function, which makes the run's dependencies from its caller.
    """
    report = _agent_without_model(target, policy, journal).undo(run_id, by=operator_name(by), deps=load_deps(deps))
    print(report)
    for title, writes in ("Still stands", report.standing), ("Outcome unknown", report.unknown):
        for write in writes:
            print(in_full(f"{title}: {write.key}  {write}"))
    for pending in report.pending:
        print(describe_wait(pending))
    return 0 if report.is_complete else 1


@app.command
def prune(
    *,
    days: float = KEEP_SECONDS / _DAY,
    audit_days: Annotated[float | None, Parameter(show_default=False)] = None,
    by: By = None,
    journal: Location = DEFAULT_PATH,
) -> None:
    """Delete the runs and keys that ended more than --days ago. What is unsettled stays, and so does the audit.

    Args:
        days: A pruned key is new again, so keep more days than any client keeps retrying.
        audit_days: Also delete the audit's events that are older than this.
    """
    require(days >= 0 and (audit_days is None or audit_days >= 0), "--days and --audit-days must be 0 or more")
    store = open_journal(journal)
    runs, keys = store.prune(days * _DAY)
    print(f"Deleted {runs} runs and {keys} keys.")
    if audit_days is not None:
        print(f"Deleted {store.prune_events(audit_days * _DAY, by=operator_name(by))} events of the audit.")


def _on_journal(agent: Agent[Any], location: str | None) -> Agent[Any]:
    journal = choose_journal(location, agent.executor)
    return agent.replace(executor=agent.executor.replace(journal=journal))


def _agent_without_model(target: str, policy: PolicyOption, location: str | None) -> Agent[Any]:
    executor = executor_of(load_target(target, policy=policy))
    return _on_journal(Agent(ScriptedModel([]), executor), location)


def _conversation(state: RunState) -> Iterator[str]:
    """Give the lines of a stored run. Nothing in it says which of an earlier run's arguments are secret."""
    shown = {call.id: call.arguments for step in state.steps if isinstance(step, Turn) for call in step.shown_calls}
    for message in state.to_run().messages:
        is_waiting = state.status == "paused" and message["role"] == "tool" and is_stand_in(message, state.id)
        if message["content"] and not is_waiting:  # What waits is listed afterwards, from its records.
            yield f"{message['role']}: {printable(str(message['content']))}".replace("\n", "\n    ")
        for call in message.get("tool_calls", ()) if message["role"] == "assistant" else ():
            arguments = shown.get(call["id"], "(in an earlier run)")
            yield in_full(f"call: {call['function']['name']} {arguments}")


def _show_pending(journal: Journal, run_id: str | None, limit: int | None) -> None:
    records = journal.pending(run_id=run_id, limit=limit)
    found = plans_among(journal, records)
    folded = {call.key for plan in found for call in plan.pending if not run_id}  # `show` lists them.
    for record in records:
        if record.ticket not in folded:
            print(describe_wait(record.pending))
    for plan in found:
        print(*describe_plan(plan), sep="\n")
    listed = folded.union(record.ticket for record in records)
    more = journal.count_pending(run_id=run_id) - len(listed) if len(records) == limit else 0
    if more:
        print(f"{more} more calls wait. A higher --limit lists them.")
