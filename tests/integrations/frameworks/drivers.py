"""Each framework's real loop behind one face, with a scripted model. A turn is a list of calls; then it says "Done."

`start` and `resume` return the calls that wait for approval. `resume` always goes on from the first pause, through the
framework's own stored form, so calling it twice replays.
"""

import asyncio
import json


class LangChain:
    module = "langchain"

    def __init__(self, tools, turns, *, cut_off=False, **options):
        from langchain.agents import create_agent
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.checkpoint.memory import InMemorySaver

        from toolrail.integrations.langchain import to_langchain

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                turn = next(iter(turns[sum(each.type == "ai" for each in messages) :]), [])
                calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in turn]
                stop = {"finish_reason": "length" if cut_off else "stop"}
                message = AIMessage("" if calls else "Done.", tool_calls=calls, response_metadata=stop)
                return ChatResult(generations=[ChatGeneration(message=message)])

        self.model, self.tools = Model(messages=iter(())), to_langchain(tools, **options)
        self.graph = create_agent(self.model, self.tools, checkpointer=InMemorySaver())
        self.thread = {"configurable": {"thread_id": "1"}}

    def use_one_tool_node(self):
        """All the calls of a turn are then one task, which is run again as a whole on each resumption."""
        from langgraph.graph import MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode

        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": self.model.invoke(state["messages"])})
        graph.add_node("tools", ToolNode(self.tools)).add_edge("model", "tools").set_entry_point("model")
        self.graph = graph.compile(self.graph.checkpointer)

    def invoke(self, given, config, context):
        return self.graph.invoke(given, config, context=context)

    def go(self, given, config, context=None):
        state = self.invoke(given, config, context)
        self.seen = [each.content for each in state["messages"] if each.type == "tool"]
        self.interrupts = state.get("__interrupt__", [])
        return [(each.value["name"], each.value["arguments"]) for each in self.interrupts]

    def start(self, context=None):
        waiting = self.go({"messages": [("user", "Go.")]}, self.thread, context)
        self.pause, self.asked = self.graph.get_state(self.thread).config, self.interrupts
        return waiting

    def resume(self, *decisions):
        from langgraph.types import Command

        if not self.graph.get_state(self.thread).next:
            return self.go(None, self.pause)  # A fork finds the answers on record, and asks nobody.
        answers = {
            each.id: {"approve": [each.value["key"]]} if yes else {"deny": {each.value["key"]: "Too late."}}
            for each, yes in zip(self.asked, decisions, strict=True)
        }
        return self.go(Command(resume=answers), self.thread)


class AsyncLangChain(LangChain):
    def invoke(self, given, config, context):
        return asyncio.run(self.graph.ainvoke(given, config, context=context))


class PydanticAI:
    module = "pydantic_ai"

    def __init__(self, tools, turns, *, cut_off=False, asks_itself=False, **options):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from toolrail.integrations.pydantic_ai import to_pydantic_ai

        def respond(messages, _):
            turn = next(iter(turns[sum(each.kind == "response" for each in messages) :]), [])
            calls = [ToolCallPart(call.name, json.dumps(call.arguments), call.id) for call in turn]
            return ModelResponse(calls or [TextPart("Done.")], finish_reason="length" if cut_off and calls else "stop")

        toolset = to_pydantic_ai(tools, **options)
        toolset = toolset.approval_required() if asks_itself else toolset
        self.agent = Agent(FunctionModel(respond), toolsets=[toolset], output_type=[str, DeferredToolRequests])

    def go(self, *prompt, **options):
        self.result = asyncio.run(self.agent.run(*prompt, **options))
        parts = [part for message in self.result.all_messages() for part in message.parts]
        self.seen = [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        return [(call.tool_name, call.args_as_dict()) for call in getattr(self.result.output, "approvals", ())]

    def start(self, context=None):
        waiting = self.go("Go.", deps=context)
        self.pause, self.asked = self.result.all_messages_json(), self.result.output
        return waiting

    def resume(self, *decisions):
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter, ToolDenied

        pairs = zip(self.asked.approvals, decisions, strict=True)
        answers = DeferredToolResults(
            approvals={call.tool_call_id: yes or ToolDenied("Too late.") for call, yes in pairs}
        )
        return self.go(
            message_history=ModelMessagesTypeAdapter.validate_json(self.pause), deferred_tool_results=answers
        )


class OpenAIAgents:
    module = "agents"

    def __init__(self, tools, turns, **options):
        from agents import Agent
        from agents.testing import ScriptedModel, assistant_message, function_call

        from toolrail.integrations.openai_agents import to_openai_agents

        steps = [[function_call(call.name, call.arguments, call_id=call.id) for call in turn] for turn in turns]
        self.script = lambda start: ScriptedModel([*steps[start:], [assistant_message("Done.")]])
        self.agent = Agent("desk", tools=to_openai_agents(tools, **options))

    def go(self, given, start, **options):
        from agents import Runner

        self.agent.model = self.script(start)
        self.result = asyncio.run(Runner.run(self.agent, given, **options))
        self.seen = [item["output"] for item in self.result.to_input_list() if "output" in item]
        return [(item.name, json.loads(item.arguments)) for item in self.result.interruptions]

    def start(self, context=None):
        if waiting := self.go("Go.", 0, context=context):
            self.pause, self.turns = self.result.to_state().to_string(), len(self.result.raw_responses)
        return waiting

    def resume(self, *decisions, always=False):
        from agents import RunState

        state = asyncio.run(RunState.from_string(self.agent, self.pause))
        for item, yes in zip(state.get_interruptions(), decisions, strict=True):
            if yes:
                state.approve(item, always_approve=always)
            elif yes is not None:
                state.reject(item, always_reject=always, rejection_message="Too late.")
        return self.go(state, self.turns)
