from base64 import b64encode

import pytest


def test_a_conversation_is_continued_listed_and_read_by_its_caller_alone(ann, bob):
    first = ann.chat("one", conversation="trip/1").json()
    assert ann.chat("two", conversation="trip/1").json()["response"].startswith("Heard one | two")
    assert bob.get("/v1/conversations/trip/1").status_code == 404
    assert bob.chat("three", conversation="trip/1").json()["response"].startswith("Heard three")

    ann.chat("other", conversation="later")
    page = ann.get("/v1/conversations?limit=1").json()
    (line,) = ann.get("/v1/conversations", params={"limit": 1, "offset": page["next"]}).json()["conversations"]
    assert (page["conversations"][0]["conversation"], line["conversation"], line["title"]) == ("later", "trip/1", "one")
    runs = ann.get("/v1/conversations/trip/1").json()["runs"]
    assert (runs[0], runs[1]["message"], len(runs)) == ({"message": "one", **first}, "two", 2)


def test_a_conversation_takes_one_message_at_a_time(server, ann):
    with ann.stream("POST", "/v1/chat", json={"message": "think busy", "conversation": "busy", "stream": True}):
        refused = ann.chat("more", conversation="busy")
    server.release("busy")
    assert (refused.status_code, refused.json()["type"]) == (409, "conflict")
    ann.run_when(refused.json()["run_id"], "completed")
    assert ann.chat("more", conversation="busy").status_code == 200


def test_a_message_that_is_sent_again_under_its_key_starts_nothing(server, ann, boss):
    def send(client=ann, message='refund {"memo": "resent"}'):
        body = {"message": message, "conversation": "resent"}
        return client.post("/v1/chat", json=body, headers={"Idempotency-Key": "m1"})

    held = send()
    assert (held.status_code, send().json()) == (202, held.json())
    boss.post(f"/v1/calls/{held.json()['pending'][0]['key']}/approve")
    ann.run_when(held.json()["run_id"], "completed")
    assert (send().json()["status"], server.count("refund resent")) == ("completed", 1)
    assert (send(message="other").status_code, send(boss, "other").status_code) == (409, 200)


def test_an_admin_does_not_speak_in_another_callers_run(ann, admin):
    assert admin.chat("two", previous_run_id=ann.chat("one").json()["run_id"]).status_code == 404


def test_attachments_reach_the_model(ann):
    upload = {"media_type": "image/png", "data": b64encode(b"\xff\xd8\xff").decode()}
    answer = ann.chat("see", attachments=[upload]).json()
    assert "data:image/jpeg;base64,/9j/" in answer["response"]
    assert ann.get(f"/v1/runs/{answer['run_id']}").json()["events"][0]["message"] == "see"


@pytest.mark.parametrize(
    "fields",
    [
        {"attachments": [{"media_type": "image/png", "data": "data:image/png;base64,AAAA"}]},
        {"attachments": [{"media_type": "png", "data": "AAAA"}]},
        {"conversation": ""},
        {"conversation": "a\x00"},
        {"conversation": "c", "previous_run_id": "r"},
    ],
)
def test_a_bad_field_is_refused(ann, fields):
    assert ann.chat("one", **fields).status_code == 422


def test_a_key_stands_for_the_whole_message(office):
    ann, file = office.serve()["ann"], {"media_type": "text/plain", "data": "YQ=="}
    first = {"message": "Pay this invoice.", "attachments": [file], "system_prompt": "Be brief."}

    def send(**changes):
        return ann.post("/v1/chat", json=first | changes, headers={"Idempotency-Key": "invoice"})

    run_id = send().json()["run_id"]
    assert send().json()["run_id"] == run_id
    for change in {"attachments": [file | {"data": "Yg=="}]}, {"system_prompt": None}, {"previous_run_id": run_id}:
        assert send(**change).status_code == 409, change
    assert send(attachments=[file | {"data": " "}]).status_code == 422
