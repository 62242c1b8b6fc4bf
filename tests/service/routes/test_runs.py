import pytest

from tests.service.desk import SECRET
from tests.service.server import events_of
from tests.support import eventually


def test_chat_answers_with_the_runs_id_status_and_usage(ann):
    answer = ann.chat("whoami {}").json()
    assert answer["response"] == 'Done: {"caller":"ann","tenant":"acme"}'
    assert (answer["status"], answer["usage"]["total_tokens"]) == ("completed", 10)
    run = ann.get(f"/v1/runs/{answer['run_id']}").json()
    kinds = ["run_started", "text", "call_started", "result", "text", "run_ended"]
    assert [event["type"] for event in run["events"]] == kinds


def test_chat_goes_on_from_an_earlier_run(ann, bob):
    first = ann.chat("one", system_prompt="Be brief.").json()["run_id"]
    assert ann.chat("two", previous_run_id=first).json()["response"] == "Heard one | two under Be kind.\n\nBe brief."
    assert bob.chat("two", previous_run_id=first).status_code == 404
    assert "Be kind" not in ann.get(f"/v1/runs/{ann.chat('add {}').json()['run_id']}").text


def test_a_stream_has_text_calls_and_progress(ann):
    with ann.stream("POST", "/v1/chat", json={"message": "whoami {}", "stream": True}) as response:
        events = list(events_of(response))
    kinds = ["run_started", "text", "call_started", "progress", "result", "text", "text", "run_ended"]
    assert [event["type"] for event in events] == kinds
    assert events[5]["text"] + events[6]["text"] == events[7]["response"]


def test_a_providers_failure_is_502_and_can_be_resumed(server, ann):
    response = ann.chat("fail provider-back")
    assert (response.status_code, response.json()["type"]) == (502, "provider")
    assert SECRET not in response.text
    with ann.stream("POST", "/v1/chat", json={"message": "fail always", "stream": True}) as stream:
        last = list(events_of(stream))[-1]
    assert (last["type"], last["status"], SECRET in str(last)) == ("error", 502, False)

    server.release("provider-back")
    run_id = response.json()["run_id"]
    assert ann.post(f"/v1/runs/{run_id}/resume").status_code == 202
    ann.run_when(run_id, "completed")
    assert ann.post(f"/v1/runs/{run_id}/resume").status_code == 409


def test_a_paused_run_goes_on_once_it_is_decided(server, ann, boss):
    held = ann.chat('refund {"memo": "yes"}\nrefund {"memo": "no"}')
    run_id, yes = held.json()["run_id"], held.json()["pending"][0]["key"]
    assert (held.status_code, held.json()["response"]) == (202, None)
    assert ann.chat("more", previous_run_id=run_id).status_code == 409
    assert boss.get(f"/v1/runs/{run_id}").status_code == 404

    with ann.stream("GET", f"/v1/runs/{run_id}/events?after=1") as response:
        events = events_of(response)
        assert next(events)["type"] == "run_paused"
        boss.post(f"/v1/calls/{yes}/approve")
        paid, paused_again = next(events), next(events)
        boss.post(f"/v1/calls/{paused_again['pending'][0]['key']}/deny", json={"reason": "Once is enough."})
        rest = list(events)
    assert "Once is enough." in rest[-1]["response"]
    assert paid["output"] == "refunded 1 for acme, card ***"
    assert (server.count("refund yes"), server.count("refund no")) == (1, 0)
    assert SECRET not in ann.get(f"/v1/runs/{run_id}").text + ann.get(f"/v1/calls/{yes}").text


def test_a_cancelled_runs_call_can_no_longer_be_approved(server, ann, bob, boss):
    held = ann.chat('refund {"memo": "cancelled"}').json()
    assert bob.post(f"/v1/runs/{held['run_id']}/cancel").status_code == 404
    assert ann.post(f"/v1/runs/{held['run_id']}/cancel").json()["status"] == "cancelled"
    assert boss.post(f"/v1/calls/{held['pending'][0]['key']}/approve").status_code == 409
    assert server.count("refund cancelled") == 0


def test_cancelling_lets_the_running_write_finish_and_starts_no_other(server, ann):
    run_id = ann.start_chat('transfer {"gate": "cancel"}\npay {"memo": "after-cancel"}')
    eventually(lambda: server.count("began cancel"))
    assert ann.post(f"/v1/runs/{run_id}/cancel").json()["status"] == "cancelled"
    server.release("cancel")
    eventually(lambda: {call["state"] for call in ann.get(f"/v1/runs/{run_id}").json()["calls"]} == {"done"})
    assert (server.count("ended cancel"), server.count("pay after-cancel")) == (1, 0)


def test_cancelling_does_not_wait_for_the_model(server, ann):
    with ann.stream("POST", "/v1/chat", json={"message": "think forever", "stream": True}) as response:
        events = events_of(response)
        run_id = next(events)["run_id"]
        eventually(lambda: server.count("thinking forever"))
        ann.post(f"/v1/runs/{run_id}/cancel")
        assert [(event["type"], event["status"]) for event in events] == [("run_ended", "cancelled")]


def test_a_run_outlives_its_client(server, ann):
    run_id = ann.start_chat("think alone")
    server.release("alone")
    assert ann.run_when(run_id, "completed")["response"] == "Thought."


def test_a_run_is_kept_to_its_keys_tools(server, bob):
    assert "There is no tool named 'pay'" in bob.chat('pay {"memo": "by-bob"}').json()["response"]
    assert server.count("pay by-bob") == 0


def test_runs_are_listed_in_pages_for_their_own_caller(admin, ann, bob):
    made = [bob.chat(f"page {n}").json()["run_id"] for n in range(3)]
    first = bob.get("/v1/runs?limit=2").json()
    second = bob.get("/v1/runs", params={"after": first["next"]}).json()
    assert [run["run_id"] for run in first["runs"] + second["runs"]][:3] == made[::-1]
    assert second["next"] is None
    assert made[0] not in ann.get("/v1/runs").text
    assert made[0] in admin.get("/v1/runs?status=completed").text
    assert made[0] not in admin.get("/v1/runs?status=paused").text


def test_text_that_is_not_unicode_does_not_break_a_run(ann):
    body, headers = b'{"message": "half \\ud83d"}', {"Content-Type": "application/json"}
    assert ann.post("/v1/chat", content=body, headers=headers).status_code == 422


@pytest.mark.parametrize("body", [b'{"message": "\xff"}', b"[" * 9000, b"1" * 9000], ids=["bytes", "depth", "digits"])
def test_a_body_that_cannot_be_parsed_is_not_valid(ann, body):
    response = ann.post("/v1/chat", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["type"]) == (422, "validation")


def test_a_body_sent_as_a_form_is_told_what_to_change(ann):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # As `curl -d` sends it.
    assert "application/json" in ann.post("/v1/chat", content=b'{"message": "hi"}', headers=headers).json()["detail"]
