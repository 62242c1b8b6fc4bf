import os
import sys

from tests.service.desk import SECRET
from tests.service.server import Server

SCRIPTED = """
from tests.service import desk
from toolrail import Agent, ToolExecutor
from toolrail.scripts import run_script

agent = Agent(desk.Clerk(), ToolExecutor([*desk.TOOLS, run_script], deps={"tenant": "house"}))
"""


def parts(state, kind):
    return [part for part in state["messages"][-1]["parts"] if part["type"] == kind]


def test_its_client_holds_a_chat_with_an_approval_and_a_denial(server, npm_client):
    send = npm_client("vercel.mjs", "admin")
    assert parts(send(say="hello"), "text")[0]["text"] == "Heard hello under Be kind."
    (yes,) = parts(send(say='refund {"memo": "ui-yes"}\nrefund {"memo": "ui-no"}'), "tool-refund")
    assert (yes["state"], yes["input"], server.count("refund ui-yes")) == ("approval-requested", {"memo": "ui-yes"}, 0)

    _, no = parts(send(answers=[yes["approval"] | {"approved": True}]), "tool-refund")
    state = send(answers=[no["approval"] | {"approved": False, "reason": "No!"}])
    paid, denied = parts(state, "tool-refund")
    assert (paid["output"], denied["state"]) == ("refunded 1 for house, card ***", "output-denied")
    assert "No!" in parts(state, "text")[-1]["text"]
    assert (len(state["messages"]), state["error"], SECRET in str(state)) == (4, None, False)
    assert (server.count("refund ui-yes"), server.count("refund ui-no")) == (1, 0)

    assert parts(send(regenerate=True), "tool-refund")[0]["output"] == paid["output"]
    assert server.count("refund ui-yes") == 1


def test_a_caller_who_may_not_approve_catches_up_once_somebody_has(server, npm_client, boss):
    send = npm_client("vercel.mjs", "ann")
    (asked,) = parts(send(say='refund {"memo": "ui-boss"}'), "data-pending")
    assert not asked["data"]["may_approve"]
    assert "Somebody else must approve" in send(answers=[{"id": asked["id"], "approved": True}])["error"]
    assert server.count("refund ui-boss") == 0
    boss.post(f"/v1/calls/{asked['id']}/approve")
    assert [part["text"] for part in parts(send(), "text")][-1] == "Done: refunded 1 for acme, card ***"


def test_an_approval_is_sent_though_a_call_is_queued_behind_it_in_a_stored_turn(server, npm_client):
    send = npm_client("vercel.mjs", "admin")
    send(say='refund {"memo": "ui-stored"}\npay {"memo": "ui-queued"}')
    (asked,) = parts(send(regenerate=True), "data-pending")
    assert parts(send(answers=[{"id": asked["id"], "approved": True}]), "tool-pay")[0]["output"] == "paid ui-queued"


def test_regenerating_after_a_failure_resumes_the_run(server, npm_client):
    send = npm_client("vercel.mjs", "ann")
    error = send(say="fail ui-provider")["error"]
    assert ("provider" in error, SECRET in error) == (True, False)
    server.release("ui-provider")
    assert parts(send(regenerate=True), "text")[0]["text"] == "Heard fail ui-provider under Be kind."


def test_a_file_is_taken_as_data_and_never_fetched(server, ann):
    def send(url):
        file = {"type": "file", "mediaType": "text/plain", "filename": "a.txt", "url": url}
        message = {"id": "1", "role": "user", "parts": [file, {"type": "text", "text": "Read it"}]}
        return ann.post("/v1/vercel", json={"id": "files", "messages": [message], "trigger": "submit-message"})

    assert send(f"{server.url}/health").status_code == 422
    assert send("data:text/plain;base64,aGk=").text.endswith("data: [DONE]\n\n")
    run = ann.get(f"/v1/runs/{ann.get('/v1/conversations/files').json()['run_id']}").json()
    assert run["events"][0]["attachments"] == [{"name": "a.txt", "media_type": "text/plain"}]


def test_a_scripts_approvals_are_calls_of_their_own(npm_client, tmp_path):
    (target := tmp_path / "scripted.py").write_text(SCRIPTED)
    with Server(tmp_path, target=str(target), PYTHONPATH=os.pathsep.join(sys.path)) as server:
        send = npm_client("vercel.mjs", "admin", server)
        asked = parts(send(say='run_script {"code": "[refund(memo=memo) for memo in \'ab\']"}'), "tool-refund")
        assert [(call["input"]["memo"], call["state"]) for call in asked] == [(n, "approval-requested") for n in "ab"]
        state = send(answers=[call["approval"] | {"approved": True} for call in asked])
        calls = parts(state, "tool-refund") + parts(state, "tool-run_script")
        assert [call["state"] for call in calls] == ["output-available"] * 3
        assert (server.count("refund a"), server.count("refund b")) == (1, 1)
