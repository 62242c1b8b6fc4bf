"""A script's plan as one thing in `toolrail runs`, and the commands that end a run."""

import shlex
from collections.abc import Collection, Iterator
from typing import Annotated

from toolrail.agent import Agent
from toolrail.cli.operator import By, operator_name
from toolrail.cli.options import JOURNAL, load_deps, open_journal
from toolrail.cli.target import PolicyOption, executor_of, load_target
from toolrail.cli.terminal import describe_wait, in_full, one_line
from toolrail.errors import UsageError
from toolrail.execution import Answer, Approve, Deny, Plan, plan_of, plan_of_run, tickets_to_deny
from toolrail.journal.keys import CallKey
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.testing import ScriptedModel


def cancel(
    run_id: str,
    target: str,
    /,
    *,
    by: By = None,
    journal: Annotated[str | None, JOURNAL] = None,
    policy: PolicyOption = None,
) -> None:
    """End a run. A call that is running finishes, and no other starts. What it has written stays.

    Args:
        run_id: The run.
        target: Its tools, as file.py or a module, with an optional :name. Its journal is used unless one is given.
        by: Your name, for the record. The default is the user who runs this command.
    """
    run = _agent_without_model(target, policy, journal).cancel(run_id, by=operator_name(by))
    print(in_full(f"{run.id}: {run.status}"))


def undo(
    run_id: str,
    target: str,
    /,
    *,
    by: By = None,
    journal: Annotated[str | None, JOURNAL] = None,
    deps: str | None = None,
    policy: PolicyOption = None,
) -> int:
    """End a run, and take back its writes, newest first. Exits with 0 if none is left. It can be repeated.

    Args:
        run_id: The run.
        target: Its tools, as file.py or a module, with an optional :name. Its journal is used unless one is given.
        by: Your name, for the record. The default is the user who runs this command.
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


def _agent_without_model(target: str, policy: PolicyOption, journal: str | None) -> Agent[str]:
    executor = executor_of(load_target(target, policy=policy))
    if journal or not executor.journal:
        executor = executor.replace(journal=open_journal(journal or DEFAULT_PATH))
    return Agent(ScriptedModel([]), executor)


def describe_plan(plan: Plan) -> Iterator[str]:
    """Give the lines that show a plan in a terminal."""
    yield f"A plan of {len(plan.pending):,} calls waits for approval:"
    yield from (f"    {in_full(line)}" for line in (*map(str, plan.tools), *plan.warnings))
    yield one_line(f"To approve them all: toolrail runs approve {shlex.quote(plan.ticket)}", None)


def replies_to_plan(journal: Journal, reply: Answer, denied: Collection[str] = ()) -> list[Answer] | None:
    """Turn an approval or a denial of a plan into one for each of its calls. None if its key names no plan."""
    key = CallKey.of_plan_ticket(reply.key)
    record = journal.call(reply.key)
    if not isinstance(reply, Approve | Deny) or (record and record.state != "delegated"):
        return None
    # A plan's name, the key of its script and the id of its run all find it.
    plan = plan_of(journal, key or reply.key) or plan_of_run(journal, reply.key)
    if not (plan or (key and journal.call(key))):
        return None
    tickets = tickets_to_deny(journal, plan.key if plan else str(key))
    if isinstance(reply, Deny) and tickets:
        return [Deny(ticket, reply.reason) for ticket in tickets]
    if isinstance(reply, Deny) or plan is None:
        raise UsageError("Nothing of this plan waits any more.")
    if reply.key != plan.ticket:
        print(*describe_plan(plan), sep="\n")
        raise UsageError("The plan has changed." if key else "A plan is approved by the name that is shown above.")
    if reply.arguments is not None or reply.standing:
        raise UsageError("--arguments and --standing go with one call: give that call's key.")
    strangers = set(denied).difference(call.key for call in plan.pending)
    if strangers:
        raise UsageError(f"{min(strangers)!r} is not a waiting call of this plan.")
    return [Deny(call.key) if call.key in denied else Approve(call.key) for call in plan.pending]
