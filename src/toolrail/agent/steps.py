"""A run is a list of steps that only grows. This is also its stored format: a change here needs a migration."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from pydantic_core import to_json

from toolrail.agent.run import Status
from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.execution.stored import dump_pending, dump_result, load_result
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
    """Names by which to tell that another agent, with none of these tools, must not go on with the run."""


@dataclass(slots=True)
class Turn:
    message: AssistantMessage
    calls: list[ToolCall]
    """As the model sent them. The message's copies are mended, and must never be what runs."""
    stop: Stop
    usage: Usage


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


Step = Start | Turn | Results | Nudge | Halt


def dump_step(step: Step) -> JsonObject:
    match step:
        case Start(messages, system_prompt, caller, allowed, some_tools):
            return {
                "type": "start",
                "messages": messages,
                "system_prompt": system_prompt,
                "caller": caller,
                "allowed_tools": allowed,
                "some_tools": some_tools,
            }
        case Turn(message, calls, stop, usage):
            sent = [{"id": call.id, "name": call.name, "arguments": _text(call.arguments)} for call in calls]
            return {"type": "turn", "message": message, "calls": sent, "stop": stop, "usage": asdict(usage)}
        case Results(results):
            return {"type": "results", "results": {str(n): dump_result(result) for n, result in results.items()}}
        case Nudge(text):
            return {"type": "nudge", "text": text}
        case Halt(status, output, pending):
            return {"type": "halt", "status": status, "output": output, "pending": list(map(dump_pending, pending))}


def load_step(body: JsonObject) -> Step:
    match body["type"]:
        case "start":
            return Start(**{name: value for name, value in body.items() if name != "type"})
        case "turn":
            return Turn(
                body["message"], [ToolCall(**call) for call in body["calls"]], body["stop"], Usage(**body["usage"])
            )
        case "results":
            return Results({int(n): load_result(result) for n, result in body["results"].items()})
        case "nudge":
            return Nudge(body["text"])
        case _:
            return Halt(body["status"], body["output"], [PendingCall(**item) for item in body["pending"]])


def _text(arguments: object) -> str:
    try:
        return arguments if isinstance(arguments, str) else to_json(arguments).decode()
    except ValueError:
        return "(not JSON)"  # Dispatch refuses this, as it would the original.
