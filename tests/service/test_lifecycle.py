"""Stopping, being killed, and starting again on the same journal."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from socket import create_connection

import httpx2
import pytest

from tests.service.server import Host, Server, events_of
from tests.support import eventually
from toolrail.service import bodies
from toolrail.service.errors import Problem

TILL = str(Path(__file__).with_name("till.py"))
PAY_AND_WAIT = 'pay {"memo": "rent"}\nwait {"gate": "open"}'


def is_stopping(client):
    try:
        return client.get("/v1/me").status_code == 503
    except httpx2.TransportError:
        return True


def test_a_kill_loses_nothing_and_repeats_nothing(tmp_path):
    with Server(tmp_path) as first:
        ann = first.client("ann")
        ann.execute("pay", "bill", memo="bill")
        held = ann.execute("refund", memo="call").json()["key"]
        paused = ann.chat('refund {"memo": "run"}').json()
        thinking = ann.start_chat("think thought")
        writing = ann.start_chat('transfer {"gate": "torn"}')
        eventually(lambda: first.count("thinking thought") and first.count("began torn"))
        first.stop(signal.SIGKILL)

    with Server(tmp_path) as second:
        ann, admin = second.client("ann"), second.client("admin")
        assert ann.execute("pay", "bill", memo="bill").json()["result"] == "paid bill"
        second.release("thought")
        assert ann.run_when(thinking, "completed")["response"] == "Thought."

        for key in held, paused["pending"][0]["key"]:
            admin.post(f"/v1/calls/{key}/approve")
        ann.call_when(held, "done")
        assert "for acme" in ann.run_when(paused["run_id"], "completed")["response"]

        (doubt,) = ann.run_when(writing, "paused")["pending"]
        assert doubt["waits_for"] == "outcome"
        admin.post(f"/v1/calls/{doubt['key']}/settle", json={"happened": True, "output": "it went out"})
        assert ann.run_when(writing, "completed")["response"] == "Done: it went out"
        assert [second.count(effect) for effect in ("pay bill", "refund call", "refund run", "began torn")] == [1] * 4


@pytest.mark.parametrize(("kind", "how"), [(Server, signal.SIGTERM), (Server, signal.SIGINT), (Host, signal.SIGTERM)])
def test_a_stop_lets_running_writes_finish_and_leaves_the_rest_for_the_next_start(tmp_path, kind, how):
    with kind(tmp_path) as first, ThreadPoolExecutor() as pool:
        ann = first.client("ann")
        thinking = ann.start_chat("think thought")
        writing = ann.start_chat('transfer {"gate": "run"}\npay {"memo": "later"}')
        answer = pool.submit(ann.execute, "transfer", gate="call")
        eventually(lambda: all(map(first.count, ["thinking thought", "began run", "began call"])))
        first.process.send_signal(how)
        eventually(lambda: is_stopping(ann))
        first.release("call")
        assert answer.result().json()["result"] == "transferred"
        first.release("run")
        first.process.wait(30)
        assert first.count("ended run") == 1
        assert kind is Host or first.count("pay later") == 0  # A host says that it is stopping only at the end.

    with kind(tmp_path) as second:
        ann = second.client("ann")
        second.release("thought")
        assert ann.run_when(thinking, "completed")["response"] == "Thought."
        assert ann.run_when(writing, "completed")["response"] == "Done: paid later"
        assert (second.count("began run"), second.count("pay later")) == (1, 1)


@pytest.mark.parametrize(
    ("reader", "path", "payments"), [(None, "", 1), ("admin", "", 1), ("ann", "", 2), ("ann", "/events", 2)]
)
def test_a_message_with_no_key_is_a_retry_after_a_kill_until_its_caller_reads_the_answer(
    tmp_path, reader, path, payments
):
    with Server(tmp_path, target=TILL) as first, Server(tmp_path, target=TILL) as second:
        run_id = first.client("ann").start_chat(PAY_AND_WAIT)
        eventually(lambda: first.count("waiting open"))
        first.stop(signal.SIGKILL)
        second.release("open")
        ann = second.client("ann")
        if reader:
            second.client("admin").run_when(run_id, "completed")
            assert "completed" in second.client(reader).get(f"/v1/runs/{run_id}{path}").text
        assert (ann.chat(PAY_AND_WAIT).json()["status"], second.count("pay rent")) == ("completed", payments)
        ann.chat(PAY_AND_WAIT)
        assert second.count("pay rent") == payments + 1


def test_or_gets_it_by_sending_its_key_again(tmp_path):
    keyed = {"json": {"message": PAY_AND_WAIT, "stream": True}, "headers": {"Idempotency-Key": "rent"}}
    with Server(tmp_path, target=TILL) as first, Server(tmp_path, target=TILL) as second:
        with first.client("ann").stream("POST", "/v1/chat", **keyed) as response:
            run_id = next(events_of(response))["run_id"]
        eventually(lambda: first.count("waiting open"))
        first.stop(signal.SIGKILL)
        second.release("open")
        second.client("admin").run_when(run_id, "completed")
        ann = second.client("ann")
        assert ("completed" in ann.post("/v1/chat", **keyed).text, second.count("pay rent")) == (True, 1)
        ann.chat(PAY_AND_WAIT)
        assert second.count("pay rent") == 2


def test_a_message_whose_twin_is_still_being_answered_is_a_new_one(tmp_path):
    with Server(tmp_path, target=TILL) as server:
        ann = server.client("ann")
        runs = [ann.start_chat(PAY_AND_WAIT) for _ in range(2)]
        eventually(lambda: server.count("pay rent") == 2)
        server.release("open")
        for run_id in runs:
            ann.run_when(run_id, "completed")
        ann.chat(PAY_AND_WAIT)
        assert server.count("pay rent") == 3


def test_work_over_the_limit_is_refused_at_once(tmp_path):
    with Server(tmp_path, "--max-in-flight", "1") as server, ThreadPoolExecutor() as pool:
        admin = server.client("admin")
        answer = pool.submit(admin.execute, "transfer", gate="busy")
        eventually(lambda: server.count("began busy"))
        refusal, health = admin.execute("add", a=1, b=1), admin.get("/health")
        server.release("busy")
        assert (refusal.status_code, refusal.json()["type"], refusal.headers["Retry-After"]) == (429, "busy", "1")
        assert (health.status_code, answer.result().status_code) == (200, 200)
        eventually(lambda: admin.execute("add", a=1, b=1).status_code == 200)


def test_it_works_mounted_in_an_app_that_passes_on_no_lifespan(tmp_path):
    with Host(tmp_path, "--no-lifespan") as host:
        nobody, ann = host.client(), host.client("ann")
        assert nobody.get(host.url.removesuffix("ops/tools")).json() == "the shop"
        assert (nobody.get("/health").status_code, nobody.execute("add", a=1, b=2).status_code) == (200, 401)
        assert ann.execute("add", a=1, b=2).json()["result"] == 3
        assert ann.chat('add {"a": 1, "b": 2}').json()["response"] == "Done: 3"
        assert ann.get("/openapi.json").json()["servers"] == [{"url": "/ops/tools"}]
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        assert (
            "whoami" in ann.post("/mcp", json=listing, headers={"Accept": "application/json, text/event-stream"}).text
        )


def test_one_callers_streams_and_stalled_bodies_do_not_shut_out_an_approver(tmp_path):
    with Server(tmp_path, "--max-in-flight", "2") as server:
        ann, url = server.client("ann"), httpx2.URL(server.url)
        run = ann.chat('refund {"memo": "crowded"}').json()
        head = "POST /v1/chat HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ann-key\r\nContent-Length: 9\r\n"
        with ann.stream("GET", f"/v1/runs/{run['run_id']}/events"), create_connection((url.host, url.port)) as stalled:
            stalled.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert stalled.recv(100).startswith(b"HTTP/1.1 100")  # It has been let in.
            assert ann.get("/v1/me").status_code == 429
            assert server.client("boss").post(f"/v1/calls/{run['pending'][0]['key']}/approve").status_code == 200


def test_a_body_that_stalls_is_given_up(monkeypatch):
    monkeypatch.setattr(bodies, "STALL_SECONDS", 0)
    with pytest.raises(Problem) as refusal:
        asyncio.run(bodies.Body(asyncio.Queue().get, bodies.BodyLimits(100), "/", b"9").read())
    assert refusal.value.status == 408
