"""The commands of `toolrail runs` that answer a pending call."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from cyclopts import Parameter
from jiter import from_json

from toolrail.agent import RESUMABLE
from toolrail.calls import Decision, Happened, NotHappened
from toolrail.cli.options import (
    By,
    JournalOption,
    Location,
    TemporalOptions,
    choose_journal,
    open_journal,
    operator_name,
)
from toolrail.cli.target import PolicyOption, executor_of, load_target
from toolrail.cli.terminal import describe_plan, one_line
from toolrail.errors import UsageError
from toolrail.execution import (
    Answer,
    Approve,
    Deny,
    GiveResult,
    Settle,
    decide,
    find,
    plan_of,
    plan_of_run,
    revoke_standing,
    tickets_to_deny,
)
from toolrail.journal.keys import CallKey
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.runtime.background import start_in_background
from toolrail.utils.checks import require
from toolrail.utils.digits import read_exactly


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Desk:
    """Who answers, and where.

    Args:
        target: The tools, as file.py or a module, with an optional :name. A value that you send is checked by them.
    """

    by: By = None
    journal: JournalOption = None
    target: str | None = None
    policy: PolicyOption = None


_DEFAULT = Desk()


def approve(
    key: str,
    /,
    *,
    arguments: str | None = None,
    but: Annotated[list[str] | None, Parameter(name="--except")] = None,
    standing: bool = False,
    desk: Desk = _DEFAULT,
    temporal: TemporalOptions | None = None,
) -> int:
    """Let a waiting call, or all the calls of a plan, run when it is resumed.

    A plan's key changes when the plan does, so that nobody approves calls that they were not shown.

    Args:
        key: The pending call's key, or the plan's.
        but: The key of a call of the plan to deny. It can be given several times.
        arguments: New values for its editable parameters, as a JSON object. It needs --target.
        standing: Approve the tool for the rest of the conversation too (over MCP, an hour), if it allows that.
    """
    require(arguments is None or desk.target, "--arguments needs --target, so that they can be checked")
    changes = None if arguments is None else _json("--arguments", arguments)
    require(arguments is None or isinstance(changes, dict), "--arguments must be a JSON object")
    return _record(Approve(key, changes, standing), desk, temporal, but or ())


def deny(key: str, /, *, reason: str = "", desk: Desk = _DEFAULT, temporal: TemporalOptions | None = None) -> int:
    """Refuse a waiting call, or all the calls of a plan. The model is given the reason.

    This also takes back the approval of a call that has not started.

    Args:
        key: The pending call's key, or the plan's.
        reason: What the model is told.
    """
    return _record(Deny(key, reason), desk, temporal)


def revoke(key: str, /, *, by: By = None, journal: Location = DEFAULT_PATH) -> None:
    """Take back a standing approval, by the key of a call that it was given with or has approved.

    Args:
        key: The call's key.
    """
    store = open_journal(journal)
    was_in_force = revoke_standing(store, find(store, key), operator_name(by))
    print("The standing approval is taken back." if was_in_force else "Nothing changed: there is no standing approval.")


def settle(
    key: str,
    /,
    *,
    happened: bool = False,
    not_happened: bool = False,
    do_not_run: bool = False,
    output: str | None = None,
    desk: Desk = _DEFAULT,
    temporal: TemporalOptions | None = None,
) -> int:
    """Say what came of a call whose outcome is unknown.

    Args:
        key: The pending call's key.
        happened: It took effect.
        not_happened: It took none, and no process is still on it. It will run again.
        do_not_run: With --not-happened: it is not to run again.
        output: With --happened, what the tool would have returned, as JSON.
    """
    require(happened != not_happened, "Pass either --happened or --not-happened")
    require(happened or output is None, "--output goes with --happened")
    require(not_happened or not do_not_run, "--do-not-run goes with --not-happened")
    outcome = Happened(_json("--output", output or "null")) if happened else NotHappened(run=not do_not_run)
    return _record(Settle(key, outcome), desk, temporal)


def answer(key: str, value: str, /, *, desk: Desk = _DEFAULT, temporal: TemporalOptions | None = None) -> int:
    """Give the result of a call whose tool returned Later.

    Args:
        key: The pending call's key.
        value: The result, as JSON. It needs --target.
    """
    require(desk.target, "A result needs --target, so that it can be checked")
    return _record(GiveResult(key, _json("The value", value)), desk, temporal)


def _record(reply: Answer, desk: Desk, temporal: TemporalOptions | None, denied: Collection[str] = ()) -> int:
    """Exit with 0 if the answer took hold, or if the same one stood already."""
    executor = executor_of(load_target(desk.target, policy=desk.policy)) if desk.target else None
    journal = choose_journal(desk.journal, executor)
    of_plan = _replies_to_plan(journal, reply, denied)
    require(of_plan or not denied, "--except goes with a plan")
    replies = of_plan or [reply]
    decisions = decide(journal, replies, by=operator_name(desk.by), settings=executor.settings if executor else None)
    record = find(journal, replies[0].key)
    alike = Counter((each.applied, _describe(each)) for each in decisions)
    for (applied, description), count in alike.items():
        what = f"{count:,} x a call of the plan" if of_plan else decisions[0].key
        print(one_line(f"{'' if applied else 'Nothing changed: '}{what} {description}.", None))
    if record.run_id and any(each.applied and each.status != "waiting" for each in decisions):
        _have_resumed(journal, record.run_id, record.is_undo, temporal)
    return 1 if any(each.in_conflict for each in decisions) else 0


def _have_resumed(journal: Journal, run_id: str, is_undo: bool, temporal: TemporalOptions | None) -> None:
    """Hand a run to Temporal's workers, or else print the command that resumes it."""
    run = journal.run(run_id) if is_undo else None
    workers = temporal.runs() if temporal else None
    if run and run.status not in RESUMABLE:
        print(one_line(f"To resume: toolrail runs undo {shlex.quote(run_id)} TARGET", None))
    elif workers:
        start_in_background(workers.wake(run_id)).result()
    else:
        print(one_line(f"To resume: toolrail runs resume {shlex.quote(run_id)} TARGET", None))


def _describe(decision: Decision) -> str:
    """Say which decision stands, as the end of a sentence about the call."""
    by = f" by {decision.by}" if decision.by else ""
    at = f" at {datetime.fromtimestamp(decision.at):%Y-%m-%d %H:%M:%S}" if decision.at else ""
    if decision.status == "waiting":
        return f"was approved{by}{at}, and waits for somebody else" if decision.by else "waits for an answer"
    return f"{decision.status}{at}" if decision.status in ("expired", "ended") else f"was {decision.status}{by}{at}"


def _json(what: str, text: str) -> Any:
    try:
        from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        raise UsageError(f"{what} must be JSON, so a string needs its quotes: {error}") from None
    return read_exactly(text)


def _replies_to_plan(journal: Journal, reply: Answer, denied: Collection[str]) -> list[Answer] | None:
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
