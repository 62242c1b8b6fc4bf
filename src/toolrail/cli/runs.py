"""`toolrail runs`: the journal, from a terminal."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

import sqlalchemy as sa
from cyclopts import App, Parameter

from toolrail.agent.run import Status
from toolrail.agent.storage import load_state
from toolrail.calls import Happened, NotHappened
from toolrail.checks import require
from toolrail.cli import chat
from toolrail.cli.target import load_target, require_agent
from toolrail.cli.temporal_options import TemporalOptions
from toolrail.cli.terminal import describe_pending, in_full, one_line, printable
from toolrail.errors import UsageError
from toolrail.execution import decisions
from toolrail.journal.records import CallRecord
from toolrail.journal.store import DEFAULT_PATH, KEEP_SECONDS, Journal, PendingFilter
from toolrail.runtime.background import start_in_background

app = App(name="runs", help="Look at stored runs, and decide on pending calls.")

_JOURNAL = Parameter(env_var="TOOLRAIL_JOURNAL", help="The journal's file or URL.")
Location = Annotated[str, _JOURNAL]
Flag = Annotated[bool, Parameter(negative="")]

_MAX_ROWS = 2**31 - 1  # The most that every database takes as a limit.
_DAY = 24 * 3600
_STATES = {"ready": "cleared to run", "waiting": "waiting for approval", "unknown": "in doubt"}


@app.command(name="list")
def list_runs(*, journal: Location = DEFAULT_PATH, status: Status | None = None, limit: int = 20) -> None:
    """The latest runs, and every call that waits for a person."""
    require(limit > 0, "--limit must be above 0")
    store = _open(journal)
    for run in store.runs(status=status, limit=min(limit, _MAX_ROWS)):
        print(
            one_line(
                f"{run.id}  {datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}  {run.status:<14} {run.title}", None
            )
        )
    _show_pending(store.pending())


@app.command
def show(run_id: str, /, *, journal: Location = DEFAULT_PATH) -> None:
    """A run's conversation, and what it waits for."""
    store = _open(journal)
    run = load_state(store, run_id).to_run()
    print(f"{one_line(run.id)}: {run.status}, {run.usage.total_tokens} tokens")
    for message in run.messages:
        if message["content"]:
            print(f"{message['role']}: {printable(str(message['content']))}".replace("\n", "\n    "))
        for call in message.get("tool_calls", ()) if message["role"] == "assistant" else ():
            print(in_full(f"call: {call['function']['name']} {call['function']['arguments']}"))
    _show_pending(store.pending(PendingFilter(run_id=run_id)))


@app.command
def approve(key: str, /, *, journal: Location = DEFAULT_PATH, temporal: TemporalOptions | None = None) -> int:
    """Let a waiting call run when its run is resumed."""
    return _decide(journal, decisions.Approve(key), temporal)


@app.command
def deny(
    key: str, /, *, reason: str = "", journal: Location = DEFAULT_PATH, temporal: TemporalOptions | None = None
) -> int:
    """Refuse a waiting call. The model is given the reason."""
    return _decide(journal, decisions.Deny(key, reason), temporal)


@app.command
def settle(
    key: str,
    /,
    *,
    happened: Flag = False,
    not_happened: Flag = False,
    output: str = "null",
    journal: Location = DEFAULT_PATH,
    temporal: TemporalOptions | None = None,
) -> int:
    """Say what came of a call whose outcome is unknown.

    Args:
        key: The pending call's key.
        happened: It took effect.
        not_happened: It took none, and no process is still on it. It will run again.
        output: With --happened, what the tool would have returned, as JSON.
    """
    require(happened != not_happened, "Pass either --happened or --not-happened")
    try:
        outcome = Happened(json.loads(output)) if happened else NotHappened()
    except ValueError as error:
        raise UsageError(f"--output must be JSON, so a string needs its quotes: {error}") from None
    return _decide(journal, decisions.Settle(key, outcome), temporal)


@app.command
def resume(
    run_id: str,
    target: str,
    /,
    *,
    journal: Annotated[str | None, _JOURNAL] = None,
    model: str | None = None,
    base_url: str | None = None,
) -> int:
    """Go on with a run from its last recorded step, using TARGET's tools, and its journal unless one is given."""
    agent = require_agent(load_target(target), model, base_url)
    if journal or not agent.executor.journal:
        agent = agent.replace(executor=agent.executor.replace(journal=_open(journal or DEFAULT_PATH)))
    return 0 if chat.show(agent.stream_resume(run_id)).status == "completed" else 1


@app.command
def prune(*, days: float = KEEP_SECONDS / _DAY, journal: Location = DEFAULT_PATH) -> None:
    """Delete the runs and keys that ended more than --days ago. What is unsettled stays.

    A pruned key is new again, so keep more days than any client goes on retrying.
    """
    require(days >= 0, "--days must be 0 or more")
    runs, keys = _open(journal).prune(days * _DAY)
    print(f"Deleted {runs} runs and {keys} keys.")


def _open(location: str) -> Journal:
    file = _file_of(location)
    if file is not None and not Path(file).expanduser().is_file():
        raise UsageError(f"There is no journal at {location}. Pass --journal, or set TOOLRAIL_JOURNAL.")
    return Journal(location)


def _file_of(location: str) -> str | None:
    """None for a database server, and for a URL that `Journal` will refuse."""
    if "://" not in location:
        return location
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        return None
    return url.database if url.get_backend_name() == "sqlite" else None


def _show_pending(records: list[CallRecord]) -> None:
    for pending in (record.pending for record in records):
        print(f"Waits for {pending.waits_for}: {one_line(pending.key, None)}  {describe_pending(pending)}")


def _decide(location: str, reply: decisions.Reply, temporal: TemporalOptions | None) -> int:
    journal = _open(location)
    (decision,) = decisions.decide(journal, [reply])
    record, took_hold = decisions.find(journal, reply.key), decision.applied
    state = _STATES.get(record.state, record.state)
    print(f"{'' if took_hold else 'Nothing changed: '}{one_line(record.ticket, None)} is {state}.")
    if took_hold and record.run_id:
        if runs := temporal and temporal.runs():
            start_in_background(runs.wake(record.run_id)).result()
        else:
            print(f"To go on: toolrail runs resume {one_line(record.run_id, None)} TARGET")
    return 0 if took_hold else 1
