import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolrail.errors import UsageError
from toolrail.spec import ToolSpec
from toolrail.tools.embedding import LocalEmbedder
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.search import SearchIndex


def spec(name, description="", **properties):
    return ToolSpec(name, description, {"type": "object", "properties": properties})


SPECS = [
    spec("refund_order", "Pay money back to the customer."),
    spec("getHTTPStatus"),
    spec("billing.list_invoices", "Show what is owed."),
    spec("forecast", "Tomorrow's weather.", place={"properties": {"postcode": {"description": "Such as a ZIP"}}}),
    spec("convert", "Change units.", unit={"anyOf": [{"enum": ["celsius", 7]}, {"const": "kelvin"}]}),
    spec("cinema", "Find a movie."),
    spec("zh_weather", "查询指定城市的天气预报"),
    spec("zh_repay", "为客户的订单办理退款"),
    spec("zh_tax", "计算个人所得税"),
    spec("ja_hotel", "ホテルの部屋を予約します"),
    spec("ja_mail", "顧客にメールを送信します"),
    spec("ko_pay", "계좌로 송금합니다"),
    spec("th_clean", "ค้นหาแม่บ้านทำความสะอาด"),
    spec("hi_book", "किताब खोजें"),
    spec("fr_cafe", "Réserver un café"),
    spec("me"),
]
INDEX = SearchIndex(SPECS)


def names(query, k=5, index=INDEX, specs=SPECS):
    return [specs[position].name for position in index.search(query, k)]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("Please, could you refund my orders?", "refund_order"),
        ("http status", "getHTTPStatus"),
        ("listInvoices", "billing.list_invoices"),
        ("postcode", "forecast"),
        ("zip", "forecast"),
        ("celsius", "convert"),
        ("kelvin", "convert"),
        ("北京明天的天气怎么样", "zh_weather"),
        ("我要给order123退款", "zh_repay"),
        ("税", "zh_tax"),
        ("東京でホテルを予約したい", "ja_hotel"),
        ("ﾒｰﾙ", "ja_mail"),
        ("송금을 해줘", "ko_pay"),
        ("ช่วยหาแม่บ้าน", "th_clean"),
        ("किताब", "hi_book"),
        ("CAFE", "fr_cafe"),
        ("cafe\u0301", "fr_cafe"),
        ("Me?", "me"),
    ],
)
def test_finds_the_tool(query, name):
    assert names(query, 1) == [name]


@pytest.mark.parametrize("query", ["", "  ", "?!", "zebra", '"', "\0", "\ud800", "कुतुब"])
def test_a_query_with_no_shared_word_finds_nothing(query):
    assert names(query) == []


@pytest.mark.parametrize("query", ['refund" OR', "NOT refund", "name:refund*", "NEAR(refund", "-refund ^", "refund\0x"])
def test_query_syntax_is_plain_text(query):
    assert names(query) == ["refund_order"]


@given(st.text(st.characters()), st.integers(0, 2**70))
def test_any_text_is_a_query_and_a_description(text, k):
    found = SearchIndex([spec("a", text), *SPECS]).search(text, k)
    assert len(set(found)) == len(found) <= k


def test_a_name_outweighs_a_mention_in_a_parameter():
    specs = [
        spec("ship", "Send it.", note={"description": "invoice"}),
        spec("invoice", "Send it.", note={}),
        *SPECS[3:],
    ]
    assert names("an invoice", 2, SearchIndex(specs), specs) == ["invoice", "ship"]


def test_an_exact_name_comes_first_and_ties_keep_their_order():
    specs = [spec("user_get"), spec("get_user"), spec("getUser")]
    assert SearchIndex(specs).search("get user", 3) == [0, 1, 2]
    assert SearchIndex(specs).search("getUser", 3) == [2, 0, 1]


def test_a_rare_word_decides_among_thousands_and_in_a_long_query():
    common = [f"word{a}{b}" for a in "bcdfgh" for b in "bcdfghjk"]
    specs = [spec(f"tool{n}", " ".join(common[n % 8 :: 2])) for n in range(1500)] + [spec("odd", "zebra")]
    assert SearchIndex(specs).search(" ".join([*common, "zebra"]), 1) == [1500]


def test_no_tools_and_odd_k():
    assert SearchIndex([], concepts).search("refund", 5) == []
    assert names("refund_order", 0) == []
    with pytest.raises(UsageError, match="cannot be -1"):
        names("refund", -1)


def test_threads_share_an_index():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(names, ["refund", "movie"] * 200)) == [["refund_order"], ["cinema"]] * 200


def test_a_registry_finds_a_tool_added_after_a_search():
    registry = ToolRegistry({"refund": lambda: None})
    assert registry.search("parcel") == []
    registry.register(lambda: None, name="track_parcel")
    assert [tool.name for tool in registry.search("parcel")] == ["track_parcel"]


def concepts(texts):
    """An embedder that knows two pairs of synonyms."""
    return [
        [sum(map(text.lower().count, pair)) for pair in [("film", "movie"), ("reimburse", "refund")]] for text in texts
    ]


def test_an_embedder_finds_by_meaning_and_words_still_count():
    index = SearchIndex(SPECS, concepts)
    assert names("a film") == []
    assert names("a film", 1, index) == ["cinema"]
    assert names("reimburse her \ud800", 1, index) == ["refund_order"]
    assert names("kelvin", 1, index) == ["convert"]
    assert names("?", 1, index) == []


def test_tools_are_embedded_once_and_in_batches():
    batches = []
    index = SearchIndex([spec(f"tool{n}") for n in range(300)], lambda texts: batches.append(texts) or concepts(texts))
    assert max(map(len, batches)) < 100
    batches.clear()
    index.search("the film", 1)
    assert batches == [["the film", "film"]]


@pytest.mark.parametrize("embedder", [lambda _: [[1.0]], lambda t: [1.0] * len(t), lambda t: [[float("nan")]] * len(t)])
def test_a_broken_embedder_is_named(embedder):
    with pytest.raises(UsageError, match="one vector of finite numbers for each text"):
        SearchIndex(SPECS, embedder)


def test_a_folder_with_no_model_names_the_missing_file(tmp_path):
    pytest.importorskip("onnxruntime")
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        LocalEmbedder(tmp_path)


@pytest.mark.skipif(not os.environ.get("TOOLRAIL_TEST_MODELS"), reason="downloads a model: set TOOLRAIL_TEST_MODELS=1")
def test_the_real_model_finds_by_meaning():
    index = SearchIndex(SPECS, LocalEmbedder())
    for query, name in [("reimburse a buyer", "refund_order"), ("will it rain", "forecast"), ("film " * 999, "cinema")]:
        assert names(query) == []
        assert names(query, 1, index) == [name]
