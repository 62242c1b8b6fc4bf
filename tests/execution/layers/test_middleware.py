import subprocess
import sys
from dataclasses import replace

from tests.support import call
from toolrail import ToolCall, ToolError, ToolExecutor, tool


def test_sync_and_async_middleware_mix_and_see_validated_calls(execute_all):
    seen = []

    def authorise(call, context, proceed):
        seen.append((call.name, call.arguments, context.caller))
        if call.arguments["cents"] > 100:
            raise ToolError("Too much.", type="permission")
        return proceed()

    async def redact(call, context, proceed):
        result = await proceed(call, context)
        return replace(result, content=result.content.replace("4242", "****"))

    @tool(effect="read")
    def pay(cents: int, note: str = ""):
        return "card 4242"

    for order in [authorise, redact], [redact, authorise]:
        executor = ToolExecutor([pay], middleware=order, case_insensitive=True)
        small, large = execute_all(
            executor, [ToolCall("1", "PAY", "{'cents': '5'}"), call("pay", cents=500)], caller="ann"
        )
        assert (small.content, large.error.type) == ("card ****", "permission")
        assert execute_all(executor, [call("pay", cents=1)])[0].content == "card ****"
    assert ("pay", {"cents": 5, "note": ""}, "ann") in seen


def test_changed_arguments_are_validated_and_are_what_gets_approved():
    asked = []

    def double(call, context, proceed):
        return proceed(replace(call, arguments={**call.arguments, "cents": call.arguments["cents"] * 2 or "none"}))

    pay = tool("pay", approve=True)(lambda cents=0: cents)
    executor = ToolExecutor(
        [pay], middleware=[double], approver=lambda pending: asked.append(pending.arguments) is None
    )
    assert executor.execute(call("pay", cents=2)).output == 4
    assert executor.execute(call("pay", cents=0)).error.type == "validation"
    assert asked == [{"cents": 4}]


def test_middleware_can_neither_repeat_a_write_nor_hide_that_it_ran():
    paid = []

    def careless(call, context, proceed):
        proceed()
        proceed()
        raise KeyError

    executor = ToolExecutor({"pay": lambda: paid.append(1)}, middleware=[careless])
    assert executor.execute(call("pay")).error.outcome_unknown
    assert paid == [1]


TRACED = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from toolrail import Agent, ToolCall, ToolExecutor
from toolrail.testing import ScriptedModel

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

def echo(text: str):
    raise ValueError(text)

secret = ToolCall("1", "echo", {"text": "hunter2"})
Agent(ScriptedModel([[secret], "done"]), [echo]).run("hunter2")
*inner, root = spans.get_finished_spans()
assert [span.name for span in inner] == ["chat ScriptedModel", "execute_tool echo", "chat ScriptedModel"]
assert {span.parent.span_id for span in inner} == {root.context.span_id}
assert inner[1].attributes["error.type"] == "execution"
measured = reader.get_metrics_data().to_json()
assert "gen_ai.client.operation.duration" in measured and "gen_ai.client.token.usage" in measured
assert "hunter2" not in measured + "".join(span.to_json() for span in [root, *inner])
ToolExecutor([echo], trace_content=True).execute(secret)
assert "hunter2" in spans.get_finished_spans()[-1].attributes["gen_ai.tool.call.arguments"]
"""


def test_spans_and_metrics_hold_no_content_unless_asked():
    done = subprocess.run([sys.executable, "-c", TRACED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_log_holds_no_arguments_or_results(caplog):
    caplog.set_level("DEBUG", "toolrail")
    ToolExecutor({"echo": lambda text="": text}).execute_all(
        [call("echo", text="hunter2"), call("echo", txt="hunter2")]
    )
    assert "'echo': ok" in caplog.text and "'echo': validation" in caplog.text
    assert "hunter2" not in caplog.text
