import pytest

from tests.models.asking import Listener, model_on, respond
from tests.models.test_conversations import Bank
from tests.models.test_retries import failure
from tests.providers.loopback import Loopback
from tests.providers.replies import Say
from tests.support import call
from toolrail import Agent, Fallback, ProviderError, UsageError
from toolrail.testing import ScriptedModel
from toolrail.transcript import Source


def test_a_run_goes_on_with_another_provider_and_its_own_settings():
    bank, calls, answer = Bank(), Say(calls=[call("pay", cents=5)], reasoning="Hm."), "Paid."
    with Loopback([calls, *[failure(529)] * 3]) as first, Loopback([answer]) as second:
        claude = model_on("anthropic", first, settings={"thinking": {"type": "adaptive"}})
        gpt = model_on("openai", second, settings={"store": False, "max_tokens": 9})
        run = Agent(Fallback(claude, gpt), bank.tools, settings={"max_tokens": 500}).run("Pay.")
    assert (run.output, bank.paid) == (answer, [5])
    assert {"thinking": {"type": "adaptive"}, "max_tokens": 500}.items() <= first.requests[0].body.items()
    assert {"store": False, "max_output_tokens": 9}.items() <= second.requests[0].body.items()
    assert "thinking" not in second.requests[0].body


def test_a_model_that_failed_is_asked_last_until_it_has_cooled_down(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("toolrail.models.fallback.monotonic", lambda: now[0])
    model = Fallback(ScriptedModel([ConnectionError(), "first"]), ScriptedModel(["second"] * 2), cooldown=30)
    said = []
    for now[0] in 1000, 1029, 1031:
        said.append(respond(model).text)
    assert said == ["second", "second", "first"]


@pytest.mark.parametrize("kind", ["request", "context_length", "authentication"])
def test_a_fault_of_the_request_is_not_passed_on(kind):
    with pytest.raises(ProviderError, match="Bad"):
        respond(Fallback(ScriptedModel([ProviderError("Bad.", kind=kind)]), ScriptedModel(["second"])))


def test_when_all_are_down_each_is_named():
    models = [ScriptedModel([ProviderError(name, kind="rate_limit", retry_after=len(name))]) for name in ("Ab", "Cde")]
    with pytest.raises(ProviderError, match="Ab Cde") as caught:
        respond(Fallback(*models))
    assert (caught.value.kind, caught.value.retry_after) == ("rate_limit", 2)


def test_text_is_not_doubled_across_tries_and_models():
    listener, broken = Listener(), [Say(text, events=-3) for text in ("The sum is 4.", "The sum was 5.", "The sum")]
    with Loopback(broken) as first, Loopback(["The sum is 6."]) as second:
        respond(Fallback(model_on("openai-chat", first), model_on("gemini", second)), **listener.fields)
    assert (listener.shown, listener.heard.count("The sum")) == ("The sum is 6.", 1)


@pytest.mark.parametrize("models", [(), (["openai:m"],), ("m",)])
def test_what_is_no_model_is_refused(models):
    with pytest.raises(UsageError, match="model"):
        Fallback(*models)


def test_another_address_keeps_a_models_settings_and_not_its_key():
    with Loopback(["Hi."]) as server:
        agent = Agent(model_on("anthropic", server, "for-the-first", settings={"max_tokens": 9}))
        agent.replace(base_url=server.url).run("Hi.")
        with pytest.raises(UsageError, match="base_url"):
            Agent(Fallback(agent.settings.model)).replace(base_url=server.url)
    assert server.requests[0].body["max_tokens"] == 9
    assert "for-the-first" not in str(server.requests[0].headers)


def test_a_reply_names_the_model_that_answered_and_no_secret_of_its_address():
    with Loopback(["Hi."]) as server:
        server.url = server.url.replace("//", "//user:secret@")
        assert respond(model_on("openai", server, name="n")).source == Source("openai", "n", "http://127.0.0.1/v1")
