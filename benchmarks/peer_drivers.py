"""How each peer does the kinds of work that `drivers` lists."""

import asyncio
import json
import types

from benchmarks.drivers import Floor, Toolrail
from benchmarks.workloads import ARGS, is_async


class PydanticAI:
    cold = "from pydantic_ai import Tool\nTool(weather).tool_def"

    def schema(self, fn):
        from pydantic_ai import Tool

        return Tool(fn).tool_def

    def caller(self, fn):  # No public one-call API: these are the pieces its loop uses.
        from pydantic_ai import Tool
        from pydantic_ai.messages import ToolReturnPart

        spec = Tool(fn).function_schema

        async def call(raw):
            output = await spec.call(spec.validator.validate_json(raw), None)
            return ToolReturnPart("t", output, "c").model_response_str()

        return call

    def agent(self, fns, turn):
        from pydantic_ai import Agent, UsageLimits
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage

        async def model(messages, info):
            parts = [ToolCallPart(name, raw, id_) for id_, name, raw in turn()]
            # Given usage, FunctionModel skips estimating tokens over the whole history.
            return ModelResponse(parts or [TextPart("done")], usage=RequestUsage(input_tokens=1, output_tokens=1))

        agent = Agent(FunctionModel(model), tools=fns)
        return lambda: agent.run("go", usage_limits=UsageLimits(request_limit=None))

    def sdk_agent(self, fns, url):
        from pydantic_ai import Agent, UsageLimits
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none")), tools=fns)
        return lambda: agent.run("go", usage_limits=UsageLimits(request_limit=None))


class OpenAIAgents:
    cold = "from agents import function_tool\nfunction_tool(weather).params_json_schema"

    def schema(self, fn):
        from agents import function_tool

        return function_tool(fn).params_json_schema

    def caller(self, fn):
        from agents import function_tool
        from agents.tool_context import ToolContext

        tool = function_tool(fn)
        ctx = ToolContext(None, tool_name=tool.name, tool_call_id="c", tool_arguments=ARGS)

        async def call(raw):
            return str(await tool.on_invoke_tool(ctx, raw))

        return call

    def agent(self, fns, turn):
        from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
        from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

        text = ResponseOutputText(type="output_text", text="done", annotations=[])
        done = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])

        class Scripted(Model):
            async def get_response(self, *args, **kwargs):
                calls = [
                    ResponseFunctionToolCall(type="function_call", call_id=id_, name=name, arguments=raw)
                    for id_, name, raw in turn()
                ]
                return ModelResponse(output=calls or [done], usage=Usage(), response_id=None)

            def stream_response(self, *args, **kwargs):
                raise NotImplementedError

        agent = Agent(name="a", model=Scripted(), tools=[function_tool(fn) for fn in fns])
        return lambda: Runner.run(agent, "go", max_turns=10_000)

    def sdk_agent(self, fns, url):
        from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
        from openai import AsyncOpenAI

        model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
        agent = Agent(name="a", model=model, tools=[function_tool(fn) for fn in fns])
        return lambda: Runner.run(agent, "go", max_turns=10_000)


class LangChain:
    cold = (
        "from langchain_core.tools import tool\n"
        "from langchain_core.utils.function_calling import convert_to_openai_tool\n"
        "convert_to_openai_tool(tool(weather, parse_docstring=True))"
    )

    def schema(self, fn):
        from langchain_core.tools import tool
        from langchain_core.utils.function_calling import convert_to_openai_tool

        return convert_to_openai_tool(tool(fn, parse_docstring=True))

    def caller(self, fn):
        from langchain_core.tools import tool

        built = tool(fn)

        def request(raw):
            return {"type": "tool_call", "id": "c", "name": built.name, "args": json.loads(raw)}

        async def acall(raw):
            return (await built.ainvoke(request(raw))).content

        return acall if is_async(fn) else lambda raw: built.invoke(request(raw)).content

    def agent(self, fns, turn):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        class Scripted(BaseChatModel):
            _llm_type = property(lambda self: "scripted")

            def bind_tools(self, tools, **kwargs):  # Real models convert every tool here, each step.
                return self

            def _generate(self, *args, **kwargs):
                calls = [{"id": id_, "name": name, "args": json.loads(raw)} for id_, name, raw in turn()]
                message = AIMessage("" if calls else "done", tool_calls=calls)
                return ChatResult(generations=[ChatGeneration(message=message)])

            async def _agenerate(self, *args, **kwargs):
                return self._generate()

        agent = create_agent(Scripted(), fns)
        return lambda: agent.ainvoke({"messages": [("user", "go")]}, {"recursion_limit": 10_000})

    def sdk_agent(self, fns, url):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="none"), fns)
        return lambda: agent.ainvoke({"messages": [("user", "go")]}, {"recursion_limit": 10_000})


class Smolagents:
    takes_no_models = True
    sync_only = True
    cold = (
        "from smolagents import tool\n"
        "from smolagents.models import get_tool_json_schema\n"
        "get_tool_json_schema(tool(weather))"
    )

    def schema(self, fn):
        from smolagents import tool
        from smolagents.models import get_tool_json_schema

        return get_tool_json_schema(tool(fn))

    def caller(self, fn):
        from smolagents import tool
        from smolagents.tools import validate_tool_arguments

        built = tool(fn)

        def call(raw):
            arguments = json.loads(raw)
            validate_tool_arguments(built, arguments)
            return str(built(**arguments, sanitize_inputs_outputs=True))

        return call

    def agent(self, fns, turn):
        from smolagents import ChatMessage, LogLevel, Model, ToolCallingAgent, tool

        class Scripted(Model):
            def generate(self, *args, **kwargs):
                calls = turn() or [("end", "final_answer", '{"answer": "done"}')]
                wire = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
                return ChatMessage.from_dict({"role": "assistant", "content": "", "tool_calls": wire})

        agent = ToolCallingAgent([tool(fn) for fn in fns], Scripted(), max_steps=10_000, verbosity_level=LogLevel.OFF)

        async def run():
            agent.run("go")

        return run


class McpServer:
    """Server-side call_tool, without a transport."""

    def caller(self, fn):
        server = self.server(fn)

        async def call(raw):
            return (await server.call_tool(fn.__name__, json.loads(raw))).content[0].text

        return call

    def batch(self, fn, calls):
        call = self.caller(fn)
        return lambda: asyncio.gather(*(call(raw) for _, _, raw in calls))


class FastMCP(McpServer):
    cold = "from fastmcp.tools import Tool\nTool.from_function(weather).parameters"

    def schema(self, fn):
        from fastmcp.tools import Tool

        return Tool.from_function(fn).parameters

    def server(self, fn):
        import fastmcp

        return fastmcp.FastMCP("s", tools=[fn])


class MCP(McpServer):
    cold = "from mcp.server.mcpserver.tools import Tool\nTool.from_function(weather).parameters"

    def schema(self, fn):
        from mcp.server.mcpserver.tools import Tool

        return Tool.from_function(fn).parameters

    def server(self, fn):
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("s", log_level="ERROR")
        server.add_tool(fn)
        return server


class Anthropic:
    cold = "from anthropic import beta_tool\nbeta_tool(weather).to_dict()"

    def schema(self, fn):
        from anthropic import beta_tool

        return beta_tool(fn).to_dict()

    def caller(self, fn):  # Takes a dict and does not serialise, so json is added on both sides.
        from anthropic import beta_async_tool, beta_tool

        tool = (beta_async_tool if is_async(fn) else beta_tool)(fn)

        async def acall(raw):
            return json.dumps(await tool.call(json.loads(raw)))

        return acall if is_async(fn) else lambda raw: json.dumps(tool.call(json.loads(raw)))


class LLMEasyTools:
    sync_only = True
    cold = "from llm_easy_tools import get_tool_defs\nget_tool_defs([weather])"

    def schema(self, fn):
        from llm_easy_tools import get_tool_defs

        return get_tool_defs([fn])

    def caller(self, fn):
        from llm_easy_tools.processor import process_tool_call

        def call(raw):
            request = types.SimpleNamespace(id="c", function=types.SimpleNamespace(name=fn.__name__, arguments=raw))
            return process_tool_call(request, [fn]).to_message()["content"]

        return call

    def definitions(self, fns):
        from llm_easy_tools import get_tool_defs

        return lambda: get_tool_defs(fns)

    def responder(self, fns, format, response):
        from llm_easy_tools import process_response

        def respond():
            results = process_response(response, fns)
            return [response.choices[0].message.model_dump(exclude_none=True), *(r.to_message() for r in results)]

        return respond if format == "openai-chat" else None


class Func2LLMTool:
    scalars_only = True
    cold = "from func2llmtool.core import FuncInfo\nFuncInfo.from_func(weather)()"

    def schema(self, fn):
        from func2llmtool.core import FuncInfo

        return FuncInfo.from_func(fn)()


class ToolRegistry:
    """Threads for sync tools, inline for async: its default process pool would hide CPU time."""

    takes_no_models = True
    cold = "from toolregistry import Tool\nTool.from_function(weather).get_schema()"

    def schema(self, fn):
        from toolregistry import Tool

        return Tool.from_function(fn).get_schema()

    def registry(self, fn):
        import toolregistry

        registry = toolregistry.ToolRegistry()
        metadata = toolregistry.ToolMetadata(
            is_async=is_async(fn), natural_backend="inline" if is_async(fn) else "thread"
        )
        registry.register(toolregistry.Tool.from_function(fn, metadata=metadata))
        return registry

    def wire(self, calls):
        return [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]

    def caller(self, fn):
        registry = self.registry(fn)

        async def acall(raw):
            return (await registry.aexecute_tool_calls(self.wire([("c", fn.__name__, raw)])))[0].result

        def call(raw):
            return registry.execute_tool_calls(self.wire([("c", fn.__name__, raw)]))[0].result

        return acall if is_async(fn) else call

    def batch(self, fn, calls):
        registry = self.registry(fn)
        return lambda: registry.aexecute_tool_calls(self.wire(calls))


PEERS = {
    "floor": Floor(),
    "toolrail": Toolrail(),
    "pydantic-ai": PydanticAI(),
    "openai-agents": OpenAIAgents(),
    "langchain": LangChain(),
    "smolagents": Smolagents(),
    "fastmcp": FastMCP(),
    "mcp": MCP(),
    "anthropic": Anthropic(),
    "llmeasytools": LLMEasyTools(),
    "func2llmtool": Func2LLMTool(),
    "toolregistry": ToolRegistry(),
}
