"""How each library does each kind of work. A driver lacks the methods for work that its library cannot do.

cold                source that imports the library and builds the schema of `weather`
schema(fn)          build the tool and its JSON Schema
caller(fn)          a callable from JSON arguments to the result's text
schema_caller(s)    the same, for a tool that has only the JSON Schema `s` and returns 1
definitions(fns)    a callable that gives the definitions of a list of plain functions, again and again
responder(fns, format, response)  a callable that runs an SDK's response and gives the messages; None for another format
agent(fns, turn)    an async callable that runs the loop; turn() gives [(id, name, arguments)], or [] for the answer
sdk_agent(fns, url) the same through the openai SDK
batch(fn, calls)    run one batch, for libraries that have no loop
"""

import asyncio
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

from pydantic_core import SchemaValidator, core_schema, to_json

from benchmarks.workloads import ARGS, CheckOutArguments, WeatherArguments, check_out, is_async


class Floor:
    """Hand-built pydantic-core validator + call + to_json. No safety features."""

    cold = "from pydantic import TypeAdapter\nTypeAdapter(weather).json_schema()"

    def schema(self, fn):
        from pydantic import TypeAdapter

        return TypeAdapter(fn).json_schema()

    def caller(self, fn):
        if fn is check_out:
            return lambda raw: to_json(fn(CheckOutArguments.model_validate_json(raw).cart)).decode()
        kinds = {str: core_schema.str_schema, int: core_schema.int_schema, bool: core_schema.bool_schema}
        fields = {
            p.name: core_schema.typed_dict_field(kinds[p.annotation](), required=p.default is p.empty)
            for p in inspect.signature(fn).parameters.values()
        }
        parse = SchemaValidator(core_schema.typed_dict_schema(fields)).validate_json

        async def acall(raw):
            return to_json(await fn(**parse(raw))).decode()

        return acall if is_async(fn) else lambda raw: to_json(fn(**parse(raw))).decode()

    def schema_caller(self, schema):
        from jsonschema_rs import validator_for

        validate = validator_for(schema).validate
        return lambda raw: validate(json.loads(raw)) or "1"

    def definitions(self, fns):
        text = json.dumps(Toolrail().definitions(fns)())
        return lambda: json.loads(text)

    def responder(self, fns, format, response):
        def run(raw):
            return to_json(fns[0](**vars(WeatherArguments.model_validate_json(raw)))).decode()

        def chat():
            message = response.choices[0].message
            results = (
                {"role": "tool", "tool_call_id": c.id, "content": run(c.function.arguments)} for c in message.tool_calls
            )
            return [message.model_dump(exclude_none=True), *results]

        return chat if format == "openai-chat" else lambda: [response.model_dump(exclude_none=True), run(ARGS)]

    def agent(self, fns, turn):
        callers = {fn.__name__: self.caller(fn) for fn in fns}
        pool = ThreadPoolExecutor(1000)

        def start(name, raw):
            call = callers[name]
            return call(raw) if is_async(call) else asyncio.get_running_loop().run_in_executor(pool, call, raw)

        async def run():
            history = [{"role": "user", "content": "go"}]
            while calls := turn():
                history.append({"role": "assistant", "tool_calls": calls})
                jobs = [start(name, raw) for _, name, raw in calls]
                outputs = [await jobs[0]] if len(jobs) == 1 else await asyncio.gather(*jobs)
                history += [
                    {"role": "tool", "tool_call_id": c[0], "content": o} for c, o in zip(calls, outputs, strict=True)
                ]

        return run

    def sdk_agent(self, fns, url):
        from openai import AsyncOpenAI

        client = AsyncOpenAI(base_url=url, api_key="none")
        callers = {fn.__name__: self.caller(fn) for fn in fns}
        tools = [{"type": "function", "function": {"name": f.__name__, "parameters": self.schema(f)}} for f in fns]

        async def run():
            body = {"model": "m", "messages": [{"role": "user", "content": "go"}], "tools": tools}
            while True:
                message = (await client.post("/chat/completions", body=body, cast_to=object))["choices"][0]["message"]
                body["messages"].append(message)
                if not message.get("tool_calls"):
                    return
                for call in message["tool_calls"]:
                    content = await callers[call["function"]["name"]](call["function"]["arguments"])
                    body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": content})

        return run


class Toolrail:
    """Every check is on. Only `caller` switches off the timeout, as no peer has one there."""

    cold = "from toolrail import get_tool_defs\nget_tool_defs([weather])"

    def schema(self, fn):
        from toolrail import get_tool_defs

        return get_tool_defs([fn])

    def caller(self, fn, timeout=None, awaited=False):
        from toolrail import ToolCall, ToolExecutor

        executor, name = ToolExecutor([fn], timeout=timeout), getattr(fn, "name", fn.__name__)

        async def acall(raw):
            return (await executor.aexecute(ToolCall("c", name, raw))).content

        return acall if awaited or is_async(fn) else lambda raw: executor.execute(ToolCall("c", name, raw)).content

    def schema_caller(self, schema):
        from toolrail import Tool

        return self.caller(Tool.from_schema("check_out", "", schema, lambda cart: 1))

    def definitions(self, fns):
        from toolrail import get_tool_defs

        return lambda: get_tool_defs(fns)

    def responder(self, fns, format, response):
        from toolrail import process_response

        return lambda: process_response(response, fns).to_messages()

    def agent(self, fns, turn):
        from toolrail import Reply, ToolCall, Usage

        class Scripted:
            async def respond(self, request):
                calls = [ToolCall(*call) for call in turn()]
                return Reply("" if calls else "done", calls, usage=Usage(1, 1))

        return self._runner(Scripted(), fns)

    def sdk_agent(self, fns, url):
        return self._runner("openai-chat:m", fns, base_url=url, api_key="none")

    def _runner(self, model, fns, **connection):
        from toolrail import Agent, tool

        tools = [tool(fn, effect="read") for fn in fns]
        agent = Agent(model, tools, max_iterations=10_000, search_above=None, **connection)

        async def run():
            assert (await agent.arun("go")).output == "done"

        return run
