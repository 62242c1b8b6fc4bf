from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from tests.service.desk import SECRET, TOOLS
from tests.support import eventually
from toolrail import get_tool_defs
from toolrail.formats import FORMATS


def test_health_needs_no_key(server):
    assert server.client().get("/health").json() == {"status": "healthy", "tools_count": len(TOOLS)}


def test_definitions_are_the_librarys(admin):
    assert admin.get("/v1/tools").json() == {"tools": get_tool_defs(TOOLS)}
    for format in FORMATS:
        assert admin.get("/v1/tools", params={"format": format}).json() == {"tools": get_tool_defs(TOOLS, format)}
    assert admin.get("/v1/tools?format=nope").status_code == 422


def test_the_catalog_searches_and_lints(admin):
    assert [tool["name"] for tool in admin.get("/v1/catalog?q=money").json()["tools"]] == ["refund"]
    assert [tool["name"] for tool in admin.get("/v1/catalog?q=WHOA").json()["tools"]] == ["whoami"]
    page = admin.get("/v1/catalog/refund").json()
    assert (page["approval"], page["effect"], list(page["definitions"])) == ("always", "write", list(FORMATS))
    assert "undocumented-parameter" in [finding["code"] for finding in page["findings"]]


def test_a_read_is_answered_and_not_recorded(admin):
    answer = admin.execute("add", a=2, b=3).json()
    assert (answer["result"], answer["key"]) == (5, None)


def test_a_models_text_is_repaired(admin):
    answer = admin.post("/v1/tools/execute", json={"arguments": "{'a': 1, 'b': 2}", "name": "add"}).json()
    assert (answer["result"], answer["repairs"]) == (3, ["read Python literals"])


def test_files_come_as_media(admin):
    assert admin.execute("picture").json()["media"][0]["media_type"] == "image/svg+xml"


@pytest.mark.parametrize(
    "body",
    [
        b'{"name": "add", "arguments": {"a": 1, "b": 2, "a": 3}}',
        b'{"name": "add", "arguments": {"a": NaN, "b": 2}}',
        b'{"name": "add", "arguments": {"a": true, "b": 2}}',
        b'{"name": "add", "arguments": {"a": 1, "b": 2}, "arguments": {"a": 5, "b": 2}}',
        b'{"name": "add", "arguments": {"a": 1, "b": 2}, "name": "echo"}',
        b'{"name": "add", "arguments": {"a": 1, "b": 2}} {}',
        b'{"name": "add", "arguments": {"a": 1, "b": 2}',
        b'{"name": "add" {"arguments": {"a": 1, "b": 2}}',
        b'{"name": "whoami", "args": {}}',
        b'{"name": "whoami", "arguments": {"tenant": "other"}}',
        b'{"name": "add", "arguments": ' + b"[" * 9000 + b"}",
        b'{"name": 1}',
        b"\xff",
        b"",
    ],
    ids=lambda body: repr(body[:70]),
)
def test_a_wrong_call_is_422(admin, body):
    response = admin.post("/v1/tools/execute", content=body)
    assert (response.status_code, response.json()["type"]) == (422, "validation")


def test_a_body_saved_with_a_bom_and_crlf_is_read(admin):
    body = b'\xef\xbb\xbf{\r\n"name": "add",\r\n"arguments": {"a": 1, "b": 2}\r\n}\r\n'
    assert admin.post("/v1/tools/execute", content=body).json()["result"] == 3


@pytest.mark.parametrize(
    ("name", "how", "status", "kind", "words"),
    [
        ("ad", "", 404, "not_found", "add"),
        ("misbehave", "refuse", 400, "not_found", "Out of stock."),
        ("misbehave", "crash", 500, "execution", "KeyError"),
        ("misbehave", "hang", 504, "timeout", "timed out"),
    ],
)
def test_each_failure_has_its_status(admin, name, how, status, kind, words):
    response = admin.execute(name, how=how)
    assert (response.status_code, response.json()["type"]) == (status, kind)
    assert words in response.json()["detail"]
    assert SECRET not in response.text


def test_a_key_runs_once_for_each_caller(server, admin, ann):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: ann.execute("pay", "once", memo="once").json()["result"], range(6)))
    assert (answers, server.count("pay once")) == (["paid once"] * 6, 1)
    assert ann.execute("pay", "once", memo="other").status_code == 422
    assert admin.execute("pay", "once", memo="once").status_code == 200
    assert server.count("pay once") == 2
    assert ann.get("/v1/calls/admin@once").status_code == 404


def test_a_key_cannot_pose_as_another_calls_second_round(ann):
    assert ann.execute("refund", "order~2", memo="pose").status_code == 422


def test_an_approved_call_goes_on_by_itself_with_every_digit(server, ann, boss):
    body = b'{"name": "refund", "arguments": {"memo": "digits", "amount": 12345678901234567.89}}'
    held = ann.post("/v1/tools/execute", content=body)
    key = held.json()["key"]
    assert (held.status_code, server.count("refund digits")) == (202, 0)
    item = next(item for item in boss.get("/v1/pending").json()["pending"] if item["key"] == key)
    assert (item["caller"], item["arguments"]["amount"], item["may_decide"]) == ("ann", "12345678901234567.89", True)

    assert [boss.post(f"/v1/calls/{key}/approve").status_code for _ in range(2)] == [200, 200]
    call = ann.call_when(key, "done")
    assert (call["result"], call["decided_by"]) == ("refunded 12345678901234567.89 for acme, card ***", "boss")
    assert server.count("refund digits") == 1
    assert "result" not in boss.get(f"/v1/calls/{key}").json()
    assert boss.post(f"/v1/calls/{key}/deny").status_code == 409


def test_only_the_right_key_decides(server, ann, bob, boss):
    key = ann.execute("refund", memo="rights").json()["key"]
    assert ann.post(f"/v1/calls/{key}/approve").status_code == 403
    assert bob.post(f"/v1/calls/{key}/approve").status_code == 404
    assert key not in bob.get("/v1/pending").text
    assert not any(item["may_decide"] for item in ann.get("/v1/pending").json()["pending"])
    doubted = ann.execute("lose", memo="rights").json()["key"]
    assert boss.post(f"/v1/calls/{doubted}/settle", json={"happened": False}).status_code == 404
    assert (ann.get(f"/v1/calls/{key}").json()["state"], server.count("refund rights")) == ("waiting", 0)


def test_a_denied_call_never_runs(server, ann, boss):
    given = "orders/7 ?#%"
    path = f"/v1/calls/{quote(ann.execute('refund', given, memo='denied').json()['key'], safe='')}"
    assert boss.post(f"{path}/deny", json={"reason": "Too late."}).json()["state"] == "denied"
    assert boss.post(f"{path}/approve").status_code == 409
    assert "Too late." in ann.get(path).json()["error"]["detail"]
    assert ann.execute("refund", given, memo="denied").status_code == 403
    assert server.count("refund denied") == 0


def test_an_unknown_outcome_waits_to_be_settled(server, admin, ann):
    error = ann.execute("lose", "doubt", memo="doubt").json()
    assert (error["outcome_unknown"], error["key"]) == (True, "ann@doubt")
    ann.execute("lose", "doubt", memo="doubt")
    assert server.count("lose doubt") == 1

    assert admin.post("/v1/calls/ann@doubt/settle", json={"happened": False}).status_code == 200
    eventually(lambda: server.count("lose doubt") == 2 and ann.call_when("ann@doubt", "unknown"))
    assert admin.post("/v1/calls/ann@doubt/settle", json={"happened": False}).status_code == 409
    assert admin.post("/v1/calls/ann@doubt~2/settle", json={"happened": True, "output": "ok"}).status_code == 200
    assert ann.execute("lose", "doubt", memo="doubt").json()["result"] == "ok"
    assert server.count("lose doubt") == 2


def test_hanging_up_does_not_tear_a_write(server, admin):
    call = '{"name": "transfer", "arguments": {"gate": "hang-up"}}'
    with closing(HTTPConnection(admin.base_url.host, admin.base_url.port)) as connection:
        connection.request("POST", "/v1/tools/execute", call, {**admin.headers, "Idempotency-Key": "hang-up"})
        eventually(lambda: server.count("began hang-up"))
    assert admin.post("/v1/calls/admin@hang-up/settle", json={"happened": False}).status_code == 409
    server.release("hang-up")
    assert admin.call_when("admin@hang-up", "done")["result"] == "transferred"
