"""A run is a list of steps that only grows. This is also its stored form: a change here needs a migration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from toolrail.agent.run import Status
from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import JournalError
from toolrail.journal.serialization import dump_pending, dump_result, dump_usage, load_pending, load_result, load_usage
from toolrail.messages import AssistantMessage, Message, Usage
from toolrail.replies import Stop
from toolrail.spec import JsonObject


@dataclass(slots=True)
class Start:
    messages: list[Message]
    system_prompt: str | None
    caller: str | None
    allowed_tools: list[str] | None
    some_tools: Sequence[str] = ()
    """Names by which to tell that another agent, with none of these tools, must not resume the run."""
    deps: Sequence[str] = ()
    """The names of the dependencies that the run was given, without which it must not resume."""
    tenant: str | None = None


@dataclass(slots=True)
class Turn:
    message: AssistantMessage
    calls: list[ToolCall]
    """As the model sent them. The message's copies are repaired, and must never be what runs."""
    stop: Stop
    usage: Usage
    copies: Mapping[int, int] = field(default_factory=dict)
    """By position, the calls that came twice under one id, and where each came first."""
    masked: Mapping[int, ToolCall] = field(default_factory=dict)
    """By position, the calls that have secrets, without those."""

    @property
    def shown_calls(self) -> list[ToolCall]:
        """The calls as people may see them."""
        return [self.masked.get(position, call) for position, call in enumerate(self.calls)]


@dataclass(slots=True)
class Results:
    """Some or all of the latest turn's results, by position."""

    results: Mapping[int, ToolResult]


@dataclass(slots=True)
class Nudge:
    """The loop's own words to the model."""

    text: str


@dataclass(slots=True)
class Halt:
    status: Status
    output: str = ""
    """The answer; JSON text, if the agent has an output type."""
    pending: Sequence[PendingCall] = ()
    answered: Sequence[str] | None = None
    """If set, what the last pause waited for still waits too, but for these keys. So n answers do not store n²."""


Step = Start | Turn | Results | Nudge | Halt


def dump_step(step: Step) -> JsonObject:
    match step:
        case Start():
            return {
                "type": "start",
                "messages": step.messages,
                "system_prompt": step.system_prompt,
                "caller": step.caller,
                "allowed_tools": step.allowed_tools,
                "some_tools": step.some_tools,
                "deps": step.deps,
                "tenant": step.tenant,
            }
        case Turn():
            return {
                "type": "turn",
                "message": step.message,
                "calls": list(map(_dump_call, step.calls)),
                "stop": step.stop,
                "usage": dump_usage(step.usage),
                "copies": list(step.copies.items()),
                "masked": [(position, _dump_call(call)) for position, call in step.masked.items()],
            }
        case Results(results):
            return {"type": "results", "results": {str(n): dump_result(result) for n, result in results.items()}}
        case Nudge(text):
            return {"type": "nudge", "text": text}
        case Halt(status, output, pending, answered):
            waits = {"pending": list(map(dump_pending, pending)), "answered": answered}
            return {"type": "halt", "status": status, "output": output, **waits}


def load_step(body: JsonObject) -> Step:
    """Read a step. The fields that are read with a default are those that format 1 lacks."""
    match body["type"]:
        case "start":
            fields = body["messages"], body["system_prompt"], body["caller"], body["allowed_tools"], body["some_tools"]
            return Start(*fields, body.get("deps", ()), body.get("tenant"))
        case "turn":
            calls, usage = list(map(_load_call, body["calls"])), load_usage(body["usage"])
            masked = {position: _load_call(call) for position, call in body.get("masked", ())}
            return Turn(body["message"], calls, body["stop"], usage, dict(body.get("copies", ())), masked)
        case "results":
            return Results({int(n): load_result(result) for n, result in body["results"].items()})
        case "nudge":
            return Nudge(body["text"])
        case "halt":
            return Halt(body["status"], body["output"], list(map(load_pending, body["pending"])), body.get("answered"))
    raise JournalError(f"A run has a step of the unknown type {body['type']!r}. It may be from a newer toolrail.")


def _dump_call(call: ToolCall) -> JsonObject:
    try:
        text = call.arguments if isinstance(call.arguments, str) else to_json(call.arguments).decode()
    except ValueError:
        text = "(not JSON)"  # Validation refuses this, as it would the original.
    return {"id": call.id, "name": call.name, "arguments": text}


def _load_call(body: JsonObject) -> ToolCall:
    return ToolCall(body["id"], body["name"], body["arguments"])
