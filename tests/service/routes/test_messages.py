"""What an approver may read of a conversation, and what an admin may."""

from base64 import b64encode

import pytest

RECEIPT = {"name": "receipt.html", "media_type": "text/html", "data": b64encode(b"<b>49 EUR</b>").decode()}


@pytest.fixture
def desk(office):
    return office.serve()


def talk(client, *messages):
    """Send a receipt and then the messages, and give the last one's run."""
    client.chat("It arrived broken", attachments=[RECEIPT], conversation="order")
    return [client.chat(message, conversation="order") for message in messages][-1]


def test_an_approver_of_a_call_reads_both_sides_and_the_files(desk):
    run = talk(desk["ann"], 'look {}\npay {"memo": "rent"}\nlook {"memo": "again"}', 'refund {"cents": 1}')
    path, call = f"/v1/runs/{run['run_id']}", run["pending"][0]["key"]
    messages = desk["bob"].read(f"{path}/messages", call=call)["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "user"]
    assert "paid rent" not in str(messages)
    (file,) = messages[0]["files"]
    response = desk["bob"].get(f"{path}/files/{file['number']}", params={"call": call})
    assert (response.content, response.headers["content-type"]) == (b"<b>49 EUR</b>", "application/octet-stream")


def test_a_call_opens_only_the_end_of_its_own_conversation(desk):
    ann, bob = desk["ann"], desk["bob"]
    run, other = talk(ann, *"abcde", 'refund {"cents": 1}'), ann.chat("private")
    call = {"call": run["pending"][0]["key"]}
    assert len(bob.read(f"/v1/runs/{run['run_id']}/messages", **call)["messages"]) == 10
    refused = [
        bob.get(f"/v1/runs/{run['run_id']}/files/0", params=call),
        bob.get(f"/v1/runs/{run['run_id']}/messages"),
        bob.get(f"/v1/runs/{run['run_id']}/conversation"),
        bob.get(f"/v1/runs/{other['run_id']}/messages", params=call),
    ]
    assert [response.status_code for response in refused] == [404] * 4


def test_an_admin_reads_a_whole_conversation_from_any_of_its_runs(desk):
    middle = talk(desk["ann"], "second")
    desk["ann"].chat("third", conversation="order")
    runs = desk["ada"].read(f"/v1/runs/{middle['run_id']}/conversation")["runs"]
    assert [run["message"] for run in runs] == ["It arrived broken", "second", "third"]
