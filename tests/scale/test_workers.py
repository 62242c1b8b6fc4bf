"""`toolrail worker` processes: how they start, share limits, stop and die."""

import signal
import subprocess
import sys

import pytest

from benchmarks import payments
from benchmarks.cluster import ROOT, Cluster, wait_for
from benchmarks.payments import script
from tests.engines import HOST, free_port
from tests.scale import shop
from tests.support import call


@pytest.fixture
def journal(postgres):
    return postgres.new_database()


@pytest.fixture
def agent(journal, bank, monkeypatch):
    monkeypatch.setenv("BANK_URL", bank.url)
    return payments.agent.replace(executor=payments.agent.executor.replace(journal=journal))


@pytest.fixture
def cluster(bank, journal, temporal_flags):
    with Cluster("benchmarks.payments", bank, "--journal", journal, *temporal_flags) as cluster:
        yield cluster


def approved(runs, agent, *calls):
    run = runs.join(agent, runs.start(agent, script(calls)), timeout=30)
    return runs.resume(agent, run, approve=[call.key for call in run.pending])


def test_a_stopped_worker_finishes_its_payment_and_leaves_the_next_to_another(cluster, runs, agent, bank, working):
    (worker,) = cluster.workers(1)
    bank.hold(1, "sent")
    run = approved(runs, agent, ("write", {"order_id": 1}), ("write", {"order_id": 2}))
    wait_for(lambda: bank.under_way(worker))
    worker.send_signal(signal.SIGTERM)
    wait_for(lambda: "Stopping" in worker.output())
    bank.release()
    assert worker.wait(30) == 0
    assert bank.rows("SELECT order_id, stage FROM attempts") == [(1, "answered")]
    assert "Traceback" not in worker.output()

    with working(agent):
        run = runs.join(agent, run, timeout=30)
    assert (run.status, [result.output for result in run.results]) == ("completed", ["paid", "paid"])
    assert bank.payments() == {1: 1, 2: 1}


def test_a_killed_workers_idempotent_payment_completes_elsewhere(cluster, runs, agent, bank, working):
    (worker,) = cluster.workers(1)
    bank.hold(1, "paid")
    run = approved(runs, agent, ("idempotent", {"order_id": 1}))
    wait_for(lambda: "paid" in bank.under_way(worker).values())
    worker.kill()
    worker.wait()
    bank.release()
    with working(agent):
        assert runs.join(agent, run, timeout=60).output == "paid"
    assert bank.rows("SELECT stage FROM attempts ORDER BY id") == [("paid",), ("answered",)]
    assert bank.payments() == {1: 1}


def test_a_worker_counts_against_the_shared_rate_limit(bank, journal, redis, runs, temporal_flags):
    limits = f"{redis.url}/1"  # Apart from other tests' counts.
    agent = shop.agent.replace(executor=shop.agent.executor.replace(journal=journal, limits=limits))
    assert all(agent.executor.execute(call("quote")).output == 42 for _ in range(9))
    with Cluster("tests.scale.shop", bank, "--journal", journal, "--limits", limits, *temporal_flags) as cluster:
        cluster.workers(1)
        run = runs.join(agent, runs.start(agent, script([("quote", {})], [("quote", {})])), timeout=30)
    assert [result.error and result.error.type for result in run.results] == [None, "rate_limit"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--temporal HOST:PORT"),
        (["--temporal", "{closed}", "--journal", "{journal}"], "is unavailable"),
        (["--temporal", "{open}"], "--journal"),
        (["--temporal", "{open}", "--deps", "benchmarks.payments:nothing"], "--deps takes module:function"),
    ],
)
def test_a_worker_that_cannot_start_says_why(options, message, journal, temporal):
    places = {"closed": f"{HOST}:{free_port()}", "open": temporal.address, "journal": journal}
    command = [sys.executable, "-m", "toolrail", "worker", "benchmarks.payments"]
    ended = subprocess.run(
        [*command, *(option.format(**places) for option in options)], cwd=ROOT, capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert message in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr


def test_a_worker_takes_a_keys_dependencies_from_the_file_of_keys(runs, journal, bank, temporal_flags, tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text('[north]\nsecret = "s"\ndeps = { account = "from the key" }\n')
    agent = shop.agent.replace(executor=shop.agent.executor.replace(journal=journal))
    with Cluster("tests.scale.shop", bank, "--journal", journal, "--keys", str(keys), *temporal_flags) as cluster:
        cluster.workers(1)
        run = runs.start(agent, script([("balance", {})]), caller="north")
        assert runs.join(agent, run, timeout=60).output == "from the key"
        namesake = runs.start(agent, script([("balance", {})]), caller="north", tenant="another")
        assert runs.join(agent, namesake, timeout=60).output == "main"
