import asyncio
import json
import threading

import pytest
from pydantic import BaseModel

from tests.support import assert_valid_history, call, eventually
from toolrail import (
    Agent,
    IncompleteRunError,
    Injected,
    ProviderError,
    Reply,
    ToolCall,
    ToolContext,
    ToolExecutor,
    Usage,
    UsageError,
    tool,
)
from toolrail.testing import RecordingModel, ReplayModel, ScriptedModel


@tool(effect="read")
def add(a: int, b: int = 0):
    return a + b


def run(turns, tools=(add,), **options):
    result = Agent(ScriptedModel(turns), tools, **options).run("go")
    assert_valid_history(result.messages)
    return result


def test_a_run_and_the_one_that_follows_it():
    model = ScriptedModel(
        [Reply(calls=[call("add", a=1, b=2)], usage=Usage(5, 1)), Reply("3", usage=Usage(7, 2)), "ok"]
    )
    agent = Agent(model, [add], system_prompt="Be brief.", tool_choice="add")
    first = agent.run("1+2?", system_prompt="Be kind.")
    assert (first.status, first.output, first.usage, first.results[0].output) == ("completed", "3", Usage(12, 3), 3)
    assert [(r.tool_choice, r.system_prompt) for r in model.requests] == [
        (c, "Be brief.\n\nBe kind.") for c in ("add", "auto")
    ]
    second = asyncio.run(agent.arun("Thanks", history=json.loads(json.dumps(first.messages))))
    assert [message["role"] for message in second.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


def test_limits_end_a_run_with_all_its_work():
    turns = [Reply(calls=[call("add", a=n)], usage=Usage(10, 0)) for n in range(9)]
    ended = run(turns, max_iterations=3)
    assert (ended.status, len(ended.results)) == ("max_iterations", 3)
    with pytest.raises(IncompleteRunError, match="max_iterations"):
        _ = ended.output
    spent = run(turns, token_budget=15)
    assert (spent.status, len(spent.results)) == ("token_budget", 2)


def test_a_repeating_model_is_nudged_and_then_stopped():
    stalled = run([[call("add", a=1)] for _ in range(9)])
    assert (stalled.status, len(stalled.results)) == ("stalled", 4)
    assert "three times" in stalled.messages[7]["content"]
    counter = iter(range(9))
    assert run([[call("poll")] for _ in range(6)] + ["done"], {"poll": lambda: next(counter)}).output == "done"


@pytest.mark.parametrize(
    ("turns", "status"),
    [
        (["", "ok"], "completed"),
        (["", ""], "stalled"),
        ([Reply("half", stop="cut_off")], "cut_off"),
        ([Reply(calls=[call("add", a=1)], stop="cut_off"), "ok"], "completed"),
        ([Reply(calls=[call("add", a=1)], stop="refusal")], "refused"),
        ([Reply(stop="malformed"), Reply("wait", stop="pause"), "ok"], "completed"),
    ],
)
def test_ways_in_which_a_turn_stops(turns, status):
    ended = run(turns)
    assert ended.status == status
    assert all(result.error for result in ended.results)


def test_ids_and_arguments_are_mended_in_the_history_alone():
    broken = [ToolCall("", "add", '{"a": 1}'), ToolCall("x", "add", "{'a': 2}"), ToolCall("x", "add", '{"a": 3')]
    ended = run([broken, [ToolCall("x", "add", {"a": 4})], "ok"])
    assert [result.output for result in ended.results] == [1, 2, None, 4]
    assert [json.loads(entry["function"]["arguments"]) for entry in ended.messages[1]["tool_calls"]] == [
        {"a": 1},
        {"a": 2},
        {},
    ]


def test_a_providers_error_carries_the_run():
    with pytest.raises(ProviderError) as caught:
        run([[call("add", a=1)], ConnectionError("down")])
    assert (caught.value.run.status, caught.value.run.results[0].output) == ("failed", 1)
    assert_valid_history(caught.value.run.messages)


class City(BaseModel):
    name: str
    people: int


def test_a_typed_answer():
    turns = ["Oslo", [call("final_answer", name="Oslo")], [call("final_answer", name="Oslo", people="7")]]
    assert run(turns, output_type=City).output == City(name="Oslo", people=7)
    assert run(['{"name": "Oslo", "people": 7}'], output_type=City).output.people == 7
    assert run([[call("final_answer", answer=[1])]], output_type=list[int]).output == [1]
    assert run(["[2]"], output_type=list[int]).output == [2]
    assert run([[call("add", a=1), call("final_answer", answer=5)], "1"], output_type=int).output == 1


def test_the_programmers_mistakes_come_before_the_model_is_asked():
    def query(db: Injected[str]): ...

    agent = Agent(ScriptedModel(["a", "b"]), [query])
    with pytest.raises(UsageError, match="dependency 'db'"):
        agent.run("go")
    dangling = [{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "query"}}]}]
    with pytest.raises(UsageError, match="no result"):
        agent.run("go", history=dangling, deps={"db": ""})
    for used in agent.run("go", run_id="mine", deps={"db": ""}), agent.run("go", deps={"db": ""}):
        with pytest.raises(UsageError, match="has been used"):
            agent.run("go", run_id=used.id, deps={"db": ""})


def test_a_run_kept_to_some_tools_neither_sees_nor_runs_the_others():
    model = ScriptedModel([[call("secret")], "ok"])
    ended = Agent(model, {"add": add, "secret": lambda: 1}).run("go", allowed_tools=["add"])
    assert ended.results[0].error.type == "not_found"
    assert [spec.name for spec in model.requests[0].tools] == ["add", "read_result"]


def test_a_repeat_gets_the_result_of_a_write_that_finished_late(hang):
    paid = []

    def pay():
        hang()
        paid.append(1)
        return "paid"

    @tool(effect="read")
    def let_it_land():
        hang.release()
        eventually(lambda: not executor.settings.bind("pay").capacity.hung)

    executor = ToolExecutor([pay, let_it_land])
    ended = run([[call("pay")], [call("pay")], [call("let_it_land")], [call("pay")], "ok"], executor)
    assert [result.error and result.error.type for result in ended.results] == ["timeout", "cancelled", None, None]
    assert (ended.results[3].output, paid) == ("paid", [1])


def work(context: ToolContext):
    context.progress("half", done=1, total=2)


def test_streams():
    async def collect(agent):
        return [event async for event in agent.astream("go")]

    for events_of in (lambda agent: list(agent.stream("go"))), (lambda agent: asyncio.run(collect(agent))):
        events = events_of(Agent(ScriptedModel([[call("work")], "done"]), [work]))
        assert [event.type for event in events] == ["call_started", "progress", "result", "text", "run_ended"]
        assert events[-1].run.output == "done"


def test_a_run_does_not_go_on_behind_a_reader_who_has_left():
    paid = []
    agent = Agent(ScriptedModel([Reply("Paying.", [call("pay")]), "done"]), {"pay": lambda: paid.append(1)})
    events = agent.stream("go")
    assert next(events).text == "Paying."
    threading.Event().wait(0.1)
    events.close()
    assert not paid


def test_a_cancelled_run_has_a_valid_history():
    started = asyncio.Event()

    async def pay():
        started.set()
        await asyncio.sleep(60)

    async def main():
        model = ScriptedModel([[call("add", a=1), call("pay"), call("add", a=2)]])
        task = asyncio.create_task(Agent(model, [add, pay]).arun("go"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.run

    ended = asyncio.run(main())
    assert ended.status == "cancelled"
    assert [result.error and result.error.outcome_unknown for result in ended.results] == [None, True, False]
    assert_valid_history(ended.messages)


def test_many_tools_are_offered_as_a_fixed_pair_under_the_same_policy():
    @tool(approve=True)
    def refund_order(cents: int):
        """Pay money back."""
        return cents

    tools = {f"filler_{n}": add for n in range(100)} | {"refund_order": refund_order}
    inner = [call("call_tool", name="refund_order", arguments=sent) for sent in ('{"cent": 1}', {"cents": 5})]
    model = ScriptedModel([[call("search_tools", query="pay back")], inner, "ok"])
    agent = Agent(model, tools, pinned=["filler_7"])
    paused = agent.run("go")
    assert paused.results[0].output[0]["name"] == "refund_order"
    assert paused.results[1].error.type == "validation"
    assert agent.resume(paused, approve=[paused.pending[0].key]).results[2].output == 5
    assert {tuple(spec.name for spec in r.tools) for r in model.requests} == {
        ("filler_7", "search_tools", "call_tool", "read_result")
    }


def test_a_recording_is_replayed_with_the_tools_run_for_real(tmp_path):
    path = tmp_path / "turns.json"
    Agent(RecordingModel(ScriptedModel([[call("add", a=1)], "one"]), path), [add]).run("go")
    agent = Agent(ReplayModel(path), {"add": lambda a=0: a + 100})
    assert [(r.output, r.results[0].output) for r in (agent.run("go"), agent.run("go"))] == [("one", 101)] * 2
    with pytest.raises(ProviderError, match="left the recording"):
        agent.run("something else")


def test_the_text_of_a_model_that_does_not_stream_comes_in_one_piece():
    class Plain:
        async def respond(self, request):
            return Reply("Hello.")

    assert [event.text for event in Agent(Plain(), []).stream("Hi.") if event.type == "text"] == ["Hello."]
