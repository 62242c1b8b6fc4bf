"""The OpenAPI document against the server, with requests that Schemathesis makes up."""

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def schema(admin):
    schema = schemathesis.openapi.from_dict(admin.get("/openapi.json").json())
    schema.validate()
    return schema


@pytest.fixture(scope="module")
def send(server):
    def send(case):
        return case.call_and_validate(base_url=server.url, headers={"Authorization": "Bearer admin-key"}, checks=CHECKS)

    return send


def test_generated_requests_get_the_documented_answers(schema, send):
    for found in schema.get_all_operations():
        operation = found.ok()
        strategy = operation.as_strategy()
        if operation.body or operation.query:
            strategy |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

        @given(strategy)
        @settings(max_examples=20, phases=[Phase.generate])
        def check(case):
            send(case)

        check()


def test_answers_about_real_tools_runs_and_calls_are_as_documented(schema, send):
    """Made-up names and ids only ever get a 404."""

    def ask(method, path, status, body=None, **parameters):
        given = {"body": body} if body else {}
        response = send(schema[path][method].Case(path_parameters=parameters, **given))
        assert response.status_code == status
        return response.json()

    ask("GET", "/v1/catalog/{name}", 200, name="quote")
    ask("POST", "/v1/tools/execute", 200, {"name": "picture"})
    ask("POST", "/v1/tools/execute", 400, {"name": "misbehave", "arguments": {"how": "refuse"}})
    key = ask("POST", "/v1/tools/execute", 202, {"name": "refund", "arguments": {"memo": "document"}})["key"]
    run = ask("POST", "/v1/chat", 202, {"message": 'refund {"memo": "document"}'})
    ask("GET", "/v1/pending", 200)
    ask("POST", "/v1/calls/{key}/deny", 200, {"reason": "No."}, key=key)
    ask("POST", "/v1/calls/{key}/approve", 409, key=key)
    ask("GET", "/v1/calls/{key}", 200, key=key)
    ask("POST", "/v1/runs/{run_id}/resume", 202, run_id=run["run_id"])
    ask("POST", "/v1/runs/{run_id}/cancel", 200, run_id=run["run_id"])
    ask("GET", "/v1/runs/{run_id}", 200, run_id=run["run_id"])
