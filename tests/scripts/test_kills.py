"""Real processes, killed with SIGKILL."""

import itertools
import os
import signal
from pathlib import Path

from tests.journal.desk import in_processes, take_no_leases
from tests.scripts.bank import Bank, Model
from tests.scripts.shop import script
from toolrail import Agent, Happened, NotHappened, ToolError, ToolExecutor, tool
from toolrail.journal.database import Database
from toolrail.scripts import run_script

TRIP = "for what in 'flight', 'hotel', 'car': book(what=what)"


def test_each_approved_refund_is_paid_once_or_reported_through_denials_edits_and_kills(tmp_path):
    counts, faults = Bank(tmp_path, orders=150).refund_through_kills(4)
    assert counts["kills"] and counts["edited"] and counts["approved"] < 150
    assert faults == dict.fromkeys(faults, 0)


def travel_agent(folder, run_id, point=lambda arm=False: None):
    def act(line):
        point()
        with Path(folder, run_id).open("a") as effects:
            print(line, file=effects)
        point()

    @tool(undo=lambda arguments, output: act(f"book.undo {arguments['what']}"))
    def book(what: str) -> None:
        if what == "car":
            point(arm=True)
            raise ToolError("None left.")
        act(f"book {what}")

    return Agent(Model(script(TRIP, atomic=True)), ToolExecutor([book, run_script], journal=Path(folder, "j.db")))


def live(folder, run_id, die_at):
    """Die at the nth point from the step that fails on: after a write to the journal, or inside an undo."""
    points, armed = itertools.count(), []

    def point(arm=False):
        if arm:
            armed.append(True)
        elif armed and next(points) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def transact(database, work, **options):
        value = commit(database, work, **options)
        point()
        return value

    agent, commit = travel_agent(folder, run_id, point), Database.transact
    Database.transact = transact
    take_no_leases()
    agent.run("go", run_id=run_id)


def test_a_booking_is_undone_exactly_once_wherever_the_undo_is_killed(tmp_path):
    settled = 0
    for point in range(11):  # Two writes up to the undo, four points in each of two undos, and the script's result.
        run_id = f"run{point}"
        assert in_processes(1, live, tmp_path, run_id, point) == [-signal.SIGKILL]
        agent = travel_agent(tmp_path, run_id)
        if (run := agent.resume(run_id)).pending:
            [call] = run.pending
            has_happened = f"{call.name} {call.arguments['arguments']['what']}" in (tmp_path / run_id).read_text()
            run = agent.resume(run_id, settle={call.key: Happened() if has_happened else NotHappened()})
            settled += 1
        effects = (tmp_path / run_id).read_text().splitlines()
        assert effects == ["book flight", "book hotel", "book.undo hotel", "book.undo flight"]
        assert "made and undone" in run.results[0].content
    assert settled == 6  # Only between an undo's claim and its result.
