"""OpenTelemetry spans and metrics, by the GenAI conventions. Idle unless the program has imported OpenTelemetry."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from toolrail.errors import ProviderError
from toolrail.messages import Reply

Attributes = dict[str, Any]

_BUCKETS = {"s": [0.01 * 2**power for power in range(14)], "{token}": [4**power for power in range(14)]}
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}


def is_on() -> bool:
    return "opentelemetry.trace" in sys.modules and _has_provider()


def _has_provider() -> bool:
    trace, metrics = sys.modules["opentelemetry.trace"], sys.modules.get("opentelemetry.metrics")
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return True
    return metrics is not None and "Proxy" not in type(metrics.get_meter_provider()).__name__


@contextmanager
def operation(name: str, subject: str, labels: Attributes) -> Iterator[Attributes]:
    """Record a span and a duration. `labels` go on both, and what is put in the yielded dict on the span alone."""
    from opentelemetry import trace

    labels["gen_ai.operation.name"] = name
    details: Attributes = {}
    start = time.perf_counter()
    # An exception's text may hold a secret, so only its class is recorded.
    with trace.get_tracer("toolrail").start_as_current_span(
        f"{name} {subject}".strip(),
        kind=trace.SpanKind.CLIENT if name == "chat" else trace.SpanKind.INTERNAL,
        attributes=labels,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield details
        except BaseException as error:
            details["error.type"] = error.kind if isinstance(error, ProviderError) else type(error).__name__
            raise
        finally:
            span.set_attributes(labels | details)
            if "error.type" in details:
                labels["error.type"] = details["error.type"]
                span.set_status(trace.StatusCode.ERROR)
            duration = "gen_ai.client.operation.duration" if name == "chat" else f"gen_ai.{name}.duration"
            _histogram(duration, "s").record(time.perf_counter() - start, labels)


@contextmanager
def invoke_agent(model_name: str, conversation: str) -> Iterator[None]:
    with operation("invoke_agent", "", _model_labels(model_name)) as details:
        details["gen_ai.conversation.id"] = conversation
        yield


@contextmanager
def chat(model_name: str) -> Iterator[Callable[[Reply], None]]:
    """Record a request to a model. Give the reply to the function that is yielded."""
    labels = _model_labels(model_name)
    with operation("chat", labels["gen_ai.request.model"], labels) as details:
        yield partial(_report, labels, details)


def _model_labels(model_name: str) -> Attributes:
    """Label the model that is asked for. Of a `Fallback`, that is the first."""
    provider, _, model = model_name.partition(", then ")[0].partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model or provider}


def _report(labels: Attributes, details: Attributes, reply: Reply) -> None:
    usage, source = reply.usage, reply.source
    if source:
        labels["gen_ai.provider.name"] = _PROVIDERS.get(source.provider, source.provider)
        labels["gen_ai.response.model"] = source.model
    if reply.id:
        details["gen_ai.response.id"] = reply.id
    details["gen_ai.response.finish_reasons"] = [reply.reason or reply.stop]
    details["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
    details["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write_tokens
    details["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens
    for kind, tokens in ("input", usage.input_tokens), ("output", usage.output_tokens):
        details[f"gen_ai.usage.{kind}_tokens"] = tokens
        _histogram("gen_ai.client.token.usage", "{token}").record(tokens, {"gen_ai.token.type": kind, **labels})


@cache
def _histogram(name: str, unit: str) -> Any:
    from opentelemetry import metrics

    return metrics.get_meter("toolrail").create_histogram(
        name, unit, explicit_bucket_boundaries_advisory=_BUCKETS[unit]
    )
