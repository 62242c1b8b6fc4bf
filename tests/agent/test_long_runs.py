"""The loop with a window that fills, results that are capped, and limits that are met."""

import pickle
import re
import sys
import sysconfig
from decimal import Decimal

import pytest
from pydantic import SecretStr

from tests.models.asking import model_on
from tests.models.conftest import waits  # noqa: F401
from tests.models.test_retries import failure
from tests.providers import quirks
from tests.providers.loopback import Loopback
from tests.providers.replies import Say
from tests.providers.sdks import agent_on
from tests.support import assert_valid_history, call
from toolrail import (
    Agent,
    CallWaiting,
    Fallback,
    File,
    Image,
    ProviderError,
    Reply,
    TextRetracted,
    ToolExecutor,
    Usage,
    UsageError,
    tool,
)
from toolrail.models import PROVIDERS
from toolrail.testing import ScriptedModel
from toolrail.transcript import Source

FULL = ProviderError("Too long.", kind="context_length")


@tool(effect="read")
def page(number: int, size: int = 4000) -> str:
    """Read a page."""
    return "." * (size // 2) + f" The CODE of page {number} is {number * 7}. " + "." * (size // 2)


@tool(effect="write")
def pay(invoice: int) -> str:
    """Pay an invoice."""
    return "Paid."


def pages(count, **arguments):
    return [[call("page", number=number, **arguments)] for number in range(1, count + 1)]


def read(**arguments):
    return [call("read_result", **arguments)]


def offered(request):
    return [spec.name for spec in request.tools]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_run_outgrows_its_window_and_goes_on(provider):
    turns = [[call("pay", invoice=3)], *pages(14), read(handle="r2", search="code"), "Done."]
    with Loopback(turns, also=[quirks.same_tools(), quirks.window(3000)]) as server:
        run = agent_on(provider, server, [page, pay], max_iterations=99).run("Go through the pages.")
    assert (run.output, len(run.messages)) == ("Done.", 34)
    assert "page 1 is 7" in run.results[-1].content
    last = str(server.requests[-1].body)
    assert "Go through the pages." in last
    assert re.search(r"invoice\W+3", last)


def test_with_context_tokens_the_provider_never_has_to_refuse():
    class Dense(ScriptedModel):
        """Counts twice the tokens that we estimate."""

        async def respond(self, request):
            reply = await super().respond(request)
            counts.append(quirks.tokens_in(request.messages) * 2)
            return Reply(reply.text, reply.calls, usage=Usage(counts[-1], 1))

    counts = []
    run = Agent(Dense([*pages(60, size=1000), "Done."]), [page], max_iterations=99, context_tokens=8000).run("Go.")
    assert run.output == "Done."
    assert 6000 < max(counts) <= 8000


def test_a_compaction_outlasts_its_process_and_its_run(tmp_path):
    def agent(*turns):
        models.append(ScriptedModel(turns))
        return Agent(models[-1], ToolExecutor([page], journal=tmp_path / "j.db"))

    models = []
    with pytest.raises(ProviderError) as caught:
        agent(*pages(6), FULL, [call("page", number=7)], ProviderError("Down.")).run("Go.", conversation="c")
    agent("Done.").resume(caught.value.run.id)
    run = agent(read(handle="r1", search="code"), "Seven.").run("And page 1?", conversation="c")
    compacted = models[0].requests[-2].messages
    assert "Left out" in compacted[2]["content"]
    assert models[1].requests[0].messages[:13] == models[2].requests[0].messages[:13] == compacted
    assert "page 1 is 7" in run.results[0].content
    assert "Left out" not in str(run.messages)


def test_a_refusal_that_no_compaction_cures_costs_the_run_nothing(tmp_path):
    executor = ToolExecutor([page], journal=tmp_path / "j.db")
    with pytest.raises(ProviderError, match="Too long") as caught:
        Agent(ScriptedModel([*pages(3), *[FULL] * 30]), executor).run("Go.")
    Agent(model := ScriptedModel(["Done."]), executor).resume(caught.value.run.id)
    assert model.requests[0].messages[1:] == caught.value.run.messages[1:]  # The first is marked as a failed run's.


def test_a_long_request_that_is_refused_in_unknown_words_is_tried_compacted():
    with Loopback([*pages(8), "Done."], also=[quirks.window(3000, "Error 1261: {} > {}")]) as server:
        assert agent_on("openai-chat", server, [page]).run("Go.").output == "Done."


@pytest.mark.parametrize(("size", "requests"), [(4000, 2), (100, 1)])
def test_if_that_does_not_help_the_first_refusal_is_raised(size, requests):
    with Loopback([*pages(3, size=size), failure(400, "First."), failure(400, "Second."), "Done."]) as server:
        with pytest.raises(ProviderError, match="First"):
            agent_on("openai-chat", server, [page]).run("Go.")
        assert len(server.requests) == 3 + requests


def test_the_text_of_attachments_counts_towards_context_tokens():
    with Loopback(["Added."] * 4) as server:
        agent, history = agent_on("openai-chat", server, context_tokens=20_000), []
        for _ in range(4):
            history = agent.run(["Add this up.", File(b"row,12345\n" * 5000, "text/csv")], history=history).messages
    assert max(quirks.tokens_in(request.body) for request in server.requests) < 20_000


def test_the_text_of_a_returned_file_is_capped_and_can_be_read_on():
    def export() -> File:
        return File(b"row\n" * 5000 + b"total,41\n" + b"row\n" * 5000, "text/csv", "ledger.csv")

    with Loopback([[call("export")], read(handle="r1", search="total"), "Done."]) as server:
        run = Agent(model_on("openai-chat", server), ToolExecutor([export], max_content=1000)).run("Go.")
    assert len(server.requests[1].body["messages"][-1]["content"]) < 1200
    assert "total,41" in run.results[1].content


LEDGER = File(b"row\n" * 50_000 + b"total,41\n" + b"row\n" * 50_000, "text/csv", "ledger.csv")


def test_an_attached_file_that_would_fill_the_window_is_capped_and_can_be_read_on():
    typed = "Never refund order 77. " * 100
    turns = [*pages(6, size=900), read(handle="m1", search="total"), "Done."]
    with Loopback(turns, also=[quirks.window(4000)]) as server:
        executor = ToolExecutor([page], max_content=1000)
        run = Agent(model_on("openai-chat", server), executor, context_tokens=2000).run([typed, LEDGER])
    prompts = [str(request.body["messages"][0]) for request in server.requests]
    assert all(typed in prompt and 'read_result(handle="m1")' in prompt for prompt in prompts)
    assert "Earlier messages are left out" in prompts[-1]
    assert "total,41" in run.results[-1].content
    assert "total,41" in str(run.to_messages("anthropic")[0])


def test_an_attached_file_is_sent_whole_to_a_model_that_could_not_read_on():
    with Loopback(["41."]) as server:
        agent_on("openai-chat", server).run(["What is the total?", LEDGER])
    assert "total,41" in str(server.requests[0].body)


def test_an_agent_with_no_tools_is_offered_none():
    Agent(model := ScriptedModel(["Hi."])).run("Hello.")
    assert offered(model.requests[0]) == []


def test_a_turn_that_the_window_cut_off_is_asked_for_again():
    cut = Say("Half", [call("pay", invoice=1)], stop="model_context_window_exceeded")
    with Loopback([*pages(4), cut, "Done."]) as server:
        *events, end = agent_on("anthropic", server, [page, pay]).stream("Go.")
    assert (end.run.output, len(end.run.results), end.run.usage.input_tokens) == ("Done.", 4, 600)
    assert TextRetracted("Half") in events


def test_a_capped_result_is_read_on_after_middleware_and_a_restart(tmp_path):
    async def redact(request, context, proceed):
        result = await proceed(request)
        result.content = result.content.replace("CODE", "****")
        return result

    def agent(*turns):
        executor = ToolExecutor([page], journal=tmp_path / "j.db", max_content=1000, middleware=[redact])
        return Agent(ScriptedModel(turns), executor, max_iterations=1)

    first = agent(*pages(1, size=9000))
    run = first.run("Go.")
    second = agent(read(handle="r1", offset=4400), read(handle="r1", search="CODE"), read(handle="r9"), "Done.")
    onward, secret, unknown = second.resume(run.id, max_iterations=9).results[1:]
    assert "The **** of page 1 is 7." in onward.content
    assert onward.content.endswith("[Characters 4400 to 5200 of 9026. Read on with offset=5200.]")
    assert ("not there" in secret.content, "r1 to r3" in unknown.content) == (True, True)
    request = second.settings.model.requests[0]
    assert request.messages[-1]["content"].endswith('read_result(handle="r1") reads or searches it all.]')
    assert agent(read(handle="r1")).run("Another run.").results[0].error.type == "not_found"


def test_the_list_of_writes_names_the_real_tool_and_no_secret():
    def log_in(user: str, password: SecretStr) -> str:
        return "In."

    inner = call("call_tool", name="log_in", arguments={"user": "ann", "password": "hunter2"})
    model = ScriptedModel([[inner], [call("page", number=1)], read(handle="writes"), "Done."])
    listed = Agent(model, [log_in, page], search_above=1).run("Go.").results[-1].content
    assert listed.startswith('r1 log_in {"user":"ann"')
    assert ("hunter2" in listed, "page" in listed) == (False, False)


def test_a_persons_reason_for_a_denial_stays_in_sight(tmp_path):
    reason = f"{'We have been through this. ' * 9}Order 77 is under review."
    model = ScriptedModel([[call("pay", invoice=77)], *pages(60), "Done."])
    executor = ToolExecutor([page, tool(pay, approve=True)], journal=tmp_path / "j.db")
    agent = Agent(model, executor, context_tokens=4000, max_iterations=99)
    paused = agent.run("Go.")
    assert agent.resume(paused, deny={paused.pending[0].key: reason}).output == "Done."
    assert all("Order 77 is under review." in str(request.messages) for request in model.requests[1:])
    assert "A person denied pay" in model.requests[-1].messages[0]["content"]


def test_a_summary_builds_on_the_last_is_paid_for_and_outlasts_the_process(tmp_path):
    def agent(model):
        executor = ToolExecutor([page], journal=tmp_path / "j.db")
        return Agent(model, executor, context_tokens=3000, max_iterations=99, summarize=summarizer)

    summarizer = ScriptedModel(Reply(f"Summary {number}.", usage=Usage(7)) for number in range(99))
    run = agent(ScriptedModel([*pages(80, size=300), "Done."])).run("Go.", conversation="c")
    first, second, *_ = prompts = [request.messages[0]["content"] for request in summarizer.requests]
    assert ("page 1 is 7" in first, "page 1 is 7" in second, "Summary 0." in second) == (True, False, True)
    assert agent(ScriptedModel([])).get(run.id).usage.total_tokens == 7 * len(prompts)
    agent(later := ScriptedModel(["Yes."])).run("Sure?", conversation="c")
    assert f"Summary {len(summarizer.requests) - 1}." in later.requests[0].messages[0]["content"]


def test_a_summary_that_fails_or_rambles_harms_no_run():
    model, summarizer = ScriptedModel([*pages(120, size=300), "Done."]), ScriptedModel(["Blah. " * 9000, OSError()])
    run = Agent(model, [page], context_tokens=3000, max_iterations=999, summarize=summarizer).run("Go.")
    assert (run.output, len(summarizer.requests) > 2) == ("Done.", True)
    assert "Blah." in model.requests[-1].messages[0]["content"]
    assert max(quirks.tokens_in(request.messages) for request in model.requests) < 3300


def test_all_that_was_left_out_can_be_searched_but_no_secret():
    def log_in(user: str, password: SecretStr) -> str:
        return "In."

    first = Reply(
        f"{'Hm. ' * 900}The needle is blue.{' Hm.' * 900}", [call("log_in", user="needle", password="hunter2")]
    )
    searches = [read(handle="history", search=text) for text in ("NEEDLE", "page 2 is", "hunter2")]
    model = ScriptedModel([first, *pages(40), *searches, "Done."])
    run = Agent(model, [log_in, page], context_tokens=3000, max_iterations=99).run("Go.")
    said, returned, secret = (result.content for result in run.results[-3:])
    assert "is blue" not in str(model.requests[-4].messages)
    assert ("is blue" in said, '"user":"needle"' in said, "page 2 is 14" in returned) == (True, True, True)
    assert "not there" in secret


def test_a_search_goes_through_every_match_once():
    def rows() -> str:
        return "".join(f"row {number}: {'hit' if number % 9 == 0 else 'miss'}{' ' * 70}\n" for number in range(900))

    class Searcher:
        async def respond(self, request):
            last = request.messages[-1]["content"]
            if len(request.messages) == 1:
                return Reply(calls=[call("rows")])
            more = re.search(r"offset=(\d+)", last)
            is_done = len(request.messages) > 3 and not more
            return (
                Reply("Done.")
                if is_done
                else Reply(calls=read(handle="r1", search="HIT", offset=int(more[1]) if more else 0))
            )

    run = Agent(Searcher(), [rows], max_iterations=99).run("Go.")
    hits = re.findall(r"row (\d+): hit", "".join(result.content for result in run.results[1:]))
    assert list(map(int, hits)) == list(range(0, 900, 9))


def test_an_image_that_gave_way_can_be_seen_again():
    def shot() -> Image:
        return Image(b"\x89PNG")

    model = ScriptedModel([[call("shot")], *pages(2), FULL, read(handle="r1"), "Done."])
    Agent(model, [shot, page]).run("Go.", allowed_tools=["shot", "page"])
    assert [bool(m.get("media")) for m in model.requests[-1].messages if m["role"] == "tool"] == [False] * 3 + [True]


def test_the_users_own_read_result_is_left_alone():
    def read_result() -> str:
        return "x" * 99_000

    model = ScriptedModel([read(), "Done."])
    assert Agent(model, [read_result]).run("Go.").results[0].output == "x" * 99_000
    assert offered(model.requests[1]) == ["read_result"]


def test_large_outputs_stay_in_the_journal_and_can_still_be_read(tmp_path, monkeypatch):
    @tool(effect="read")
    def table(number: int):
        return [number] * 30_000

    monkeypatch.setattr("toolrail.agent.state.storage.HELD_CHARACTERS", 1)
    turns = [[call("table", number=1)], [call("table", number=2), call("pay", invoice=1)], "Done."]
    agent = Agent(ScriptedModel(turns), ToolExecutor([table, pay], journal=tmp_path / "j.db"))
    run = agent.run("Go.")
    assert [bool(result.details.whole) for result in run.results] == [True, False, False]
    for results in run.results, agent.get(run.id).results, pickle.loads(pickle.dumps(run.results)):
        assert [result.output for result in results] == [[1] * 30_000, [2] * 30_000, "Paid."]


def test_a_run_that_is_resumed_or_loaded_again_holds_nothing_twice(tmp_path, monkeypatch):
    @tool(effect="read")
    def table(number: int):
        return [number] * 30_000

    monkeypatch.setattr("toolrail.agent.state.storage.HELD_CHARACTERS", 1)
    outage = ProviderError("Down.", kind="overloaded")
    turns = [[call("table", number=number) for number in range(40)], outage, [call("table", number=40)], "Done."]
    agent = Agent(ScriptedModel(turns), ToolExecutor([table], journal=tmp_path / "j.db"))
    with pytest.raises(ProviderError):
        agent.run("Go.", run_id="long")
    resumed, loaded = agent.resume("long").results, agent.get("long").results
    assert [result.output[0] for result in resumed] == list(range(41))
    assert not any(result.details.whole for result in resumed)
    are_shared = all(one.content is other.content for one, other in zip(resumed, loaded, strict=True))
    assert are_shared or sys.version_info[:2] == (3, 12) or sysconfig.get_config_var("Py_GIL_DISABLED")


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize(("limit", "low", "high"), [("max_iterations", 2, 9), ("token_budget", 20, 99)])
def test_a_run_goes_on_past_a_limit_only_under_a_higher_one(tmp_path, journal, limit, low, high):
    @tool(approve=True)
    def close() -> str:
        return "Closed."

    turns = [Reply(calls=calls, usage=Usage(10)) for calls in [*pages(3), [call("close")]]]
    executor = ToolExecutor([page, close], journal=tmp_path / "j.db" if journal else None)
    agent = Agent(ScriptedModel([*turns, "Done."]), executor, **{limit: low})
    run = agent.run("Go.")
    assert (
        run.status
        == agent.resume(run).status
        == agent.resume(run, **{limit: low}).status
        == agent.get(run.id).status
        == limit
    )
    paused = agent.resume(run, **{limit: high})
    run = agent.resume(paused.id, approve=paused.pending)
    assert (run.output, len(run.results)) == ("Done.", 4)
    assert agent.resume(run.id, **{limit: high + 1}).output == "Done."
    with pytest.raises(UsageError, match=limit):
        agent.resume(run.id, **{limit: 0})


def test_an_answer_that_was_cut_off_is_asked_for_again_under_a_higher_cap():
    executor = ToolExecutor([])
    with Loopback([Say("It is", stop="max_tokens"), "It is 42."]) as server:
        run = Agent(model_on("anthropic", server), executor, settings={"max_tokens": 30}).run("Go.")
        assert (run.status, run.stop_reason) == ("cut_off", "max_tokens")
        run = Agent(model_on("anthropic", server), executor, settings={"max_tokens": 999}).resume(run)
    assert (run.output, server.requests[1].body["max_tokens"]) == ("It is 42.", 999)
    assert_valid_history(run.messages)


def test_an_answer_that_the_provider_paused_is_whole():
    with Loopback([Say("One. ", stop="pause_turn"), Say("Two. ", stop="pause_turn"), "Three."]) as server:
        run = agent_on("anthropic", server).run("Go.")
    assert run.output == run.text == "One. Two. Three."


def test_a_run_costs_what_each_model_that_answered_charges(tmp_path):
    def reply(provider, model, **fields):
        return Reply(usage=Usage(8000, 100), source=Source(provider, model), **fields)

    clerk = Agent(ScriptedModel([reply("openai", "gpt-5", text="Found.")])).as_tool("ask", "Ask.")
    first = ScriptedModel(
        [reply("anthropic", "claude-sonnet-4-5", calls=[call("ask", request="Look.")]), ProviderError("Down.")]
    )
    model = Fallback(first, ScriptedModel([reply("openai", "gpt-5", text="Done.")]))
    agent = Agent(model, ToolExecutor([clerk], journal=tmp_path / "j.db"))
    run = agent.run("Go.")
    assert run.cost == agent.get(run.id).cost == Decimal("0.0255") + 2 * Decimal("0.011")
    assert Agent(ScriptedModel(["Hi."])).run("Go.").cost is None


def test_a_call_is_reported_once_when_it_starts_to_wait():
    @tool(approve=True)
    def close(account: int) -> str:
        return "Closed."

    agent = Agent(ScriptedModel([[call("close", account=1), call("close", account=2)]]), [close])
    *events, end = agent.stream("Go.")
    assert [event.pending for event in events if isinstance(event, CallWaiting)] == list(end.run.pending)
    later = agent.stream_resume(end.run, approve=end.run.pending[:1])
    assert not [event for event in later if isinstance(event, CallWaiting)]


def test_a_stream_has_reasoning_and_no_doubled_text_and_cache_can_be_switched_off():
    turn = Say("It is 42.", reasoning="Hm.")
    with Loopback([Say(turn.text, reasoning="Hm.", events=-3), failure(529), turn]) as server:
        events = list(agent_on("anthropic", server, cache=False).stream("Go."))[:-1]
    said = [(event.type, event.text) for event in events if event.type != "model_delayed"]
    assert said == [("reasoning", "Hm."), ("text", "It is"), ("text", " 42.")]
    assert "cache_control" not in str(server.requests[0].body)
