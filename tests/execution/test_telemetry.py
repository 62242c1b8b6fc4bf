"""The names and buckets of OpenTelemetry's conventions. A provider is set once for a process, so it gets its own."""

import subprocess
import sys

from tests.support import ROOT

TRACED = """
from contextlib import suppress

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.providers.loopback import Loopback
from tests.providers.sdks import agent_on
from toolrail import ProviderError

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

with Loopback(["Hi."]) as server, suppress(ProviderError):
    agent = agent_on("openai-chat", server)
    agent.run("One.")
    agent.run("Two.")
chat, run, refused, _ = (dict(span.attributes) for span in spans.get_finished_spans())
assert chat == {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "m",
    "gen_ai.response.model": "m",
    "gen_ai.response.id": "r",
    "gen_ai.response.finish_reasons": ("stop",),
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 30,
    "gen_ai.usage.cache_read.input_tokens": 40,
    "gen_ai.usage.cache_write.input_tokens": 0,
    "gen_ai.usage.reasoning.output_tokens": 0,
}, chat
assert (run["gen_ai.provider.name"], refused["error.type"]) == ("openai", "request")
(scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
bounds = {metric.unit: metric.data.data_points[0].explicit_bounds for metric in scope.metrics}
assert (bounds["s"][0], bounds["s"][-1], bounds["{token}"][-1]) == (0.01, 81.92, 67_108_864)
"""


def test_spans_and_metrics_follow_the_conventions():
    done = subprocess.run([sys.executable, "-c", TRACED], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
