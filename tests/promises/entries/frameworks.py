"""Other frameworks' real loops, each with a scripted model. A pause goes through the framework's own stored form."""

import asyncio
import json
from itertools import takewhile
from operator import itemgetter
from typing import ClassVar

from tests.promises.entries.base import Entry, Job, Request, given
from tests.promises.needs import Need, NoSense, Refused

NO_NAME = "The framework's answer has no name."
LACKS = {
    Need.NAMES: Refused(NO_NAME, naming="people|not_caller|name"),
    Need.AUDIT: NoSense(NO_NAME),
    Need.CONVERSATION: NoSense("The framework has the conversation, so each adapter has its own tests of that."),
}
NO_STANDING = {Need.STANDING: NoSense("The framework's answer is for one call.")}
NO_EDITS = {Need.EDITS: NoSense("The framework's answer is a yes or a no.")}
OWN_REQUEST = {
    Need.REQUEST: NoSense("The framework shows the approver the model's own call."),
    Need.DENIALS: NoSense("The framework answers a denied call itself, so the person is asked about the next one too."),
}


class FrameworkJob(Job):
    """A subclass has `start()`, and `answer(request, reason)`, in which no reason means yes. `who` is the context."""

    def approve(self, request=None, *, by="bob"):
        self.answer(request or self.request, None)

    def deny(self, reason):
        self.answer(self.request, reason)

    def resume(self, request):
        """The framework keeps no answer, so to go on from a pause is to give it again."""
        self.approve(request)

    def adapt(self, adapter):
        return adapter(self.entry.executor, **{name: itemgetter(name) for name in given(self.who)})

    def next_calls(self, played, results):
        """Be the model: read the last turn's results, and give the next turn's calls, or none to end the run."""
        if played:
            self.told[played - 1] = "\n".join(map(str, results))
        return self.calls(played) if played < len(self.turns) else []


class LangChain(Entry):
    title = "LangChain"
    lacks: ClassVar = LACKS | NO_EDITS | NO_STANDING

    class Job(FrameworkJob):
        def start(self):
            from langchain_core.messages import AIMessage
            from langgraph.checkpoint.memory import InMemorySaver
            from langgraph.graph import MessagesState, StateGraph
            from langgraph.prebuilt import ToolNode, tools_condition

            from toolrail.integrations.langchain import to_langchain

            def model(state):
                messages = state["messages"]
                results = [each.content for each in takewhile(lambda each: each.type == "tool", reversed(messages))]
                calls = self.next_calls(sum(each.type == "ai" for each in messages), results[::-1])
                entries = [{"id": call.id, "name": call.name, "args": call.arguments} for call in calls]
                return {"messages": [AIMessage("" if calls else "Done.", tool_calls=entries)]}

            graph = StateGraph(MessagesState).add_node("model", model).set_entry_point("model")
            graph.add_node("tools", ToolNode(self.adapt(to_langchain))).add_edge("tools", "model")
            self._graph = graph.add_conditional_edges("model", tools_condition).compile(InMemorySaver())
            self._thread = {"configurable": {"thread_id": self.name}}
            self._invoke({"messages": [("user", "Go.")]}, self._thread)

        def answer(self, request, reason):
            from langgraph.types import Command

            if not self.waiting:  # The thread has moved on, so it is forked from the pause.
                self._invoke(None, request.pause)
            answer = {"approve": [request.key]} if reason is None else {"deny": {request.key: reason}}
            self._invoke(Command(resume=answer), self._thread)

        def _invoke(self, given, config):
            state = self._graph.invoke(given, config, context=self.who)
            asked = [each.value for each in state.get("__interrupt__", ())]
            pause = asked and self._graph.get_state(self._thread).config
            self.waiting = [Request(each["key"], each["arguments"], each.get("note", ""), pause) for each in asked]


class PydanticAI(Entry):
    title = "pydantic-ai"
    lacks: ClassVar = LACKS | OWN_REQUEST | NO_STANDING
    keeps_requests = resumes_turns = False

    class Job(FrameworkJob):
        def start(self):
            from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
            from pydantic_ai.models.function import FunctionModel

            from toolrail.integrations.pydantic_ai import to_pydantic_ai

            async def model(messages, info):
                results = [part.content for part in messages[-1].parts]
                calls = self.next_calls(sum(each.kind == "response" for each in messages), results)
                parts = [ToolCallPart(call.name, json.dumps(call.arguments), call.id) for call in calls]
                return ModelResponse(parts or [TextPart("Done.")])

            toolsets = [self.adapt(to_pydantic_ai)]
            self._agent = Agent(FunctionModel(model), toolsets=toolsets, output_type=[str, DeferredToolRequests])
            self._run("Go.")

        def approve(self, request=None, *, by="bob", arguments=None):
            request = request or self.request
            self.answer(request, None, arguments and request.arguments | arguments)

        def answer(self, request, reason, edited=None):
            from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter, ToolApproved, ToolDenied

            answer = ToolApproved(override_args=edited) if reason is None else ToolDenied(reason)
            answers = DeferredToolResults(approvals={request.key: answer})
            history = ModelMessagesTypeAdapter.validate_json(request.pause)
            self._run(message_history=history, deferred_tool_results=answers)

        def _run(self, *prompt, **options):
            result = asyncio.run(self._agent.run(*prompt, deps=self.who, **options))
            asked, pause = getattr(result.output, "approvals", ()), result.all_messages_json()
            self.waiting = [Request(call.tool_call_id, call.args_as_dict(), pause=pause) for call in asked]


class AgentsSdk(Entry):
    title = "The Agents SDK"
    lacks: ClassVar = LACKS | NO_EDITS | OWN_REQUEST
    resumes_turns = False

    class Job(FrameworkJob):
        def start(self):
            from agents import Agent, Model, ModelResponse, Usage
            from agents.testing import assistant_message, function_call

            from toolrail.integrations.openai_agents import to_openai_agents

            job = self

            class Scripted(Model):
                stream_response = None

                async def get_response(self, system_instructions, input, *_, **__):
                    turns = {item["call_id"].split("-")[-2] for item in input if "call_id" in item}
                    results = [item["output"] for item in takewhile(lambda item: "output" in item, reversed(input))]
                    calls = job.next_calls(len(turns), results[::-1])
                    output = [function_call(call.name, call.arguments, call_id=call.id) for call in calls]
                    return ModelResponse(output or [assistant_message("Done.")], Usage(), None)

            self._agent = Agent("desk", model=Scripted(), tools=self.adapt(to_openai_agents))
            self._run("Go.", context=self.who)

        def approve(self, request=None, *, by="bob", standing=False):
            self.answer(request or self.request, None, standing)

        def answer(self, request, reason, always=False):
            from agents import RunState

            state = asyncio.run(RunState.from_string(self._agent, request.pause, context_override=self.who))
            (item,) = [item for item in state.get_interruptions() if item.call_id == request.key]
            if reason is None:
                state.approve(item, always_approve=always)
            else:
                state.reject(item, rejection_message=reason)
            self._run(state)

        def _run(self, given, **options):
            from agents import ModelBehaviorError, Runner

            try:
                result = asyncio.run(Runner.run(self._agent, given, **options))
            except ModelBehaviorError as error:  # The SDK ends the run at a call of a tool that it did not offer.
                self.told[len(self.told)] = str(error)
                return
            pause = result.interruptions and result.to_state().to_string()
            self.waiting = [
                Request(each.call_id, json.loads(each.arguments), "", pause) for each in result.interruptions
            ]
