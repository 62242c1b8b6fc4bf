"""What both protocols share: answers, and Stop, which the server cannot tell from a lost connection."""

from contextlib import contextmanager

import pytest

from tests.service.server import events_of
from tests.support import eventually


def request(protocol, thread, text):
    if protocol == "vercel":
        return {"id": thread, "messages": [{"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}]}
    return {"threadId": thread, "runId": "r", "messages": [{"id": text, "role": "user", "content": text}]}


def two_writes(name):
    return f'transfer {{"gate": "{name}"}}\npay {{"memo": "{name}"}}'


@contextmanager
def hung_up_in_a_write(server, client, protocol, name):
    """Gives the run's id while the first of its two writes is still running."""
    with client.stream("POST", f"/v1/{protocol}", json=request(protocol, name, two_writes(name))):
        eventually(lambda: server.count(f"began {name}"))
    run_id = client.get(f"/v1/conversations/{name}").json()["run_id"]
    assert "stopped" in client.run_when(run_id, "failed")["detail"]
    yield run_id
    server.release(name)
    eventually(lambda: client.get(f"/v1/runs/{run_id}").json()["calls"][0]["state"] == "done")


@pytest.mark.parametrize("protocol", ["vercel", "ag-ui"])
def test_after_stop_no_write_starts_and_the_next_message_is_taken(server, ann, protocol):
    name = f"stop-{protocol}"
    with hung_up_in_a_write(server, ann, protocol, name) as run_id:
        pass
    assert "Never mind" in ann.post(f"/v1/{protocol}", json=request(protocol, name, "Never mind")).text
    assert ann.get(f"/v1/runs/{run_id}").json()["status"] == "cancelled"
    assert (server.count(f"ended {name}"), server.count(f"pay {name}")) == (1, 0)


def test_a_vercel_page_picks_its_run_up_again(server, ann, npm_client):
    with hung_up_in_a_write(server, ann, "vercel", "lost") as run_id:
        pass
    assert ann.get("/v1/vercel/lost/stream", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert server.client("bob").get("/v1/vercel/lost/stream").status_code == 204
    (message,) = npm_client("vercel.mjs", "ann", conversation="lost")(pickUp=True)["messages"]
    outputs = [part["output"] for part in message["parts"] if "output" in part]
    assert (message["id"], outputs) == (run_id, ["transferred", "paid lost"])
    assert (server.count("began lost"), server.count("pay lost")) == (1, 1)
    assert ann.get("/v1/vercel/lost/stream").status_code == 204


def test_an_ag_ui_page_picks_its_run_up_while_the_write_still_runs(server, ann):
    with hung_up_in_a_write(server, ann, "ag-ui", "cut") as run_id:
        events = ann.get(f"/v1/runs/{run_id}").json()["events"]
        first = next(event for event in events if event["type"] == "call_started")
        known = {"id": first["id"], "type": "function", "function": {"name": "transfer", "arguments": "{}"}}
        body = request("ag-ui", "cut", two_writes("cut"))
        body["messages"].append({"id": "a", "role": "assistant", "content": "On it.", "toolCalls": [known]})
        with ann.stream("POST", "/v1/ag-ui", json=body) as response:
            server.release("cut")
            shown = list(events_of(response))
    assert [event["toolCallName"] for event in shown if event["type"] == "TOOL_CALL_START"] == ["pay"]
    assert [event["content"] for event in shown if event["type"] == "TOOL_CALL_RESULT"] == ["transferred", "paid cut"]
    assert (shown[-1]["result"], server.count("began cut"), server.count("pay cut")) == ("Done: paid cut", 1, 1)


def answers(protocol, thread, *verdicts):
    if protocol == "vercel":
        part = {"type": "tool-refund", "state": "approval-responded"}
        parts = [part | {"approval": {"id": key, "approved": is_yes}} for key, is_yes in verdicts]
        return {"id": thread, "messages": [{"id": "a", "role": "assistant", "parts": parts}]}
    resume = [{"interruptId": key, "status": "resolved", "payload": {"approved": is_yes}} for key, is_yes in verdicts]
    return {"threadId": thread, "runId": "r", "messages": [], "resume": resume}


@pytest.mark.parametrize("protocol", ["vercel", "ag-ui"])
def test_a_denial_takes_back_anothers_approval_and_may_be_sent_again(office, protocol):
    agent = office.agent()
    cy = office.serve(agent)["cy"]
    cy.chat('refund {"cents": 5}\nrefund {"cents": 9900}', conversation="c")
    first, second = (call.key for call in agent.executor.pending())
    agent.executor.approve(second, by="bob")
    body = answers(protocol, "c", (first, True), (second, False))
    assert [cy.post(f"/v1/{protocol}", json=body).status_code for _ in range(2)] == [200, 200]
    assert [cents for cents, *_ in office.paid] == [5]
    assert [(verdict.type, verdict.by) for verdict in office.journal.call(second).verdicts] == [
        ("approved", "bob"),
        ("denied", "cy"),
    ]


def test_a_vercel_message_that_both_denies_and_approves_a_call_denies_it(office):
    cy = office.serve()["cy"]
    key = cy.chat('refund {"cents": 5}', conversation="c")["pending"][0]["key"]
    cy.post("/v1/vercel", json=answers("vercel", "c", (key, False), (key, True)))
    assert (office.paid, office.journal.call(key).state) == ([], "denied")
