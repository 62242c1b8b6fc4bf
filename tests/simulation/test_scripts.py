from collections import Counter

import pytest

from tests.simulation.scripts import ScriptWorld
from tests.simulation.world import simulate
from toolrail.scripts.earlier import EarlierWrites

SEEDS = 40


def test_the_promises_hold_for_scripts_and_undo():
    seen = Counter()
    for seed in range(SEEDS):
        observer = simulate(seed, ScriptWorld)
        assert not observer.violations, f"To replay it: python -m benchmarks.simulation --scripts --replay {seed}"
        seen += observer.seen
    assert [each for each in ("crash", "approves", "denies", "settles", "undone") if not seen[each]] == []


@pytest.mark.parametrize("seed", range(2))
def test_a_seed_replays_its_schedule(seed):
    assert simulate(seed, ScriptWorld).story() == simulate(seed, ScriptWorld).story()


def test_the_observer_notices_a_corrected_script_that_forgets_the_failed_one(monkeypatch):
    monkeypatch.setattr(EarlierWrites, "_load", lambda self: {})
    assert any(simulate(seed, ScriptWorld).violations for seed in range(SEEDS))
