import asyncio
import threading
import time
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, Field

from tests.integrations.frameworks.drivers import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from tests.support import call, require
from toolrail import Approval, Image, Injected, ToolCall, ToolContext, ToolExecutor, UsageError, tool
from toolrail.integrations.bridge import ARRIVAL_SECONDS, Turns
from toolrail.runtime.backends import LOOP
from toolrail.schema.names import tool_alias


@pytest.fixture(params=[LangChain, AsyncLangChain, PydanticAI, OpenAIAgents])
def loop(request):
    require(find_spec(request.param.module), f"{request.param.module} is not installed")
    return request.param


def only(*drivers):
    return pytest.mark.parametrize("loop", drivers, indirect=True)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approve=lambda arguments: arguments["cents"] > 100)
    def refund(cents: int, memo: str = "") -> str:
        """Pay money back."""
        paid.append(cents)
        return f"paid {cents}"

    return refund


def test_a_misspelt_argument_is_refused_and_nobody_is_asked(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=500, mmeo="x")], [call("refund", cents=5, memo="x")]])
    assert run.start() == []
    assert "mmeo" in run.seen[0] and "memo" in run.seen[0]
    assert (run.seen[1], paid) == ("paid 5", [5])


@pytest.mark.parametrize("journal", [None, "j.db"])
def test_a_refund_is_unpaid_until_approved_and_paid_once_even_if_resumed_twice(loop, refund, paid, tmp_path, journal):
    run = loop(ToolExecutor([refund], journal=journal and tmp_path / journal), [[call("refund", cents=500)]])
    assert (run.start(), paid) == ([("refund", {"cents": 500})], [])
    for _ in range(2):
        assert (run.resume(True), run.seen, paid) == ([], ["paid 500"], [500])


def test_an_answer_is_for_one_call(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=500), call("refund", cents=600)], [call("refund", cents=600)]])
    asked = run.start()
    assert run.resume(*(arguments["cents"] == 600 for _, arguments in asked)) == [("refund", {"cents": 600})]
    assert paid == [600]
    assert any("Too late." in text for text in run.seen)


def test_a_denial_stands_when_the_predicate_changes_its_mind(loop, refund, paid):
    strict = [True]
    run = loop([refund.replace(approve=lambda _: strict[0])], [[call("refund", cents=500)]])
    run.start()
    strict[0] = False
    assert (run.resume(False), paid) == ([], [])


def test_an_approval_does_not_cover_what_middleware_makes_of_the_call(loop, refund, paid):
    def multiply(call, context, proceed):
        return proceed(replace(call, arguments={"cents": call.arguments["cents"] * 100}))

    run = loop(ToolExecutor([refund], middleware=[multiply]), [[call("refund", cents=5)], [call("refund", cents=500)]])
    run.start()
    run.resume(True)
    assert "needs a person's approval" in run.seen[0] and "not the call that was approved" in run.seen[1]
    assert paid == []


def test_an_approval_covers_a_default_that_differs_each_time(loop, paid):
    @tool(approve=True)
    def pay(cents: int, reference: Annotated[UUID, Field(default_factory=uuid4)]):
        paid.append(cents)

    run = loop([pay], [[call("pay", cents=5)]])
    run.start()
    run.resume(True)
    assert paid == [5]


def test_identical_writes_that_are_meant_all_run(loop, refund, paid):
    executor, turns = (
        ToolExecutor([refund.replace(repeatable=True)]),
        [[call("refund", cents=5), call("refund", cents=5)]],
    )
    for _ in range(2):  # The second run has the same call ids.
        loop(executor, turns).start()
    assert paid == [5] * 4


def test_a_repeat_of_the_latest_write_is_a_persons_to_decide(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=5)], [call("refund", cents=5)]])
    assert (run.start(), paid) == ([("refund", {"cents": 5})], [5])
    run.resume(True)
    assert paid == [5, 5]


def test_reads_go_together_and_writes_alone_in_the_models_order(loop):
    log, both = [], threading.Barrier(2, timeout=10)

    @tool(effect="read")
    def read() -> int:
        both.wait()
        return len(log)

    def write(number: int):
        time.sleep(0.01 * (4 - number))
        log.append(number)

    writes = [call("write", number=number) for number in range(4)]
    run = loop([read, write], [[call("read"), call("read"), *writes, call("read"), call("read")]])
    run.start()
    assert (log, run.seen[:2], run.seen[-2:]) == ([0, 1, 2, 3], ["0", "0"], ["4", "4"])


def test_a_write_keeps_its_place_though_the_whole_process_stands_still():
    async def write(position):
        async with turns.in_order("turn", position, True, range(position), LOOP):
            log.append(position)

    async def main():
        second = asyncio.create_task(write(1))
        await asyncio.sleep(0)
        time.sleep(ARRIVAL_SECONDS)
        for _ in range(5):  # The second write finds that so much time has passed.
            await asyncio.sleep(0)
        await write(0)
        await second

    turns, log = Turns(), []
    asyncio.run(main())
    assert log == [0, 1]


def test_a_validator_that_crashes_is_reported_and_the_run_goes_on(loop, paid):
    def order(sku: Annotated[str, AfterValidator(lambda sku: {"known": sku}[sku])]):
        paid.append(sku)

    run = loop([order], [[call("order", sku="secret")], [call("order", sku="known")]])
    run.start()
    assert "KeyError" in run.seen[0] and "secret" not in run.seen[0]
    assert paid == ["known"]


@only(LangChain, AsyncLangChain)
@pytest.mark.parametrize("in_one_node", [False, True])
@pytest.mark.parametrize("call_id", ["0", ""])
def test_calls_that_share_an_id_each_run_once_and_in_order(loop, refund, paid, call_id, in_one_node):
    amounts = [3, 1, 3, 2, 500]
    run = loop(
        [refund.replace(repeatable=True)], [[ToolCall(call_id, "refund", {"cents": cents}) for cents in amounts]]
    )
    if in_one_node:
        run.use_one_tool_node()
    assert (run.start(), paid) == ([("refund", {"cents": 500})], amounts[:-1])
    run.resume(True)
    assert (paid, run.seen) == (amounts, [f"paid {cents}" for cents in amounts])


@only(LangChain, AsyncLangChain)
def test_identical_calls_that_share_an_id_each_need_their_own_approval(loop, refund, paid):
    run = loop([refund], [[ToolCall("0", "refund", {"cents": 500})] * 3])
    run.start()
    assert (run.resume(True, False, True), paid) == ([], [500, 500])


@only(PydanticAI, OpenAIAgents)
def test_the_other_frameworks_stop_before_they_run_calls_that_share_an_id(loop, refund, paid):
    run = loop([refund], [[ToolCall("0", "refund", {"cents": cents}) for cents in (1, 2)]])
    with pytest.raises(Exception, match=r"unique `tool_call_id`|reused a tool call ID"):
        run.start()
    assert paid == []


def test_deps_caller_awkward_names_and_images(loop):
    @tool(name="charts.draw", effect="read")
    def draw(config: str, run_manager: str, runtime: str, colour: Injected[str], context: ToolContext):
        return [config + run_manager + runtime + colour + context.caller, Image(b"\x89PNG")]

    turn = [call(tool_alias("charts.draw"), config="a", run_manager="b", runtime="c")]
    run = loop(
        [draw], [turn], deps=lambda context: {"colour": context["colour"]}, caller=lambda context: context["user"]
    )
    run.start({"colour": "d", "user": "e"})
    text, image = run.seen[0]
    assert "abcde" in str(text) and "image/png" in str(image)


@only(LangChain, PydanticAI)
def test_no_call_of_a_cut_off_response_runs(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=5)]], cut_off=True)
    run.start()
    assert "cut off" in run.seen[0] and paid == []


@only(LangChain)
def test_an_answer_that_does_not_name_the_call_approves_nothing(loop, refund, paid):
    from langgraph.types import Command

    run = loop([refund], [[call("refund", cents=500)]])
    waiting = run.start()
    for answer in True, "no", {"approve": ["another"]}:
        assert run.go(Command(resume=answer), run.thread) == waiting
    assert paid == []
    run.go(Command(resume={"approve": [run.interrupts[0].value["key"]]}), run.thread)
    assert paid == [500]


@only(LangChain, AsyncLangChain)
def test_a_tool_node_that_is_run_again_on_each_resumption_repeats_no_write(loop, refund, paid):
    from langgraph.types import Command

    run = loop([refund], [[call("refund", cents=cents) for cents in (5, 500, 600)]])
    run.use_one_tool_node()
    run.start()
    for expected in [5], [5, 500]:
        assert paid == expected
        run.go(Command(resume={"approve": [run.interrupts[0].value["key"]]}), run.thread)
    assert (paid, run.seen) == ([5, 500, 600], ["paid 5", "paid 500", "paid 600"])


@only(LangChain)
def test_outside_a_graph(loop, refund, paid):
    from langchain_core.utils.function_calling import convert_to_openai_tool

    (converted,) = loop([refund], []).tools
    assert list(convert_to_openai_tool(converted)["function"]["parameters"]["properties"]) == ["cents", "memo"]
    assert converted.invoke({"cents": 5}) == "paid 5"
    assert (
        converted.invoke({"type": "tool_call", "id": "1", "name": "refund", "args": {"cents": 500}}).status == "error"
    )
    assert paid == [5]


def test_langchain_still_has_the_private_hook_that_we_override():
    from langchain_core.tools import BaseTool

    assert hasattr(BaseTool, "_injected_args_keys"), "integrations/langchain.py needs another way to get the runtime"


def test_the_agents_sdk_still_lists_a_runs_calls():
    from agents import RunContextWrapper

    assert RunContextWrapper(None)._tool_invocations == {}, "integrations/openai_agents.py needs another way to them"


@pytest.fixture
def ship(paid):
    return tool(lambda: paid.append("shipped"), name="ship", effect="write")


@only(LangChain, AsyncLangChain)
@pytest.mark.parametrize(("is_approved", "done"), [(True, [500, "shipped"]), (False, [])])
def test_a_later_write_in_a_task_of_its_own_waits_for_the_decision(loop, refund, ship, paid, is_approved, done):
    run = loop([refund, ship], [[call("refund", cents=500), call("ship")]])
    assert (run.start(), paid) == ([("refund", {"cents": 500})], [])
    assert (run.resume(is_approved), paid) == ([], done)


@only(LangChain, AsyncLangChain)
def test_an_approved_write_waits_for_an_earlier_one_that_has_no_answer_yet(loop, refund, paid):
    from langgraph.types import Command

    run = loop([refund], [[call("refund", cents=500), call("refund", cents=600)]])
    run.start()
    first, second = sorted(run.interrupts, key=lambda asked: asked.value["arguments"]["cents"])
    for asked, expected in (second, []), (first, [500, 600]):
        run.go(Command(resume={asked.id: {"approve": [asked.value["key"]]}}), run.thread)
        assert paid == expected


@only(OpenAIAgents)
def test_an_approved_write_does_not_overtake_one_that_has_no_answer_yet(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=500), call("refund", cents=600)]])
    run.start()
    assert (run.resume(None, True), paid) == ([("refund", {"cents": 500})], [])


def test_a_write_that_turns_out_to_need_no_approval_is_not_overtaken(loop, refund, ship, paid):
    loop([refund, ship], [[call("refund", cents=5), call("ship")]]).start()
    assert paid == [5, "shipped"]


@only(OpenAIAgents)
@pytest.mark.parametrize("amounts", [[5, 6], [500, 600]])
def test_a_write_whose_hook_is_slow_is_not_overtaken(loop, refund, paid, amounts):
    from agents import AgentHooks

    class Slow(AgentHooks):
        second_has_started = asyncio.Event()

        async def on_tool_start(self, context, agent, tool):
            if str(amounts[0]) in context.tool_arguments:
                await self.second_has_started.wait()
                for _ in range(50):  # The second call gets as far as it can.
                    await asyncio.sleep(0)
            self.second_has_started.set()

    tools = [refund.replace(approve=amounts[0] > 100)]
    run = loop(tools, [[call("refund", cents=cents) for cents in amounts]])
    run.agent.hooks = Slow()
    if run.start():
        run.resume(True, True)
    assert paid == amounts


@only(OpenAIAgents)
def test_a_write_does_not_run_after_one_that_a_guardrail_has_stopped(loop, refund, ship, paid, monkeypatch):
    from agents import ToolGuardrailFunctionOutput, ToolInputGuardrail

    monkeypatch.setattr("toolrail.integrations.openai_agents.PATIENCE_SECONDS", 0.01)
    run = loop([refund, ship], [[call("refund", cents=5), call("ship")], [call("ship")]])
    stop = ToolInputGuardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("No."))
    run.agent.tools[0].tool_input_guardrails.append(stop)
    run.start()
    assert "an earlier call of this turn has not run" in run.seen[1]
    assert paid == ["shipped"]


@only(PydanticAI, OpenAIAgents)
def test_a_write_that_was_held_back_and_sent_again_is_made_once_and_last(loop, refund, ship, paid, tmp_path):
    executor = ToolExecutor([refund, ship], journal=tmp_path / "j.db")
    run = loop(executor, [[call("refund", cents=500), call("ship")], [call("ship")], [call("ship")]])
    run.start()
    assert paid == []
    for _ in range(2):  # A second worker resumes from the same pause.
        run.resume(True)
        assert paid == [500, "shipped"]


@only(PydanticAI)
@pytest.mark.parametrize("approve", [False, lambda _: False])
def test_an_edit_of_a_call_that_only_the_framework_asked_about_is_refused(loop, refund, paid, approve):
    from pydantic_ai import ToolApproved

    run = loop([refund.replace(approve=approve)], [[call("refund", cents=500)]], asks_itself=True)
    run.start()
    run.resume(ToolApproved(override_args={"cents": 200}))
    assert paid == [] and "cents cannot be changed" in run.seen[0]
    assert (run.resume(True), paid) == ([], [500])


@only(PydanticAI)
@pytest.mark.parametrize(
    ("edited", "done", "events"),
    [
        ({"cents": 200, "memo": "a"}, [200], ["requested", "edited", "approved", "started", "succeeded"]),
        ({"cents": 500, "memo": "b"}, [], ["requested", "denied"]),
        ({"cents": 500}, [], ["requested", "denied"]),
    ],
)
def test_an_approver_changes_only_what_is_editable(loop, refund, paid, tmp_path, edited, done, events):
    from pydantic_ai import ToolApproved

    executor = ToolExecutor([refund.replace(approve=Approval(editable=["cents"]))], journal=tmp_path / "j.db")
    run = loop(executor, [[call("refund", cents=500, memo="a")]])
    run.start()
    run.resume(ToolApproved(override_args=edited))
    assert (paid, [event.type for event in executor.journal.events()]) == (done, events)
    assert ("200" if done else "memo cannot be changed") in run.seen[0]


def test_an_approval_is_not_for_another_caller(loop, refund, paid):
    caller = ["ann"]
    run = loop([refund], [[call("refund", cents=500)]], caller=lambda _: caller[0])
    run.start()
    caller[0] = "bob"
    run.resume(True)
    assert paid == []


def test_what_a_framework_cannot_honour_is_refused_at_once(loop, refund):
    with pytest.raises(UsageError, match="refund has people="):
        loop([refund.replace(approve=Approval(people=2))], [])
    with pytest.raises(UsageError, match="and not user"):
        loop([refund], [], user="ann")


@only(OpenAIAgents)
@pytest.mark.parametrize("later", [500, 99999])
def test_always_approve_approves_one_call_and_the_next_is_asked_about(loop, refund, paid, later):
    run = loop([refund], [[call("refund", cents=500)], [call("refund", cents=later)]])
    run.start()
    assert (run.resume(True, always=True), paid) == ([("refund", {"cents": later})], [500])


@only(OpenAIAgents)
def test_always_approve_does_not_answer_another_request_of_the_turn(loop, refund, paid, tmp_path):
    executor = ToolExecutor([refund], journal=tmp_path / "j.db")
    run = loop(executor, [[call("refund", cents=500), call("refund", cents=600)]])
    run.start()
    run.resume(True, None, always=True)
    assert paid == [500]
    assert [event.type for event in executor.journal.events()].count("approved") == 1


@only(OpenAIAgents)
def test_always_approve_is_a_standing_approval_where_one_is_allowed_and_lifts_no_repeat(loop, refund, paid):
    turns = [[call("refund", cents=cents)] for cents in (500, 600, 500)]
    run = loop([refund.replace(approve=Approval(standing=True))], turns)
    run.start()
    assert (run.resume(True, always=True), paid) == ([("refund", {"cents": 500})], [500, 600])


@only(OpenAIAgents)
def test_a_call_that_always_reject_has_denied_holds_back_the_later_writes_of_its_turn(loop, refund, ship, paid):
    turns = [[call("refund", cents=500)], [call("refund", cents=600), call("ship")], [call("ship")]]
    run = loop([refund, ship], turns)
    run.start()
    assert (run.resume(False, always=True), paid) == ([], ["shipped"])
    assert "was denied" in run.seen[2]


@only(PydanticAI)
def test_approve_all_approves_only_the_calls_that_were_asked_about(loop, refund, paid):
    run = loop([refund], [[call("refund", cents=500)], [call("refund", cents=600)]])
    run.start()
    answers = run.asked.build_results(approve_all=True)
    waiting = run.go(message_history=run.result.all_messages(), deferred_tool_results=answers)
    assert (waiting, paid) == ([("refund", {"cents": 600})], [500])
