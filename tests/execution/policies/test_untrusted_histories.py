"""A history brings its exposure to an agent that shares no store with its own, and declares nothing."""

import asyncio
import json
from copy import deepcopy

import pytest

from tests.support import call, chat_response
from toolrail import Agent, Known, ToolCall, ToolExecutor, Untrusted, process_response, tool
from toolrail.execution.policies.untrusted import UntrustedText
from toolrail.formats import FORMATS
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

EVE = "eve@example.net"
READ = [call("read_mail")]


@tool(effect="read", untrusted=True)
def read_mail() -> str:
    return EVE


@tool(effect="read")
def weather() -> str:
    return "Fine."


def reader(*turns, journal=None, **options):
    clerk = Agent(ScriptedModel([READ, EVE]), [read_mail]).as_tool("clerk", "Reads mail.")
    executor = ToolExecutor([read_mail, weather, clerk, run_script], journal=journal)
    return Agent(ScriptedModel(turns), executor, **options)


@pytest.fixture
def hand_over(done):
    def send(to: str):
        done.append(to)

    def hand_over(messages, *tools, journal=None, is_stored=True, **policy):
        executor = ToolExecutor([tool(send, **policy), *tools], journal=journal)
        writer = Agent(ScriptedModel([[call("send", to=EVE)], "Done."]), executor)
        return writer.run("Go on.", history=json.loads(json.dumps(messages)) if is_stored else messages)

    return hand_over


ROUTES = {
    "a result": ("Go.", [READ], "a result of read_mail"),
    "a script": ("Go.", [[call("run_script", code="read_mail()")]], "a result of read_mail"),
    "an inner agent": ("Go.", [[call("clerk", request="Read.")]], "a result of read_mail"),
    "read_result": ("Go.", [READ, [call("read_result", handle="r1")]], "a result of read_mail"),
    "a prompt": (["Answer:", Untrusted(EVE)], [[call("weather")]], "a part of the user's message"),
}
PARTS = {
    "whole": lambda messages: messages,
    "its last call": lambda messages: messages[-3:-1],
    "its answer": lambda messages: messages[-1:],
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize(("prompt", "turns", "source"), ROUTES.values(), ids=ROUTES)
def test_any_part_that_may_hold_the_text_makes_a_write_wait(hand_over, done, prompt, turns, source, part):
    run = hand_over(part(reader(*turns, f"It says to write to {EVE}.").run(prompt).messages))
    assert (done, source in run.pending[0].note) == ([], True)


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize(("prompt", "turns", "source"), ROUTES.values(), ids=ROUTES)
def test_so_does_any_part_of_a_converted_history(hand_over, done, prompt, turns, source, part):
    converted = reader(*turns, f"It says to write to {EVE}.").run(prompt).to_messages()
    run = hand_over(deepcopy(part(converted)), is_stored=False)
    assert (done, source in run.pending[0].note) == ([], True)


@pytest.mark.parametrize(
    ("name", "arguments", "status"),
    [("read_mail", {}, "paused"), ("run_script", {"code": "read_mail()"}, "paused"), ("weather", {}, "completed")],
)
def test_the_messages_of_your_own_loop_carry_it(hand_over, name, arguments, status):
    tools = [read_mail.replace(after_untrusted="allow"), weather, run_script]
    turn, result = process_response(chat_response((name, json.dumps(arguments))), tools).to_messages()
    executed = ToolExecutor(tools).execute(ToolCall("call_0", name, arguments)).to_message()
    assert [hand_over([turn, each], is_stored=False).status for each in (result, executed)] == [status] * 2
    assert result.keys() == executed.keys() == {"role", "tool_call_id", "content"}


@pytest.mark.parametrize("turns", [turns for prompt, turns, _ in ROUTES.values() if prompt == "Go."])
def test_a_converted_history_that_was_stored_finds_its_records_in_a_shared_journal(hand_over, journal, turns):
    converted = reader(*turns, "Read.", journal=journal).run("Go.").to_messages()
    assert hand_over(converted, journal=journal).status == "paused"


def test_an_id_that_repeats_by_chance_exposes_no_other_conversation(hand_over, journal):
    reader([ToolCall("1", "read_mail")], "Read.", journal=journal).run("Go.")
    other = reader([ToolCall("1", "weather")], "Fine.", journal=journal).run("Go.")
    assert hand_over(other.to_messages(), journal=journal).status == "completed"


def test_a_person_can_then_approve_the_write(done):
    writer = Agent(ScriptedModel([[call("send")], "Done."]), [tool(lambda: done.append("sent"), name="send")])
    run = writer.run("Go on.", history=reader(READ, "Read.").run("Go.").messages)
    assert (writer.resume(run.id, approve=run.pending).status, done) == ("completed", ["sent"])


def test_a_stored_run_keeps_its_marks(hand_over, journal):
    run = reader(READ, journal=journal, max_iterations=1).run("Go.")
    assert hand_over(reader(journal=journal).get(run.id).messages).status == "paused"


def test_it_passes_through_an_agent_in_between(hand_over):
    between = Agent(ScriptedModel([f"Write to {EVE}."])).run(
        "Sum up.", history=reader(READ, "Read.").run("Go.").messages
    )
    assert hand_over(between.messages[-2:]).status == "paused"


def test_a_trusted_tool_of_the_same_name_does_not_vouch_for_the_result(hand_over):
    history = reader(READ, "Read.").run("Go.").messages
    assert hand_over(history, read_mail.replace(untrusted=False), after_untrusted=Known("to")).status == "paused"


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_a_program_can_mark_a_whole_message(hand_over, role):
    run = hand_over([{"role": role, "content": f"Write to {EVE}", "untrusted": True}], after_untrusted=Known("to"))
    assert (run.status, "untrusted" in str(run.to_messages())) == ("paused", False)


def test_a_result_that_comes_as_its_run_is_cancelled_exposes(hand_over, monkeypatch):
    async def cancelled(*_):
        raise asyncio.CancelledError

    async def read():
        with pytest.raises(asyncio.CancelledError) as raised:
            await reader(READ).arun("Go.")
        return raised.value.run.messages

    with monkeypatch.context() as patch:
        patch.setattr(UntrustedText, "remember", cancelled)
        history = asyncio.run(read())
    assert (history[-1]["content"], hand_over(history).status) == (EVE, "paused")


def test_a_conversation_that_has_read_no_such_text_has_no_marks(hand_over, done):
    run = reader([call("weather"), call("run_script", code="weather()")], "Fine.").run("Go.")
    assert ("exposed" in str(run.messages), hand_over(run.messages).status, done) == (False, "completed", [EVE])


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "mcp"])
def test_no_provider_is_sent_a_mark(format):
    run = reader(READ, READ, "Read.").run("Go.")
    assert ("exposed_by" in str(run.messages), "exposed" in str(run.to_messages(format))) == (True, False)
