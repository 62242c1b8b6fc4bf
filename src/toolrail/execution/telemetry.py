"""OpenTelemetry spans and metrics, by the GenAI conventions. Idle unless the program has imported OpenTelemetry."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from toolrail.messages import Usage

Attributes = dict[str, Any]


def is_on() -> bool:
    return "opentelemetry.trace" in sys.modules and _has_provider()


def _has_provider() -> bool:
    trace, metrics = sys.modules["opentelemetry.trace"], sys.modules.get("opentelemetry.metrics")
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return True
    return metrics is not None and "Proxy" not in type(metrics.get_meter_provider()).__name__


@contextmanager
def operation(name: str, subject: str, labels: Attributes) -> Iterator[Attributes]:
    """A span and a duration. `labels` go on both; what is put in the yielded dict goes on the span alone."""
    from opentelemetry import trace

    labels = {"gen_ai.operation.name": name, **labels}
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
            details["error.type"] = type(error).__name__
            raise
        finally:
            span.set_attributes(details)
            if "error.type" in details:
                labels["error.type"] = details["error.type"]
                span.set_status(trace.StatusCode.ERROR)
            _histogram("gen_ai.client.operation.duration", "s").record(time.perf_counter() - start, labels)


def count_tokens(usage: Usage, labels: Attributes, details: Attributes) -> None:
    for kind, tokens in ("input", usage.input_tokens), ("output", usage.output_tokens):
        details[f"gen_ai.usage.{kind}_tokens"] = tokens
        point = {"gen_ai.operation.name": "chat", "gen_ai.token.type": kind, **labels}
        _histogram("gen_ai.client.token.usage", "{token}").record(tokens, point)


@cache
def _histogram(name: str, unit: str) -> Any:
    from opentelemetry import metrics

    return metrics.get_meter("toolrail").create_histogram(name, unit)
