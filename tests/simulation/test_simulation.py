from collections import Counter

import pytest

from tests.simulation import seams
from tests.simulation.world import simulate

SEEDS = 200
HAPPENINGS = "crash freeze slow lost outage interrupt effect approves denies settles answers guesses undone".split()  # noqa: SIM905


def test_the_promises_hold():
    seen = Counter()
    for seed in range(SEEDS):
        observer = simulate(seed)
        assert not observer.violations, f"To replay it: python -m benchmarks.simulation --replay {seed}"
        seen += observer.seen
    assert [each for each in HAPPENINGS if not seen[each]] == []


@pytest.mark.parametrize(
    "seed", [1491, 1588, 3519, 6304, 13393, 15519, 16501, 24154, 25741, 54622, 61200, 77016, 91346]
)
def test_rare_races(seed):
    """Races that only about one schedule in thousands has, such as a settlement between two tries."""
    assert simulate(seed).violations == []


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_replays_its_schedule(seed):
    assert simulate(seed).story() == simulate(seed).story()


@pytest.mark.slow
def test_the_observer_notices_when_a_live_worker_is_taken_for_dead(monkeypatch):
    monkeypatch.setattr(seams, "is_known_dead", lambda process: True)
    assert any(simulate(seed).violations for seed in range(SEEDS))
