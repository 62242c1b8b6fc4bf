"""What well-known APIs' documents do, each in a few lines of our own."""

import json

import httpx2
import pytest

from tests.integrations.openapi.documents import body, ref
from tests.support import call
from toolrail import ToolExecutor, UsageError
from toolrail.integrations.openapi import from_openapi

TEXT = {"type": "string"}


class Api:
    """Imports `paths`, and keeps the requests that its tools send."""

    def __init__(self, paths, *, root=(), schemas=(), headers=None, answer=None, **options):
        self.requests, self._answer = [], answer or {"status_code": 200, "json": {}}
        client = httpx2.Client(
            base_url="http://127.0.0.1", headers=headers, transport=httpx2.MockTransport(self._reply)
        )
        document = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": dict(schemas)}, **dict(root)}
        self.tools = from_openapi(document, client, **options)

    def _reply(self, request):
        request.read()
        self.requests.append(request)
        return httpx2.Response(**self._answer)

    def run(self, **arguments):
        return ToolExecutor(self.tools, max_retries=0).execute(call("op", **arguments))

    def sent(self, **arguments):
        result = self.run(**arguments)
        assert not result.error, result.content
        return self.requests.pop()

    def refuses(self, **arguments):
        result = self.run(**arguments)
        return bool(result.error) and result.error.type == "validation" and not self.requests

    @property
    def offered(self):
        return list(self.tools["op"].spec.parameters["properties"])


def post(operation=(), path="/x", **parts):
    return {path: {"post": {"operationId": "op", **dict(operation), **parts}}}


def parameter(name, location="query", **parts):
    return {"name": name, "in": location, "schema": TEXT, **parts}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def branches(marked=False, **options):
    parameters = [parameter("name", "path", **{"x-multi-segment": marked})]
    protection = {"/branches/{name}/protection": {"post": {"parameters": parameters}}}
    return Api(post(path="/branches/{name}", parameters=parameters) | protection, include=["op"], **options)


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"marked": True}, b"/branches/fix/a%20b"),
        ({"slashes": {"name": "keep"}}, b"/branches/fix/a%20b"),
        ({"slashes": {"name": "encode"}}, b"/branches/fix%2Fa%20b"),
    ],
)
def test_a_path_value_with_slashes_stays_under_its_path(options, path):
    api = branches(**options)
    assert api.sent(name="fix/a b").url.raw_path == path
    assert all(api.refuses(name=name) for name in ["a/../b", "..", "a/./b", "a/..;x/b", "/a", "a/", "a//b", "a\\b"])


def test_slashes_need_leave_and_cannot_spell_a_longer_operation():
    assert branches().refuses(name="fix/a")
    assert all(branches(marked=True).refuses(name=name) for name in ["main/protection", "fix/a/Protection"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slashes": {"nmae": "keep"}}, "Did you mean name"),
        ({"slashes": {"name": True}}, '"keep" or "encode"'),
        ({"slashes": ["name"]}, "takes a mapping"),
        ({"fixed": {"nmae": "main"}}, "fixed names 'nmae'"),
    ],
)
def test_a_misspelt_option_is_an_error(options, message):
    with pytest.raises(UsageError, match=message):
        branches(**options)


@pytest.mark.parametrize("merge", [["merge"], ["merge", "strategic-merge"]])
def test_a_patch_is_sent_under_the_type_that_fits_it(merge):
    content = {f"application/{kind}-patch+json": {"schema": ref("Patch")} for kind in ["json", *merge]}
    api = Api(post(requestBody={"required": True, "content": content}), schemas={"Patch": {"type": "object"}})
    for patch, kind in ({"spec": {"replicas": 2, "old": None}}, merge[-1]), ([{"op": "remove", "path": "/a"}], "json"):
        request = api.sent(body=patch)
        assert (request.headers["content-type"], json.loads(request.content)) == (
            f"application/{kind}-patch+json",
            patch,
        )
    assert api.refuses(body=[{"op": "drop", "path": "/a"}])


def test_a_token_is_not_asked_for_when_the_client_is_signed_in():
    token = {"description": "Authentication token. Requires scope: `chat:write`"}
    form = body(record("token", token=TEXT | token, text=TEXT), "application/x-www-form-urlencoded")
    paths = post(form, parameters=[parameter("token", "header", required=True, **token)])
    signed_in = {"Authorization": "Bearer abc"}
    assert Api(paths, headers=signed_in).sent(text="hi").content == b"text=hi"
    assert "token" in Api(paths).offered
    for meaning in "The token of the next page.", "The authentication token of the chat server to notify.":
        assert Api(post(parameters=[parameter("token", description=meaning)]), headers=signed_in).offered == ["token"]


def test_fixed_values_are_sent_but_neither_offered_nor_echoed():
    parameters = [parameter("owner", "path"), parameter("Api-Key", "header"), parameter("debug"), parameter("tenant")]
    paths = post(body(record("tenant", tenant=TEXT, text=TEXT)), "/{owner}", parameters=parameters)
    fixed = {"owner": "acme", "api_key": "a-long-secret", "tenant": "north", "debug": None}
    api = Api(paths, fixed=fixed, answer={"status_code": 200, "text": "you sent a-long-secret"})
    assert (api.offered, api.refuses(tenant="south")) == (["text"], True)
    request = api.sent(text="hi")
    assert (request.url.raw_path, request.headers["api-key"]) == (b"/acme?tenant=north", "a-long-secret")
    assert json.loads(request.content) == {"text": "hi", "tenant": "north"}
    assert api.run().output == "you sent [hidden]"


def test_a_fixed_field_cannot_be_set_through_an_open_or_inherited_body():
    base = record("tenant", tenant=TEXT) | {"additionalProperties": True}
    api = Api(post(body({"allOf": [ref("Base"), record(n=TEXT)]})), schemas={"Base": base}, fixed={"tenant": "north"})
    assert "tenant" not in json.dumps(api.tools["op"].spec.parameters)
    assert api.refuses(body={"tenant": "south"})
    assert json.loads(api.sent(body={"n": "1"}).content) == {"n": "1", "tenant": "north"}
    only = Api(post(body(record("tenant", tenant=TEXT))), fixed={"tenant": "north"})
    assert (only.offered, only.sent().content) == ([], b'{"tenant": "north"}')


def test_a_keys_name_is_an_ordinary_parameter_where_that_key_is_not_used():
    root = {"components": {"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "key"}}}}
    for security, offered in ({}, []), ({"security": [{"k": []}]}, []), ({"security": []}, ["key"]):
        assert Api(post(security, parameters=[parameter("key")]), root=root).offered == offered


def test_a_fragment_in_a_path_is_not_sent():
    assert Api(post(path="/files#add_link") | {"/files": {"post": {}}}).sent().url == "http://127.0.0.1/files"


@pytest.mark.parametrize("url", ["https://api.example", "http://api.example/", "https://127.0.0.1"])
def test_an_operations_server_may_be_the_same_one_spelt_otherwise(url):
    assert (
        Api(post(servers=[{"url": url}]), root={"servers": [{"url": "//api.example"}]}).sent().url.host == "127.0.0.1"
    )


def pets(**more):
    closed = {"additionalProperties": False}
    tag = {"discriminator": {"propertyName": "kind", "mapping": {"cat": "#/components/schemas/Cat"}}}
    return {
        "Pet": record("kind", kind=TEXT) | tag | closed | more,
        "Cat": {"allOf": [ref("Pet"), record(lives={"type": "integer"}) | closed]},
        "Dog": {"allOf": [ref("Pet"), record(barks={"type": "boolean"}, friend=ref("Pet"))]},
        "Puppy": {"allOf": [ref("Dog"), record(weeks={"type": "integer"})]},
    }


@pytest.mark.parametrize(
    "pet",
    [
        {"kind": "cat", "lives": 9},
        {"kind": "Puppy", "weeks": 3, "friend": {"kind": "cat", "lives": 1}},
        {"kind": "eel"},
    ],
)
def test_a_base_with_a_discriminator_takes_its_subtypes(pet):
    whole = Api(post(body(ref("Pet")), parameters=[parameter("shop")]), schemas=pets())
    nested = Api(post(body(record(pet=ref("Pet")))), schemas=pets())
    assert json.loads(whole.sent(shop="a", **pet).content) == json.loads(nested.sent(pet=pet).content)["pet"] == pet
    for wrong in {"kind": "Dog", "lives": 9}, {"kind": "cat", "lifes": 9}:
        assert whole.refuses(**wrong) and nested.refuses(pet=wrong)
    assert all("lives" in json.dumps(whole.tools.get_schemas(format)) for format in ("openai", "anthropic", "gemini"))


def test_a_base_may_list_the_subtypes_that_extend_it():
    api = Api(post(body(record(pet=ref("Pet")))), schemas=pets(oneOf=[ref("Cat"), ref("Dog")]))
    assert api.sent(pet={"kind": "cat", "lives": 9}).content == b'{"pet": {"kind": "cat", "lives": 9}}'
    assert api.refuses(pet={"kind": "cat", "lives": "many"})


@pytest.mark.parametrize(
    "schema",
    [
        record("id", "n", id={"allOf": [ref("Id")]}, n=TEXT),
        {"allOf": [ref("Thing"), record(id=TEXT | {"readOnly": True})]},
        {"allOf": [record(id=ref("Id")), {"required": ["id"]}, record(n=TEXT)]},
    ],
)
def test_a_read_only_field_is_never_asked_for(schema):
    schemas = {"Id": TEXT | {"readOnly": True}, "Thing": record("id", "n", id=TEXT, n=TEXT)}
    api = Api(post(body(record(new=schema, old=ref("Thing")))), schemas=schemas)
    assert api.refuses(new={"id": "1", "n": "a"}) and api.refuses(old={"n": "a"})
    assert api.sent(new={"n": "a"}).content == b'{"new": {"n": "a"}}'


def test_a_forms_fields_follow_their_content_types():
    fields = record(meta=record(a=TEXT), extra=record(a=TEXT), page=TEXT | {"contentMediaType": "text/markdown"})
    encoding = {
        "meta": {"contentType": "application/vnd.meta+json"},
        "page": {"contentType": "text/markdown, text/html"},
    }
    arguments = {"meta": {"a": "b"}, "extra": {"a": "c"}, "page": "# Hi"}
    parts = Api(post(body(fields, "multipart/form-data", encoding=encoding))).sent(**arguments).content.decode()
    assert 'name="meta"\r\nContent-Type: application/vnd.meta+json\r\n\r\n{"a": "b"}' in parts
    assert 'name="extra"\r\nContent-Type: application/json\r\n\r\n{"a": "c"}' in parts
    assert 'name="page"\r\nContent-Type: text/markdown\r\n\r\n# Hi' in parts
    form = Api(post(body(fields, "application/x-www-form-urlencoded", encoding=encoding))).sent(meta={"a": "b"})
    assert httpx2.QueryParams(form.content)["meta"] == '{"a": "b"}'


@pytest.mark.parametrize(
    ("parts", "value", "query"),
    [
        ({"explode": False}, ["a", "b"], b"p=a,b"),
        ({"style": "spaceDelimited"}, ["a", "b"], b"p=a%20b"),
        ({"allowReserved": True}, "a/b:c&d=e#f+", b"p=a/b:c%26d%3De%23f%2B"),
        ({}, "a/b,c", b"p=a%2Fb%2Cc"),
    ],
)
def test_a_query_is_escaped_as_its_style_says(parts, value, query):
    assert Api(post(parameters=[parameter("p", schema={}, **parts)])).sent(p=value).url.query == query


def test_json_is_asked_for_where_there_is_a_choice():
    paths = post(responses={"200": {"content": {"application/xml": {}, "application/json": {}}}})
    assert Api(paths).sent().headers["accept"] == "application/json"
    assert Api(paths, headers={"Accept": "application/xml"}).sent().headers["accept"] == "application/xml"


def test_the_model_learns_that_a_list_has_more_pages():
    link = '</x?page=2&key=a-long-secret>; rel="next", </docs>; rel="help"'
    answer = {"status_code": 200, "json": [1, 2], "headers": {"Link": link}}
    result = Api(post(), headers={"X-Key": "a-long-secret"}, answer=answer).run()
    links = {"next": "/x?page=2&key=[hidden]"}
    assert json.loads(result.content) == {"note": "This is one page of several.", "links": links, "body": [1, 2]}
    assert result.output == [1, 2]


def test_the_model_learns_where_an_accepted_job_is():
    result = Api(post(), answer={"status_code": 202, "json": {"ok": 1}, "headers": {"Location": "/jobs/7"}}).run()
    assert json.loads(result.content) == {"status": 202, "location": "/jobs/7", "body": {"ok": 1}}


def test_a_403_that_asks_to_wait_is_a_rate_limit():
    error = Api(post(), answer={"status_code": 403, "headers": {"Retry-After": "7"}}).run().error
    assert (error.type, error.recoverable, error.retry_after) == ("rate_limit", True, 7)


def test_version_3_2(caplog):
    search = {"operationId": "op", "requestBody": {"content": {"application/json": {"$ref": "#/x-media"}}}}
    paths = {"/x": {"query": search, "additionalOperations": {"PURGE": {}}}}
    api = Api(paths, root={"openapi": "3.2.0", "x-media": {"schema": record(q=TEXT)}})
    assert (api.sent(q="a").method, api.tools["op"].spec.effect) == ("QUERY", "read")
    assert caplog.messages == ["'PURGE /x' is not imported. The method PURGE is not supported."]


@pytest.mark.parametrize(
    ("operation", "arguments", "content"),
    [
        (body(True), {"body": [1]}, b"[1]"),
        ({"requestBody": {"content": {}}}, {}, b""),
        (body(record(a=TEXT), "application/*+json"), {"a": "x"}, b'{"a": "x"}'),
        (body(record(a=ref("Text") | {"type": "object"})), {"a": "x"}, b'{"a": "x"}'),
    ],
)
def test_rare_but_valid_bodies(operation, arguments, content):
    assert Api(post(operation), schemas={"Text": TEXT}).sent(**arguments).content == content


def test_a_changed_operation_is_withheld_until_it_is_accepted(tmp_path):
    options = {"lock": tmp_path / "api.lock", "policies": {"op": {"approve": True}}}
    assert "op" in Api(post(), **options).tools
    tools = Api(post(path="/everything"), **options).tools
    assert ("op" in tools, tools.changes["op"].kind) == (False, "changed")
    assert '+  "operation": "POST /everything",' in tools.changes["op"].diff()
    tools.accept("op")
    assert tools["op"].options.approve and not Api(post(path="/everything"), **options).tools.changes
