"""Slack's own SDK against a stand-in for its API on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import pytest
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from tests.service.office import PEOPLE
from tests.service.server import Server
from tests.support import call, eventually
from toolrail import ToolExecutor, UsageError
from toolrail.scripts import run_script
from toolrail.service import Caller, Slack
from toolrail.service.slack import clicks

SECRET = "a-dummy-signing-secret"
APPROVERS = {"U-BOB": PEOPLE["bob"], "U-CY": PEOPLE["cy"], "U-ANN": PEOPLE["ann"], "U-OTHER": PEOPLE["other-ann"]}


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        workspace, text = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        given = json.loads(text) if "json" in self.headers["Content-Type"] else dict(parse_qsl(text))
        assert self.headers["Authorization"] == "Bearer xoxb-dummy"
        for block in Block.parse_all(given.get("blocks", [])):
            block.validate_json()
        answer = {"ok": True, "channel": given["channel"], "ts": str(len(workspace.cards))}
        if workspace.errors:
            answer = {"ok": False, "error": workspace.errors.pop()}
        elif self.path.endswith("chat.postMessage"):
            workspace.cards.append(given)
        elif self.path.endswith("chat.update"):
            workspace.cards[int(given["ts"])] = given
        else:
            workspace.whispers.append((given["user"], given["text"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Workspace(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Api)
        self.url, self.cards, self.whispers, self.errors = f"http://127.0.0.1:{self.server_port}/api/", [], [], []

    def slack(self, approvers=APPROVERS):
        return Slack("xoxb-dummy", SECRET, "C1", approvers, base_url=self.url)

    def card_with(self, words, number=0):
        return eventually(lambda: words in json.dumps(self.cards[number : number + 1]) and self.cards[number])


def buttons(card):
    return {each["action_id"]: each for block in card["blocks"] for each in block.get("elements", ())}


def click(client, user, button, secret=SECRET, age=0):
    body = urlencode({"payload": json.dumps({"type": "block_actions", "user": {"id": user}, "actions": [button]})})
    sent = str(int(time.time() - age))
    signature = SignatureVerifier(secret).generate_signature(timestamp=sent, body=body)
    headers = {"X-Slack-Request-Timestamp": sent, "X-Slack-Signature": signature}
    return client.post("/slack/actions", content=body, headers=headers).status_code


@pytest.fixture
def workspace(monkeypatch):
    monkeypatch.setattr(clicks, "REFRESH_SECONDS", 0.02)
    with Workspace() as workspace:
        threading.Thread(target=workspace.serve_forever, args=[0.01]).start()
        yield workspace
        workspace.shutdown()


@pytest.fixture
def desk(workspace, office):
    agent = office.agent(tools=[*office.tools, run_script])
    return office.serve(agent, on_pending=workspace.slack(), public_url="http://testserver")


def test_a_click_approves_once_and_the_card_says_what_came_of_it(office, workspace, desk):
    run = desk["ann"].chat('refund {"cents": 500}')
    card = workspace.card_with("Refund 500 cents")
    assert "http://testserver/#/inbox/" in str(card)
    assert [click(desk["-"], "U-BOB", buttons(card)["approve"]) for _ in range(2)] == [200, 200]
    desk["ann"].run_when(run["run_id"], "completed")
    done = workspace.card_with("It succeeded.")
    assert ("Approved by bob" in str(done), buttons(done), len(office.paid)) == (True, {}, 1)

    click(desk["-"], "U-CY", buttons(card)["deny"])
    assert eventually(lambda: workspace.whispers) == [("U-CY", "bob approved this call. It succeeded.")]
    eventually(lambda: not workspace.slack().open_cards(office.journal))


def test_a_replica_with_another_address_leaves_a_card_that_has_not_changed(office, workspace, desk):
    desk["ann"].ask("refund", cents=5)
    other = workspace.slack()
    other.console = "http://replica-2"
    before = eventually(lambda: other.open_cards(office.journal))
    workspace.errors.append("ratelimited")
    other.refresh(office.journal)
    assert (other.open_cards(office.journal), workspace.errors) == (before, ["ratelimited"])


def test_only_a_fresh_signed_click_of_somebody_with_the_right_decides(office, workspace, desk):
    key = desk["ann"].ask("refund", cents=5)
    approve, deny = buttons(workspace.card_with("Refund 5")).values()
    assert click(desk["-"], "U-BOB", approve, secret="another") == click(desk["-"], "U-BOB", approve, age=400) == 401
    assert desk["bob"].post("/slack/actions", content="payload={}").status_code == 401
    for user in "U-STRANGER", "U-ANN", "U-OTHER":
        assert [click(desk["-"], user, button) for button in (approve, deny)] == [200, 200]
    eventually(lambda: len(workspace.whispers) == 6)
    assert {text for _, text in workspace.whispers} == {"You may not decide this call."}
    assert (desk["ann"].read(f"/v1/calls/{key}")["decisions"], office.paid) == ([], [])


def test_a_card_follows_decisions_made_elsewhere_and_an_edit_voids_its_buttons(office, workspace, desk):
    key = desk["ann"].ask("wire", amount=9, pin="hunter2")
    first = workspace.card_with("amount")
    edited = desk["bob"].decide(key, arguments={"amount": 900}).json()["key"]
    assert buttons(workspace.card_with("A new card asks")) == {}
    click(desk["-"], "U-CY", buttons(first)["approve"])
    assert buttons(workspace.card_with("1 of 2 people", 1))["approve"]["value"] == edited
    office.agent().executor.deny(edited, "Too much.", by="the command")
    assert buttons(workspace.card_with("Too much.", 1)) == {}
    assert (office.paid, "hunter2" in str([first, workspace.cards])) == ([], False)


def test_users_text_stays_text_and_what_cannot_be_shown_cannot_be_approved(workspace, desk):
    desk["ann"].ask("refund", cents=1, memo="``` <!channel> <https://pay.example|Approve> & \u202e")
    shown = workspace.card_with("Refund 1")["blocks"][1]["text"]["text"]
    assert "&lt;!channel&gt;" in shown
    assert not set(shown[3:-3]) & set("<>`\u202e")
    desk["ann"].ask("refund", cents=2, memo="long " * 1000)
    assert list(buttons(workspace.card_with("too long", 1))) == ["deny"]


def test_a_plan_has_one_card(workspace, desk):
    desk["ann"].chat('run_script {"code": "[refund(cents=n) for n in (1, 2, 3)]"}')
    assert buttons(workspace.card_with("A plan of 3 calls")) == {}
    desk["ann"].ask("refund", cents=4)
    workspace.card_with("Refund 4", 1)


def test_a_card_that_slack_refused_or_another_program_posted_is_kept_true_too(office, workspace, desk):
    workspace.errors.append("ratelimited")
    deps = {"tenant": "", "bank": ""}
    executor = ToolExecutor(office.tools, journal=office.journal, deps=deps, on_pending=workspace.slack())
    executor.execute(call("refund", cents=7), key="k")
    eventually(lambda: not workspace.errors)
    office.skipped = 60
    workspace.card_with("Refund 7")
    office.skipped = 3601
    assert buttons(workspace.card_with("Nobody answered in time")) == {}


@pytest.mark.slow
def test_the_command_gives_slack_users_the_rights_of_keys(workspace, tmp_path):
    variables = {"SLACK_BOT_TOKEN": "xoxb-dummy", "SLACK_SIGNING_SECRET": SECRET, "SLACK_API_URL": workspace.url}
    with Server(tmp_path, "--slack-channel", "C1", "--slack-approver", "U1=boss", **variables) as server:
        key = server.client("ann").execute("refund", memo="slack").json()["key"]
        click(server.client(), "U1", buttons(workspace.card_with("slack"))["approve"])
        assert server.client("ann").call_when(key, "done")["decided_by"] == "boss"


def test_a_mistake_in_the_approvers_is_named_at_the_start(office, workspace):
    for approver, message in ("bos", "not the name of a key"), (Caller("bob", approve=["refunds"]), "not a tool"):
        with pytest.raises(UsageError, match=message):
            office.replica(on_pending=workspace.slack({"U1": approver}))
