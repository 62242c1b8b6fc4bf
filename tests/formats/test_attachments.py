"""Text files, as people really save and label them."""

import json

import pytest

from tests.providers import replies
from tests.providers.loopback import Loopback
from tests.providers.rules import found
from tests.providers.sdks import NATIVE, agent_on
from toolrail import Agent, File, ToolCall, process_response
from toolrail.testing import ScriptedModel


def sent(file):
    return Agent(ScriptedModel(["Read."])).run([file]).to_messages("anthropic")[0]["content"][0]


@pytest.mark.parametrize(
    "label", ["text/csv", "text/csv; charset=x", "application/csv", "application/vnd.ms-excel", ""]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["name;price\r\nMüller;5 €\r\n", "João,São Paulo\n", "tea,£5\n", "Søren\tÅrhus\n"])
def test_a_csv_reads_the_same_however_it_is_saved_and_labelled(text, encoding, label):
    assert sent(File(text.encode(encoding), label))["text"].endswith(f":]\n{text}")


def test_a_csv_that_a_fixed_width_export_padded_is_known_by_its_name():
    assert "bolts" in sent(File(b"item,count\nbolts\0,40\nnuts,25\n", "", "stock.CSV"))["text"]


def test_text_in_another_encoding_is_not_guessed_at():
    file = File("имя;город\nИван Петров;Москва\nОльга;Тверь\n".encode("cp1251"), "text/csv", "a.csv")  # noqa: RUF001
    assert sent(file)["text"].endswith("Save it as UTF-8.]")


@pytest.mark.parametrize("label", ["application/vnd.ms-excel", "application/octet-stream"])
def test_a_real_workbook_is_not_taken_for_text(label):
    assert "is not shown" in sent(File(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", label, "a.xls"))["text"]


@pytest.mark.parametrize(("data", "kind"), [(b"%PDF-1.7", "document"), (b"\xff\xd8\xff\xe0", "image")])
def test_a_pdf_or_a_photo_needs_no_label(data, kind):
    assert sent(File(data))["type"] == kind


@pytest.mark.parametrize("provider", [*NATIVE, "ollama"])
def test_every_provider_gets_the_rows_with_no_blank_text_beside_them(provider):
    with Loopback(["Read."]) as server:
        agent_on(provider, server).run(["", File(b"bolts,40", "application/vnd.ms-excel", "stock.csv")])
    (request,) = server.requests
    assert "bolts,40" in json.dumps(request.body)
    assert "" not in found(request.body, "text")


def test_in_your_own_loop_the_text_of_a_returned_file_is_capped_too():
    response = replies.chat(replies.Say(calls=[ToolCall("1", "export")]))
    results = process_response(response, {"export": lambda: File(b"row\n" * 9000, "text/csv")}, max_content=500)
    assert results.to_messages()[1] == results[0].to_message()
    assert 500 < len(results[0].to_message()["content"]) < 600
