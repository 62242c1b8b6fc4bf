"""A script and its plan on Temporal's workers."""

from tests.scripts.shop import REFUND_ALL, Shop


def test_a_worker_rehearses_a_script_and_finishes_it_once_approved(postgres, runs, working):
    shop = Shop()
    agent = shop.agent(REFUND_ALL, journal=postgres.new_database())
    with working(agent):
        run = runs.join(agent, runs.start(agent, "go"), timeout=60)
        assert (str(run.plan), shop.did) == ("3 x refund, 600 cents in all; none can be undone", [])
        run = runs.join(agent, runs.resume(agent, run, approve=run.pending), timeout=60)
    assert (run.results[0].output, len(shop.did)) == (3, 3)
