"""Text files, as people really save and label them."""

# ruff: noqa: RUF001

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
    "label",
    [
        "text/csv",
        "text/csv; charset=x",
        "text/csv; charset=ISO-8859-1",
        "application/csv",
        "application/vnd.ms-excel",
        "",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["name;price\r\nMüller;5 €\r\n", "João,São Paulo\n", "tea,£5\n", "Søren\tÅrhus\n"])
def test_a_csv_reads_the_same_however_it_is_saved_and_labelled(text, encoding, label):
    assert sent(File(text.encode(encoding), label))["text"].endswith(f":]\n{text}")


def test_a_csv_that_a_fixed_width_export_padded_is_known_by_its_name():
    assert "bolts" in sent(File(b"item,count\nbolts\0,40\nnuts,25\n", "", "stock.CSV"))["text"]


LOCAL_FILES = [
    ("cp1250", "imię;miasto\r\nPaweł Wójcik;Łódź\r\nElżbieta Zając;Gdańsk\r\n"),
    ("cp1250", "jméno;město\r\nJiří Dvořák;Plzeň\r\n"),
    ("cp1250", "név;város\r\nSzűcs Erzsébet;Győr\r\nErdős Pál;Pécs\r\n"),
    ("cp1251", "имя;город\r\nИван Петров;Москва\r\n"),
    ("cp1252", "id,name\r\n1,Iñigo Pérez\r\n2,Luis Peña\r\n"),
    ("cp1252", "nome;città\r\nNiccolò Rossi;Forlì\r\n"),
    ("cp1253", "όνομα;πόλη\r\nΜαρία Νικολάου;Αθήνα\r\n"),
    ("cp1254", "ad;şehir\r\nAyşe Yılmaz;Muğla\r\nÇağla Aydın;Eskişehir\r\n"),
    ("cp1257", "vārds;pilsēta\r\nJānis Bērziņš;Rīga\r\n"),
    ("cp932", "氏名,都市\r\n髙橋美咲,東京\r\nヤマダ商事,大阪\r\n"),
    ("gbk", "姓名,城市\r\n王伟,北京\r\n李娜,上海\r\n"),
    ("cp949", "이름,도시\r\n김민준,서울\r\n"),
]


@pytest.mark.parametrize(("encoding", "text"), LOCAL_FILES)
def test_a_csv_in_the_code_page_of_any_windows_reads_rightly(encoding, text):
    assert sent(File(text.encode(encoding), "text/csv"))["text"].endswith(f":]\n{text}")


@pytest.mark.parametrize(("encoding", "end"), [("cp1252", "Jürgen Müller;Köln\r\n"), LOCAL_FILES[0], LOCAL_FILES[3]])
def test_letters_count_however_late_in_the_file_they_come(encoding, end):
    text = "John Smith;Leeds\r\n" * 20_000 + end
    assert sent(File(text.encode(encoding), "text/csv"))["text"].endswith(f":]\n{text}")


@pytest.mark.parametrize("label", ["text/csv; charset=windows-1250", 'application/vnd.ms-excel;Charset="CP1250"'])
def test_a_declared_charset_settles_it(label):
    file = File("Răzvan".encode("cp1250"), label, "a.csv")
    response = replies.chat(replies.Say(calls=[ToolCall("1", "export")]))
    returned = process_response(response, {"export": lambda: file}).to_messages()[1]["content"]
    assert sent(file)["text"].endswith("):]\nRăzvan") and returned.endswith("):]\nRăzvan")


@pytest.mark.parametrize(
    ("encoding", "declared"), [("utf-16", "latin-1"), ("utf-8-sig", "cp1250"), ("cp1252", "utf-8")]
)
def test_a_declared_charset_gives_way_to_bytes_that_contradict_it(encoding, declared):
    assert sent(File("Müller".encode(encoding), f"text/csv; charset={declared}"))["text"].endswith(":]\nMüller")


@pytest.mark.parametrize(("encoding", "text"), [LOCAL_FILES[0], LOCAL_FILES[4]])
def test_the_model_is_told_of_each_guess_and_of_nothing_that_is_certain(encoding, text):
    assert f"read as {encoding}, which is a guess" in sent(File(text.encode(encoding), "text/csv"))["text"]
    for data in text.encode(), text.encode("utf-8-sig"), text.encode("utf-16"), b"a,b", b"\x1b[1ma\x1b[0m":
        assert sent(File(data, "text/csv", "a.csv"))["text"].startswith("[a.csv (text/csv):]")


def test_utf_8_that_was_cut_off_in_a_letter_is_still_utf_8():
    text = "Müller;Köln\n" * 3
    assert sent(File((text + "Mü").encode()[:-1], "text/csv"))["text"].endswith(f":]\n{text}M\ufffd")


def test_a_file_that_is_no_text_is_not_guessed_at():
    assert sent(File(b"PK\3\4\0\0\xff\x81", "text/csv", "a.csv"))["text"].endswith("Save it as UTF-8.]")


@pytest.mark.parametrize("label", ["application/vnd.ms-excel", "application/octet-stream"])
def test_a_real_workbook_is_not_taken_for_text(label):
    assert "is not shown" in sent(File(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0", label, "a.xls"))["text"]


@pytest.mark.parametrize(("data", "kind"), [(b"%PDF-1.7", "document"), (b"\xff\xd8\xff\xe0", "image")])
def test_a_pdf_or_a_photo_needs_no_label(data, kind):
    assert sent(File(data))["type"] == kind


@pytest.mark.parametrize("label", ["application/x-pdf", "application/pdf; charset=binary", "Application/PDF"])
def test_a_pdf_may_be_labelled_loosely(label):
    assert sent(File(b"%PDF-1.7", label))["source"]["media_type"] == "application/pdf"


def test_a_workbook_is_known_where_the_system_has_no_list_of_types(tmp_path, monkeypatch):
    monkeypatch.setattr("mimetypes.guess_type", lambda _: (None, None))
    (tmp_path / "Q1.XLSX").write_bytes(b"PK\3\4")
    run = Agent(ScriptedModel(["Read."])).run([File.from_path(tmp_path / "Q1.XLSX")])
    assert found(run.to_messages("bedrock"), "format") == ["xlsx"]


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
