"""What was erased still opens, in each route that reads it."""

from tests.support import call
from toolrail.testing import ScriptedModel

NAME = "Quillfeather"


def test_an_erased_conversation_opens_and_can_be_neither_resumed_nor_undone(office):
    model = ScriptedModel([[call("refund", cents=5, memo=NAME)], f"Refunded {NAME}.", "Hello again."])
    desk = office.serve(office.agent(model))
    ann, ada = desk["ann"], desk["ada"]
    run = ann.chat(f"I am {NAME}. " * 20, conversation="chat")
    run_id, key = run["run_id"], run["pending"][0]["key"]
    assert NAME in ada.read(f"/v1/calls/{key}")["request"]
    desk["bob"].decide(key)
    ann.run_when(run_id, "completed")
    ann.execute("pay", key="rent", memo=NAME)
    office.journal.erase(caller="ann", by="dpo")

    of_run = [f"/v1/runs/{run_id}{part}" for part in ("", "/events", "/messages", "/conversation", "/undo")]
    for path in *of_run, "/v1/runs", "/v1/calls", f"/v1/calls/{key}", "/v1/audit", "/v1/overview":
        response = ada.get(path)
        assert (response.status_code, NAME in response.text) == (200, False), path
    assert ada.read(f"/v1/calls/{key}")["decided_by"] == "bob"
    assert ann.read("/v1/calls/acme%2Fann@rent")["outcome"]["text"] == "It succeeded. Its content has been erased."
    assert ada.post(f"/v1/runs/{run_id}/resume").status_code == 409
    assert [write["can_undo"] for write in ada.read(f"/v1/runs/{run_id}/undo")["writes"]] == [False]
    undo = ada.post(f"/v1/runs/{run_id}/undo")
    assert (undo.status_code, "has been erased" in undo.text) == (409, True)
    again = ann.execute("pay", key="rent", memo=NAME)
    assert (again.status_code, "has been erased" in again.text) == (200, True)
    assert len(office.paid) == 2
    assert ann.chat("Hello", conversation="chat")["response"] == "Hello again."


def test_a_message_that_is_sent_again_after_its_erasure_gets_its_run_and_starts_nothing(office):
    ann = office.serve()["ann"]

    def send():
        return ann.post("/v1/chat", json={"message": f'pay {{"memo": "{NAME}"}}'}, headers={"Idempotency-Key": "k"})

    first = send().json()
    office.journal.erase(containing=NAME, by="dpo")
    again = send()
    assert (again.status_code, again.json()["run_id"], office.paid) == (200, first["run_id"], [NAME])
