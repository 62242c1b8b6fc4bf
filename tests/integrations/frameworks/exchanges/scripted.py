"""Each framework's agent with a scripted model. A step is a call, `DONE` for an answer, or `OUTAGE`."""

import itertools

import agents
import pydantic_ai as ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from toolrail.integrations.openai_agents import to_openai_agents
from toolrail.integrations.pydantic_ai import to_pydantic_ai

ONE, TWO, THREE = (("refund", {"order": order}) for order in (1, 2, 3))
WAIT, DELEGATE, DONE = ("wait", {}), ("delegate", {"input": "Go."}), None
OUTAGE = "outage"
IDS = map("call-{}".format, itertools.count())


class Outage(Exception):
    pass


def played(step):
    if step == OUTAGE:
        raise Outage
    return step


def wait() -> str:
    """Be a tool that the framework runs, and asks about, by itself."""
    return "waited"


THREAD = {"configurable": {"thread_id": "1"}}
GO = {"messages": [("user", "Go.")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def graph(tools, *steps, **options):
    def reply(step):
        calls = [{"id": next(IDS), "name": step[0], "args": step[1]}] if step else []
        return AIMessage("" if calls else "Done.", tool_calls=calls)

    return create_agent(Scripted(messages=map(reply, map(played, steps))), tools, **options)


def pydantic_agent(executor, *steps, **options):
    steps = iter(steps)

    def respond(messages, info):
        step = played(next(steps))
        return ai.ModelResponse([ai.ToolCallPart(*step) if step else ai.TextPart("Done.")])

    async def stream(messages, info):
        (part,) = respond(messages, info).parts
        yield {0: DeltaToolCall(part.tool_name, part.args_as_json_str())} if part.part_kind == "tool-call" else "Done."

    model = FunctionModel(respond, stream_function=stream)
    toolsets = [to_pydantic_ai(executor)] if executor else []
    return ai.Agent(model, toolsets=toolsets, output_type=[str, ai.DeferredToolRequests], **options)


def sdk_agent(name, executor, *steps, tools=(), **options):
    def reply(step):
        if step == OUTAGE:
            return Outage()
        name = next(IDS)
        return [function_call(*step, call_id=name) if step else assistant_message("Done.", item_id=f"msg_{name}")]

    ours = to_openai_agents(executor) if executor else []
    return agents.Agent(name, model=ScriptedModel(list(map(reply, steps))), tools=[*ours, *tools], **options)
