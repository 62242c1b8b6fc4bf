"""Two `toolrail serve` processes that share PostgreSQL and Redis."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest
from fastapi.testclient import TestClient

from benchmarks.cluster import Bank, Cluster, events_of, is_ready, wait_for
from benchmarks.payments import script
from tests.engines import HOST, Postgres, free_port
from tests.scale import shop
from toolrail.integrations.temporal import TemporalRuns
from toolrail.service import ApiKey, create_app


@pytest.fixture(scope="module")
def bank(postgres):
    with closing(Bank(postgres.new_database())) as bank:
        yield bank


@pytest.fixture(scope="module")
def database(bank):
    """The journal's server, which can go away while the bank's stays."""
    with Postgres() as database:
        yield database


@pytest.fixture(scope="module")
def replicas(bank, database, redis):
    with Cluster("tests.scale.shop", bank, "--journal", database.url, "--limits", redis.url) as cluster:
        yield cluster.replicas(2)


def execute(replica, name, key=None, **arguments):
    headers = {"Idempotency-Key": key} if key else {}
    return replica.post("/v1/tools/execute", json={"name": name, "arguments": arguments}, headers=headers)


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def chat(replica, *turns):
    return replica.post("/v1/chat", json={"message": script(*turns)})


@contextmanager
def away(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def test_replicas_that_start_together_migrate_once(bank, postgres):
    url = postgres.new_database()
    with (
        psycopg.connect(url, autocommit=True) as database,
        Cluster("tests.scale.shop", bank, "--journal", url) as cluster,
    ):
        # Hold the migration's lock until both want it, so that they really do race.
        database.execute("SELECT pg_advisory_lock(%s)", [int.from_bytes(b"toolrail")])
        with ThreadPoolExecutor() as threads:
            starting = threads.submit(cluster.replicas, 2)
            wait_for(lambda: database.execute("SELECT count(*) = 2 FROM pg_locks WHERE NOT granted").fetchone()[0])
            database.execute("SELECT pg_advisory_unlock_all()")
        assert all(map(is_ready, starting.result()))
        assert database.execute("SELECT count(*) FROM toolrail.toolrail_meta").fetchone() == (1,)


def test_a_run_started_on_one_is_approved_on_both_and_followed_on_the_other(replicas, bank):
    first, second = replicas
    run = chat(first, [("write", {"order_id": 1})]).json()
    key = run["pending"][0]["key"]
    assert key in [call["key"] for call in second.get("/v1/pending").json()["pending"]]
    with second.stream("GET", f"/v1/runs/{run['run_id']}/events") as response:
        assert all(at_once(lambda replica: replica.post(f"/v1/calls/{key}/approve").is_success, replicas))
        *_, last = events_of(response)
    assert (last["status"], last["response"], bank.payments()[1]) == ("completed", "paid", 1)


def test_an_idempotency_key_holds_across_replicas(replicas, bank):
    answers = at_once(lambda replica: execute(replica, "charge", "order-2", order_id=2), replicas * 4)
    assert [answer.json()["result"] for answer in answers] == ["paid"] * 8
    assert execute(replicas[1], "charge", "order-2", order_id=3).status_code == 422
    assert (bank.payments()[2], bank.payments().get(3)) == (1, None)


def test_any_replica_answers_any_mcp_request(replicas, bank):
    def mcp(replica, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
        *_, answer = events_of(replica.post("/mcp", json=request, headers=headers).raise_for_status())
        return answer["result"]

    first, second = replicas
    mcp(first, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
    assert "write" in [tool["name"] for tool in mcp(second, "tools/list")["tools"]]
    call = {"name": "write", "arguments": {"order_id": 4}}
    (key,) = mcp(first, "tools/call", **call)["_meta"]["toolrail/pending"]
    second.post(f"/v1/calls/{key}/approve").raise_for_status()
    assert mcp(second, "tools/call", **call)["content"][0]["text"] == "paid"
    assert bank.payments()[4] == 1


def test_two_replicas_admit_no_more_than_one_rate_limit(replicas):
    statuses = at_once(lambda replica: execute(replica, "quote").status_code, replicas * 20)
    assert Counter(statuses) == {200: 10, 429: 30}


def test_without_the_database_writes_are_refused_and_service_comes_back(replicas, database, bank):
    paused = chat(replicas[0], [("write", {"order_id": 5})]).json()
    approve = f"/v1/calls/{paused['pending'][0]['key']}/approve"
    with away(database):
        for replica in replicas:
            ready = replica.get("/ready")
            assert (ready.status_code, ready.json()["checks"]) == (503, {"journal": False, "limits": True})
            for refusal in execute(replica, "charge", order_id=6), chat(replica), replica.post(approve):
                assert (refusal.status_code, "journal is unavailable" in refusal.json()["detail"]) == (503, True)
            assert execute(replica, "get_order", order_id=6).is_success
            assert replica.get("/health").is_success
        assert not {5, 6} & bank.payments().keys()
    assert all(map(is_ready, replicas))
    replicas[1].post(approve).raise_for_status()
    wait_for(lambda: replicas[0].get(f"/v1/runs/{paused['run_id']}").json()["status"] == "completed")
    assert bank.payments()[5] == 1


def test_without_redis_limited_tools_are_refused_and_service_comes_back(replicas, redis):
    assert all(execute(replica, "stock").is_success for replica in replicas)
    with away(redis):
        for replica in replicas:
            ready, refusal = replica.get("/ready"), execute(replica, "stock")
            assert (ready.status_code, ready.json()["checks"]) == (503, {"journal": True, "limits": False})
            assert (refusal.status_code, "rate limits is unavailable" in refusal.json()["detail"]) == (503, True)
            assert execute(replica, "get_order", order_id=1).is_success
    assert all(is_ready(replica) and execute(replica, "stock").is_success for replica in replicas)


def test_without_temporal_no_run_is_started(postgres):
    nobody = TemporalRuns(f"{HOST}:{free_port()}")
    app = create_app(shop.agent, keys=[ApiKey("shop", "dummy")], journal=postgres.new_database(), temporal=nobody)
    with TestClient(app, headers={"Authorization": "Bearer dummy"}) as replica:
        ready, refusal = replica.get("/ready"), chat(replica)
        assert (ready.status_code, ready.json()["checks"]) == (503, {"journal": True, "temporal": False})
        assert (refusal.status_code, "Temporal is unavailable" in refusal.json()["detail"]) == (503, True)
        assert replica.get("/v1/runs").json()["runs"] == []
        assert execute(replica, "get_order", order_id=1).is_success


def test_a_workers_run_is_followed_and_cancelled_from_another_replica(postgres, bank, temporal_flags):
    with Cluster("tests.scale.shop", bank, "--journal", postgres.new_database(), *temporal_flags) as cluster:
        first, second = cluster.replicas(2)
        (worker,) = cluster.workers(1)
        bank.hold(7, "sent")
        prompt = script([("get_order", {"order_id": 7})], [("charge", {"order_id": order}) for order in (7, 8)])
        with first.stream("POST", "/v1/chat", json={"message": prompt, "stream": True}) as response:
            run = f"/v1/runs/{next(events_of(response))['run_id']}"
        with second.stream("GET", f"{run}/events") as response:
            events = events_of(response)
            assert next(event for event in events if event["type"] == "result")["name"] == "get_order"
            wait_for(lambda: bank.under_way(worker))
            second.post(f"{run}/cancel").raise_for_status()
            bank.release()
            *_, last = events
        assert last["status"] == first.get(run).json()["status"] == "cancelled"
        worker.terminate()
        worker.wait(30)
    assert bank.rows("SELECT order_id, stage FROM attempts WHERE order_id IN (7, 8)") == [(7, "answered")]
