"""What a document becomes, and the requests that its tools write."""

import json
import re
from pathlib import Path
from urllib.parse import unquote
from uuid import UUID

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integrations.openapi.documents import CLIENT, body, imported, ref, send
from toolrail import ToolCall, ToolExecutor
from toolrail.errors import DefinitionError, ToolError, UsageError
from toolrail.integrations.openapi import from_openapi
from toolrail.integrations.openapi.yaml_json import parse_yaml

BANK = Path(__file__).with_name("bank.yaml")
TEXT = BANK.read_text(encoding="utf-8")


def test_yaml_means_what_its_author_meant():
    tool = from_openapi(BANK, CLIENT)["get_accounts_by_id"]
    assert tool.spec.parameters["properties"] == {
        "id": {"type": "string"},
        "id_query": {"type": "integer"},
        "on": {"type": "string", "format": "date", "default": "2030-01-31"},
        "country": {"type": "string", "enum": ["NO", "SE", "yes", "12:30", "0150"]},
    }
    assert send(tool, id="a", id_query=2, country="NO") == ["/v1/accounts/a?id=2&country=NO", ""]
    assert parse_yaml("{200: ~, true: '1', a: !!str 2, b: .5}") == {"200": None, "true": "1", "a": "2", "b": 0.5}


def test_schemas_of_3_0_keep_their_meaning():
    tool = from_openapi(str(BANK), CLIENT)["transfer"]
    for fields in [{"amount": 1000, "title": None, "payee": None}, {"amount": 0.5, "payee": {"iban": "NO93"}}]:
        assert json.loads(send(tool, id="a", **fields)[1]) == fields
    for fields in [{"amount": 0}, {"amount": 1001}, {"amount": 1, "payee": {"iban": "NO93", "created": "now"}}]:
        with pytest.raises(ToolError):
            send(tool, id="a", **fields)


@pytest.mark.parametrize("text", [TEXT, json.dumps(parse_yaml(TEXT), indent="\t", ensure_ascii=False)], ids=["y", "j"])
def test_a_file_saved_on_windows_is_the_same(text):
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert from_openapi(saved, CLIENT).get_schemas() == from_openapi(BANK, CLIENT).get_schemas()


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (b"", "no `openapi` field"),
        (b"<html></html>", "no `openapi` field"),
        (b'swagger: "2.0"', "version '2.0'"),
        (b"openapi: 3.1.0", "no `paths`"),
        (b'{"openapi": "3.1.0", "paths": {', "not valid JSON.*line 1"),
        (b"a: [1\nb: 2", "not valid YAML.*line 2"),
        (b"a: 1\na: 2", "line 2.*given twice"),
        (b"a: 1\n---\nb: 2", "more than one"),
        (b"a: &a [*a]", "refers to nothing"),
        (BOMB.encode(), "aliases"),
        (b"[" * 100_000, "nested too deeply|nesting depth"),
        (b'{"a":' * 100_000, "recursion limit"),
        (b'{"paths": {"/a": {},\n"/a": {}}}', 'duplicate key "/a" at line 2'),
        (b"openapi: 3.0.0\npaths: {}\ncomponents: {securitySchemes: {key: }}", "components.securitySchemes.key: "),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("missing.yaml", "missing.yaml"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_document_names_its_fault(document, message):
    with pytest.raises(DefinitionError, match=message):
        from_openapi(document, CLIENT)


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (body({"$ref": BANK.as_uri()}), "never fetched"),
        (body({"items": {"$ref": "bank.yaml#/components/schemas/Payee"}}), "never fetched"),
        (body({"items": ref("Missing")}), "points at nothing"),
        (body(ref("Loop")), "leads back to itself"),
        (body({"items": ref("Loop")}), "leads back to itself"),
        (body({"type": "text"}), "not a valid JSON Schema"),
        (body({"required": True}), "`required` must be a list"),
        (body({}, "application/octet-stream"), "application/octet-stream"),
        ({"parameters": [{"name": "id", "in": "path"}]}, "disagree about 'id'"),
        ({"parameters": [{"name": "id", "in": "body"}]}, "Parameter.in"),
        ({"parameters": [{"name": "a b", "in": "header"}]}, "not a valid name"),
        ({"parameters": [{"name": "a", "in": "query", "style": "matrix"}]}, "unsupported style"),
        ({"servers": [{"url": "http://127.0.0.1:1"}]}, "servers of its own"),
    ],
)
def test_an_operation_that_cannot_be_imported_is_listed(operation, reason):
    tools = imported(operation, Loop=ref("Loop"))
    assert (list(tools.skipped), [tool.name for tool in tools]) == (["POST /x"], ["get_fine"])
    assert reason in tools.skipped["POST /x"]


@pytest.mark.parametrize("path", ["http://127.0.0.1:1/x", "//127.0.0.1:1/x", "/x?a=1", "/../x"])
def test_a_path_stays_under_the_base_url(path):
    assert "Its path must" in imported({}, path).skipped[f"POST {path}"]


def test_a_query_in_the_base_url_is_refused():
    with httpx2.Client(base_url="http://127.0.0.1/v1?key=secret") as client, pytest.raises(UsageError, match="params="):
        from_openapi(BANK, client)


@pytest.mark.parametrize(
    ("paths", "own", "value", "is_sent"),
    [
        (["/{x}/rebuild", "/admin/{x}"], 0, "admin", False),
        (["/{x}/rebuild", "/admin/{x}"], 0, "shop", True),
        (["/{x}/info", "/keys/{x}"], 0, "keys", False),
        (["/{x}/rebuild", "/admin/{x}"], 1, "rebuild", False),
        (["/admin/{x}", "/{x}/rebuild"], 0, "rebuild", True),
        (["/{y}/{x}", "/orders/{x}"], 1, "1", True),
        (["/orders/{x}", "/orders/{x}:cancel"], 0, "1:cancel", False),
        (["/orders/{x}", "/orders/export"], 0, "Export", False),
        (["/orders/{x}/", "/orders/export"], 0, "export", False),
    ],
)
def test_a_path_value_cannot_lead_to_an_operation_that_was_left_out(paths, own, value, is_sent):
    def operation(path):
        return {"operationId": path, "parameters": [{"name": n, "in": "path"} for n in re.findall(r"{(.)}", path)]}

    document = {"openapi": "3.1.0", "paths": {path: {"post": operation(path)} for path in paths}}
    (tool,) = from_openapi(document, CLIENT, include=[paths[own]])
    if is_sent:
        assert send(tool, x=value)[0] == "/v1" + paths[own].format(x=value)
    else:
        with pytest.raises(ToolError, match="another path"):
            send(tool, x=value)


@pytest.mark.parametrize("media_type", ["application/x-www-form-urlencoded", "multipart/form-data", "application/json"])
@pytest.mark.parametrize("key", ["_method", ".method"])
def test_only_the_document_can_name_a_field_that_changes_the_method(media_type, key):
    with pytest.raises(ToolError, match="the request's method"):
        send(imported(body({"type": "object"}, media_type))["x"], body={key: "DELETE"})
    declared = imported(body({"properties": {key: {"enum": ["PUT"]}}}, media_type))["x"]
    assert "PUT" in send(declared, **{key: "PUT"})[1]


def test_a_large_number_is_sent_exactly_or_not_at_all():
    tool = imported(body({"type": "array", "items": {"type": "number"}}))["x"]
    exact = [1234567890123456789, 6.02e23, 1 / 3, 9999999999999.99]
    assert json.loads(send(tool, body=exact)[1]) == exact
    for number in "1234567890123456789.01", "-123456789012345.678":
        with pytest.raises(ToolError, match="digits"):
            tool(**tool.signature.validator.check(f'{{"body": [{number}]}}', [])[1])


def test_a_repeated_name_is_listed():
    assert list(imported({"operationId": "get_fine"}).skipped) == ["GET /fine"]


@pytest.mark.parametrize(
    ("parameter", "value", "query"),
    [
        ({}, True, "p=true"),
        ({}, [1, 2], "p=1&p=2"),
        ({}, {"a": 1, "b": [2, 3]}, "a=1&b=2&b=3"),
        ({"explode": False}, [1, 2], "p=1,2"),
        ({"explode": False}, {"a": 1}, "p=a,1"),
        ({"style": "pipeDelimited"}, ["a,b", "c"], "p=a,b|c"),
        ({"style": "deepObject"}, {"a": {"b": [1]}}, "p[a][b][0]=1"),
        ({"content": {"application/json": {}}}, [1], "p=[1]"),
    ],
)
def test_query_styles(parameter, value, query):
    tool = imported({"parameters": [{"name": "p", "in": "query", **parameter}]})["x"]
    assert send(tool, p=value)[0] == f"/v1/x?{query}"


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ({}, {"limit": 9}),
        ({}, {"limit[]": 9}),
        ({}, {"_method": "DELETE"}),
        ({}, {"Tenant": "south"}),
        ({"explode": False}, ["a,b"]),
        ({"style": "deepObject"}, {"a][b": 1}),
    ],
)
def test_a_value_cannot_become_other_values(parameter, value, monkeypatch):
    monkeypatch.setattr(CLIENT, "params", {"tenant": "north"})
    tool = imported({"parameters": [{"name": "p", "in": "query", **parameter}, {"name": "limit", "in": "query"}]})["x"]
    with pytest.raises(ToolError, match="did not run"):
        send(tool, p=value)


def test_a_body_that_is_not_plain_fields_is_one_argument():
    record = {"properties": {"self": {"type": "integer"}}}
    assert send(imported(body(record))["x"], self=1) == ["/v1/x", '{"self": 1}']
    clash = body(record) | {"parameters": [{"name": "self", "in": "query"}]}
    assert send(imported(clash)["x"], self=2, body={"self": 1}) == ["/v1/x?self=2", '{"self": 1}']
    assert send(imported(body({"type": "array"}))["x"], body=[1])[1] == "[1]"
    assert send(imported(body({}, "text/csv"))["x"], body="a,b")[1] == "a,b"
    form = body({}, "application/x-www-form-urlencoded", encoding={"m": {"style": "deepObject"}})
    assert unquote(send(imported(form)["x"], body={"m": {"a": 1}, "n": 2})[1]) == "m[a]=1&n=2"


def test_options_told_apart_by_a_tag_may_overlap():
    pet = {"properties": {"kind": {"type": "string"}}}
    either = {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}}
    assert send(imported(body(either), Cat=pet, Dog=pet)["x"], body={"kind": "Cat"})[1] == '{"kind": "Cat"}'


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


@settings(max_examples=400)
@given(st.integers(0, len(list(places(parse_yaml(TEXT)))) - 1), st.sampled_from([None, True, 1, "x", [], [[1]], {}]))
def test_a_damaged_document_is_reported_and_never_crashes(position, junk):
    document = json.loads(json.dumps(parse_yaml(TEXT)))
    node, key = list(places(document))[position]
    node[key] = junk
    try:
        tools = from_openapi(document, CLIENT)
    except DefinitionError as error:
        assert str(error).endswith(".")
    else:
        assert len(tools.get_schemas()) + len(tools.skipped) == 2 or junk == {}


def test_options_of_the_wrong_type_work_or_are_named():
    document = {"openapi": "3.1.0", "paths": {"/a": {"get": {}, "put": {}}}}
    with httpx2.Client(base_url="http://127.0.0.1:1") as client:
        assert [tool.name for tool in from_openapi(document, client, include=iter(["get_a"]))] == ["get_a"]
        for name, value in ("prefix", None), ("fixed", ["owner"]):
            with pytest.raises(UsageError, match=name):
                from_openapi(document, client, **{name: value})


def paying_api(header, schema, path="/payments/{id}"):
    """Give the tools of an API whose first answer is a 504, and the keys that it is sent."""
    keys = []

    def answer(request):
        keys.append(request.headers.get(header))
        return httpx2.Response(504 if len(keys) == 1 else 200, json=keys[-1])

    parameters = [{"name": header, "in": "header", "required": True, "schema": schema}]
    parameters += [{"name": "id", "in": "path"}] * ("{id}" in path)
    document = {"openapi": "3.1.0", "paths": {path: {"put": {"operationId": "pay", "parameters": parameters}}}}
    return from_openapi(
        document, httpx2.Client(base_url="http://127.0.0.1", transport=httpx2.MockTransport(answer))
    ), keys


@pytest.mark.parametrize("header", ["Idempotency-Key", "x-idempotency-key", "PayPal-Request-Id"])
def test_an_idempotency_header_holds_the_calls_key_on_every_try(header, tmp_path):
    tools, keys = paying_api(header, {"type": "string"})
    result = ToolExecutor(tools, journal=tmp_path / "db").execute(ToolCall("1", "pay", {"id": 1}), key="order-1042")
    assert (keys, result.output) == (["order-1042"] * 2, "order-1042")
    assert list(tools["pay"].spec.parameters["properties"]) == ["id"]


@pytest.mark.parametrize(("schema", "key"), [({"format": "uuid"}, "order-1042"), ({}, "café"), ({}, "x" * 65)])
def test_a_key_that_does_not_fit_its_header_is_sent_as_a_uuid(schema, key, tmp_path):
    tools, keys = paying_api("Idempotency-Key", schema)
    ToolExecutor(tools, journal=tmp_path / "db").execute(ToolCall("1", "pay", {"id": 1}), key=key)
    assert UUID(keys[0]) == UUID(keys[1])


@pytest.mark.parametrize(("path", "arguments"), [("/payments", {}), ("/accounts/{id}/payments", {"id": 1})])
def test_a_put_that_names_nothing_to_replace_is_not_sent_again(path, arguments):
    tools, keys = paying_api("Idempotency-Key", {}, path)
    result = ToolExecutor(tools).execute(ToolCall("1", "pay", arguments))
    assert (len(keys), result.error.outcome_unknown) == (1, True)
