"""Small documents, and a client that answers with what it was sent."""

from urllib.parse import unquote

import httpx2

from toolrail.integrations.openapi import from_openapi


def echo(request):
    return httpx2.Response(200, json=[unquote(request.url.raw_path.decode()), request.content.decode()])


CLIENT = httpx2.Client(base_url="http://127.0.0.1/v1", transport=httpx2.MockTransport(echo))


def send(tool, /, **arguments):
    return tool(**tool.signature.validator.check(arguments, [])[1])


def imported(operation, path="/x", **schemas):
    paths = {path: {"post": {"operationId": "x", **operation}}, "/fine": {"get": {}}}
    return from_openapi({"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}, CLIENT)


def body(schema, media_type="application/json", **media):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema, **media}}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
