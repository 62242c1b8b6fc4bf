"""The user's settings beside ours, and the providers' own tools."""

import pytest
from pydantic import BaseModel

from tests.formats.test_history import ASK, PAY, result, turn
from tests.models.asking import Listener, model_on, respond, seen
from tests.providers import replies, sdks
from tests.providers.loopback import Loopback, Raw
from tests.providers.replies import Say
from tests.providers.rules import found
from toolrail import ProviderToolUsed, ToolCall, make_model, tool
from toolrail.spec import ToolSpec

ANSWERED = [ASK, turn("a"), result("a")]
CALL = Say(calls=[ToolCall("a", "pay")])
CODE = {"type": "server_tool_use", "id": "s1", "name": "code_execution", "input": {"code": "x"}}


@pytest.mark.parametrize(
    ("provider", "name", "cap"),
    [
        ("anthropic", "claude-opus-5-6", [64_000]),
        ("anthropic", "claude-haiku-4-5-20251001", [64_000]),
        ("anthropic", "claude-sonnet-4-20250514", [8192]),
        ("anthropic", "claude-3-haiku-20240307", [4096]),
        ("anthropic", "qwen3", [8192]),
        ("bedrock", "us.anthropic.claude-sonnet-5", [64_000]),
        ("bedrock", "meta.llama4", []),
    ],
)
def test_the_cap_on_output_suits_the_model(provider, name, cap):
    request = seen(provider, name=name)
    assert found(request.body, "max_tokens") + found(request.body, "maxTokens") == cap
    assert (request.body.get("stream") or "stream" in request.path) == (cap == [64_000])


@pytest.mark.parametrize("own_client", [False, True])
def test_anthropics_betas_and_headers(own_client):
    settings = {"betas": ["b1"], "workspace_id": "w", "context_management": {"edits": []}, "max_tokens": 10_000}
    with Loopback(["Hi."]) as server:
        connection = {"client": sdks.anthropic_client(server.url)} if own_client else {"base_url": server.url}
        respond(make_model("anthropic:claude-opus-4-1@20250805", settings=settings, **connection))
    (request,) = server.requests
    assert (request.headers["anthropic-beta"], request.headers["anthropic-workspace-id"]) == ("b1", "w")
    assert request.body["context_management"] == {"edits": []}


def test_our_choice_keeps_the_users_switch_for_parallel_calls():
    settings = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    body = seen("anthropic", tools=[PAY], tool_choice="required", settings=settings).body
    assert body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}


@pytest.mark.parametrize(
    ("provider", "settings", "forced"),
    [
        ("openai-chat", {"tool_choice": "required"}, "'tool_choice': 'required'"),
        ("anthropic", {"tool_choice": {"type": "any"}}, "'any'"),
        ("gemini", {"tool_config": {"function_calling_config": {"mode": "ANY"}}}, "ANY"),
        ("bedrock", {"toolConfig": {"toolChoice": {"any": {}}}}, "'any'"),
    ],
)
def test_a_forced_choice_in_the_settings_gives_way_to_an_answer(provider, settings, forced):
    assert forced in str(seen(provider, tools=[PAY], settings=settings).body)
    assert forced not in str(seen(provider, messages=ANSWERED, tools=[PAY], settings=settings).body)


@pytest.mark.parametrize(
    ("provider", "key", "value"),
    [
        ("openai", "instructions", "Theirs."),
        ("anthropic", "system", "Theirs."),
        ("anthropic", "system", [{"type": "text", "text": "Theirs."}]),
        ("gemini", "system_instruction", "Theirs."),
        ("bedrock", "system", [{"text": "Theirs."}]),
    ],
)
def test_a_system_prompt_in_the_settings_follows_ours(provider, key, value):
    text = str(seen(provider, system_prompt="Ours.", settings={key: value}).body)
    assert text.index("Ours.") < text.index("Theirs.")


@pytest.mark.parametrize(
    ("provider", "settings", "word"),
    [
        ("anthropic", {"extra_body": {"tools": [{"type": "web_search_20260209", "name": "web"}]}}, "web_search"),
        ("openai", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("gemini", {"tools": [{"google_search": {}}]}, "googleSearch"),
        ("bedrock", {"tools": [{"systemTool": {"name": "nova_grounding"}}]}, "nova_grounding"),
        ("bedrock", {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}, "nova_grounding"),
    ],
)
def test_the_providers_own_tools_stand_beside_ours(provider, settings, word):
    text = str(seen(provider, tools=[PAY], strict=True, settings=settings).body)
    assert word in text
    assert "'pay'" in text


def test_a_function_answers_the_providers_tool_of_its_name():
    memory = {"type": "memory_20250818", "name": "memory"}
    body = seen(
        "anthropic", tools=[ToolSpec("memory", "", PAY.parameters)], settings={"tools": [memory]}, cache=False
    ).body
    assert body["tools"] == [memory]


def used_beside_a_call(provider):
    service = "responses" if provider == "openai" else provider
    whole = getattr(replies, service)(CALL)
    if provider == "anthropic":
        whole["content"].insert(0, CODE)
        whole["container"] = {"id": "box_1"}
    elif provider == "openai":
        whole["output"].insert(0, {"type": "code_interpreter_call", "id": "ci_1", "code": "x", "created_by": "s"})
        whole["output"][1]["caller"] = {"type": "program", "caller_id": "p1"}
    elif provider == "gemini":
        whole["candidates"][0]["content"]["parts"][:0] = [
            {"executableCode": {"code": "x"}},
            {"thoughtSignature": "cw=="},
        ]
        whole["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["rates"]}
    else:
        use = {"toolUseId": "s1", "name": "code_execution", "type": "server_tool_use", "input": {"code": "x"}}
        whole["output"]["message"]["content"].insert(0, {"toolUse": use})
    return Raw(list(getattr(replies, f"{service}_events")(whole)))


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini", "bedrock"])
def test_a_providers_own_call_is_an_event_and_goes_back(provider):
    listener = Listener()
    with Loopback([used_beside_a_call(provider), "Done."]) as server:
        model = model_on(provider, server)
        reply = respond(model, tools=[PAY], **listener.fields)
        if provider == "bedrock":  # Its rules here know only our calls.
            assert found(reply.native, "type") == ["server_tool_use"]
        else:
            respond(model, [ASK, turn("a", native=reply.native), result("a")], tools=[PAY])
            assert (len(server.requests), found(server.requests[1].body, "code")) == (2, ["x"])
    assert [call.name for call in reply.calls] == ["pay"]
    assert listener.events == [
        ProviderToolUsed("code_interpreter" if provider == "openai" else "code_execution", {"code": "x"})
    ]
    assert provider != "gemini" or reply.native["metadata"] == {"groundingMetadata": {"webSearchQueries": ["rates"]}}


def test_a_call_of_the_providers_that_never_finished_does_not_block_the_user():
    native = {"format": "anthropic", "data": [CODE, {"type": "tool_use"}]}
    assert "code_execution" not in str(
        seen("anthropic", messages=[ASK, turn("a", native=native), result("a"), ASK]).body
    )


def test_an_expired_container_is_given_up():
    native = {"format": "anthropic", "data": [CODE, {"type": "tool_use"}], "metadata": {"container": "box_1"}}
    with Loopback([Raw({"error": {"message": "Container box_1 has expired."}}, 400), "Done."]) as server:
        assert respond(model_on("anthropic", server), [ASK, turn("a", native=native), result("a")]).text == "Done."


def test_a_conversation_on_the_server_gets_only_what_is_new():
    body = seen("openai", messages=ANSWERED, settings={"conversation": "c", "background": True}).body
    assert (body["input"], body["stream"]) == (
        [{"type": "function_call_output", "call_id": "a", "output": "done"}],
        True,
    )


def test_ollama_is_given_a_window_and_told_not_to_cut_the_prompt():
    body = seen("ollama", settings={"num_ctx": 32_000, "temperature": 0, "options": {"min_p": 0.1}, "think": True}).body
    assert body["options"] == {"num_ctx": 32_000, "temperature": 0, "min_p": 0.1}
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, True)


def test_ollama_through_the_users_openai_client():
    with Loopback(["Hi."]) as server:
        respond(make_model("ollama:m", client=sdks.openai_client(server.url)), tools=[PAY], tool_choice="none")
    assert set(server.requests[0].body) == {"model", "messages"}


class Address(BaseModel):
    city: str


@pytest.mark.parametrize(("name", "references"), [("gpt-5", 2), ("Qwen/Qwen3-32B", 0)])
@pytest.mark.parametrize("provider", ["openai-chat", "bedrock"])
def test_open_models_get_nested_schemas_in_place(provider, name, references):
    @tool
    def ship(origin: Address, to: Address): ...

    body = seen(provider, name=name, tools=[ship.spec]).body
    assert (len(found(body, "$ref")), len(found(body, "city"))) == (references, 1 if references else 2)


def test_the_newest_claude_takes_more_strict_tools():
    many = [ToolSpec(f"t{n}", "", PAY.parameters) for n in range(21)]
    assert len(seen("anthropic", name="claude-opus-5-6", tools=many, strict=True).body["tools"]) == 21
