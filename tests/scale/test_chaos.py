"""The chaos benchmark, in small."""

from dataclasses import replace

import pytest

from benchmarks.chaos import Faults, Report, Strike, chaos


@pytest.mark.timeout(600)
def test_no_payment_repeats_and_no_run_is_lost(bank, redis, temporal):
    plan = Faults.restart_database, Faults.kill_after_the_money_moves, Faults.freeze
    report = chaos("write", 18, bank, redis, temporal, plan)
    assert report.broken() == {}
    assert "unknown" in report.outcomes.values()


def test_the_verdict_can_fail():
    good = Report("write", [Strike("kill", ["paid"])], {1: "completed", 2: "unknown"}, {1: 1}, {1: 1, 2: 1})
    assert good.broken() == {}
    assert replace(good, payments={1: 2}).broken() == {"paid twice": [1]}
    assert replace(good, payments={}).broken() == {"completed and not paid": [1]}
    assert replace(good, outcomes={1: "completed", 2: "running"}).broken() == {"lost or stuck": [2]}
    assert replace(good, outcomes={1: "timed out"}).broken() == {}
    assert replace(good, outcomes={1: "timed out"}, variant="idempotent").broken() == {"lost or stuck": [1]}
    assert replace(good, variant="idempotent").broken() == {"lost or stuck": [2]}
    assert replace(good, settled={1: 1, 2: 2}).broken() == {"not paid once after settling": [2]}
    assert replace(good, strikes=[Strike("kill", [])]).broken() == {"missed the payments": ["kill"]}
