import itertools
import signal

import pytest

from tests.journal.desk import PROCESSES, Desk, in_processes
from tests.support import assert_valid_history
from toolrail import Happened, NotHappened


def deaths(desk):
    """For each point at which a process can die, the id of a run that did."""
    for point in itertools.count():
        (code,) = in_processes(1, desk.live, f"run{point}", point)
        if code == 0:
            assert point == 26  # 11 journal writes and 2 tools, before and after each.
            return
        assert code == -signal.SIGKILL
        yield f"run{point}"


def finish(desk, agent, run_id):
    """As an operator would. Gives the run, and how many calls they had to settle."""
    run = agent.resume(run_id) if agent.executor.journal.run(run_id) else agent.run("go", run_id=run_id)
    settled = 0
    while run.status == "paused":
        doubts = {call.key: desk.check(call) for call in run.pending if call.outcome_unknown}
        settled += len(doubts)
        run = agent.resume(run_id, approve=[call.key for call in run.pending if call.needs_approval], settle=doubts)
    assert [result.output for result in run.results] == ["seen", "seen", "pay receipt", "mail receipt"]
    assert_valid_history(run.messages)
    return settled


@pytest.mark.parametrize(("reconciles", "by_hand"), [(False, 8), (True, 0)])
def test_killed_anywhere_nothing_happens_twice_and_nothing_is_lost(journal_url, tmp_path, reconciles, by_hand):
    desk = Desk(journal_url, tmp_path / "bank.db", reconciles=reconciles)
    agent, settled = desk.agent(), 0
    for run_id in deaths(desk):
        settled += finish(desk, agent, run_id)
        assert desk.effects(run_id) == ["pay", "mail"]
    assert settled == by_hand  # Only between a claim and its result: four points for each write.


def test_an_idempotent_call_runs_again_under_the_same_key(journal_url, tmp_path):
    desk = Desk(journal_url, tmp_path / "bank.db", effect="idempotent")
    agent = desk.agent()
    assert [finish(desk, agent, run_id) for run_id in deaths(desk)] == [0] * 26
    assert desk.sql("SELECT count(*), count(DISTINCT key) FROM effects") == [(2 * 27 + 4, 2 * 27)]


def test_eight_processes_that_resume_one_approved_run_pay_once(journal_url, tmp_path):
    desk = Desk(journal_url, tmp_path / "bank.db")
    run = desk.agent().run("go", run_id="run")
    assert in_processes(8, desk.resume_with, PROCESSES.Barrier(8), "run", {"approve": [run.pending[0].key]}) == [0] * 8
    assert desk.effects("run") == ["pay", "mail"]


def test_a_settlement_delivered_eight_times_is_used_once(journal_url, tmp_path):
    desk = Desk(journal_url, tmp_path / "bank.db")
    agent = desk.agent()
    in_processes(1, desk.live, "run", 12)  # Claimed, and not yet paid.
    (pending,) = agent.resume("run").pending
    assert (pending.name, pending.outcome_unknown, desk.effects("run")) == ("pay", True, [])
    answers = {"settle": {pending.key: NotHappened()}}
    assert in_processes(8, desk.resume_with, PROCESSES.Barrier(8), "run", answers) == [0] * 8
    assert desk.effects("run") == ["pay", "mail"]
    assert agent.resume("run", settle={pending.key: Happened("other")}).results[2].output == "pay receipt"


def open_together(others, url):
    from toolrail import Journal

    others.wait()
    Journal(url).check()


def test_processes_that_start_together_migrate_once(journal_url):
    assert in_processes(6, open_together, PROCESSES.Barrier(6), journal_url) == [0] * 6
