import threading
from base64 import b64encode
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import standardwebhooks

from tests.service.server import Server
from tests.support import eventually
from toolrail import PendingCall, ToolExecutor
from toolrail.errors import ToolrailError, UsageError
from toolrail.service import Webhook

SECRET = f"whsec_{b64encode(bytes(range(32))).decode()}"


@pytest.fixture
def receiver():
    """Checks each signature, and answers with the next of its `statuses`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            event = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
            server.events.append(event | {"id": self.headers["webhook-id"]})
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.events, server.statuses = f"http://127.0.0.1:{server.server_port}/hook-token", [], []
        server.retry_after = None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_event_is_signed_and_sent_again_until_it_is_taken(office, receiver, caplog):
    own, receiver.statuses = [], [500]
    executor = ToolExecutor(
        office.tools, journal=office.journal, deps={"tenant": "", "bank": ""}, on_pending=own.append
    )
    secrets = f"whsec_{b64encode(bytes(32)).decode()} {SECRET}"  # The receiver knows only the second.
    desk = office.serve(executor, on_pending=Webhook(receiver.url, secrets, console="https://desk.example/"))
    desk["ann"].execute("refund", "r1", cents=5, memo="Grüße")
    eventually(lambda: "status 500" in caplog.text)
    office.skipped = 60
    first, second = eventually(lambda: len(receiver.events) == 2 and receiver.events)
    assert (first["id"], first["type"]) == (second["id"], "call.pending")
    assert (second["data"]["summary"], second["data"]["arguments"]["memo"]) == ("Refund 5 cents", "Grüße")
    assert second["data"]["url"] == "https://desk.example/#/inbox/acme%2Fann%40r1"
    assert (own[0].key, "hook-token" in caplog.text) == ("acme/ann@r1", False)


WAITING = PendingCall("k", "1", "refund", {})


@pytest.mark.parametrize(("asked", "kept"), [("120", 120), ("86400", 3600)])
def test_nothing_is_posted_for_as_long_as_the_receiver_asks_up_to_an_hour(receiver, monkeypatch, asked, kept):
    webhook, receiver.statuses, receiver.retry_after = Webhook(receiver.url, SECRET), [429], asked
    for now, error in (0, "status 429"), (kept - 1, "asked for a pause"):
        monkeypatch.setattr("toolrail.service.webhook.monotonic", partial(float, now))
        with pytest.raises(ToolrailError, match=error):
            webhook(WAITING)
    monkeypatch.setattr("toolrail.service.webhook.monotonic", lambda: kept)
    webhook(WAITING)
    assert len(receiver.events) == 2


def test_an_event_whose_receiver_is_gone_is_given_up_with_an_error_in_the_log(receiver, caplog):
    receiver.statuses = [410]
    Webhook(receiver.url, SECRET)(WAITING)
    assert [record.levelname for record in caplog.records if "gone (410)" in record.message] == ["ERROR"]


def test_the_command_sends_what_another_process_left_unsent(receiver, tmp_path):
    with Server(tmp_path) as first:
        key = first.client("ann").execute("refund", "r1", memo="hook").json()["key"]
    with Server(tmp_path, "--webhook", receiver.url, TOOLRAIL_WEBHOOK_SECRET=SECRET) as second:
        (event,) = eventually(lambda: receiver.events)
    assert (event["data"]["key"], event["data"]["url"]) == (key, f"{second.url}/#/inbox/ann%40r1")


@pytest.mark.parametrize(
    ("url", "secret"),
    [("hooks.example", SECRET), ("https://hooks.example", "hunter2"), ("https://hooks.example", None)],
)
def test_a_bad_url_or_a_weak_secret_is_refused(url, secret):
    with pytest.raises(UsageError):
        Webhook(url, secret)
