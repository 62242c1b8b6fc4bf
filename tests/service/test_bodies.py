from base64 import b64encode

from toolrail.testing import ScriptedModel


def attach(client, size, media_type="application/pdf"):
    file = {"media_type": media_type, "data": b64encode(bytes(size)).decode(), "name": "scan"}
    return client.post("/v1/chat", json={"attachments": [file]})


def test_an_ordinary_file_can_be_sent_alone_and_the_limit_is_its_own_size(office):
    model = ScriptedModel(["A scan.", "Something."])
    ann = office.serve(office.agent(model))["ann"]
    assert attach(ann, 4_000_000).json()["response"] == "A scan."
    assert len(model.requests[0].messages[-1]["content"]) == 1
    assert attach(ann, 10, media_type="").json()["response"] == "Something."

    refusal = attach(ann, ann.read("/v1/me")["max_file_bytes"] + 1_000_000)
    assert (refusal.status_code, "20 MB" in refusal.json()["detail"]) == (413, True)
    assert ann.execute("look", memo="x" * 2_000_000).status_code == 413
    assert ann.post("/v1/chat", json={"message": ""}).status_code == 422


def test_a_given_limit_holds_for_files_too(office):
    ann = office.serve(max_body_bytes=400_000)["ann"]
    assert "0.3 MB" in attach(ann, 310_000).json()["detail"]


def test_no_proxy_may_compress_a_stream(office):
    stream = office.serve()["ann"].post("/v1/chat", json={"message": "hello", "stream": True})
    assert "no-transform" in stream.headers["Cache-Control"]
