"""A run is a list of steps that only grows. This is also its stored form: a change here needs a migration."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, fields
from typing import Literal

from pydantic_core import to_json

from toolrail.agent.context_window.window import Cut
from toolrail.agent.run import Status
from toolrail.calls import PendingCall, ToolCall, ToolResult
from toolrail.errors import JournalError
from toolrail.formats.attachments import files_in, text_of
from toolrail.journal.serialization import (
    dump_charge,
    dump_pending,
    dump_result,
    dump_usage,
    load_charge,
    load_result,
)
from toolrail.messages import Stop
from toolrail.spec import JsonObject
from toolrail.transcript import AssistantMessage, Message, RequestCharge, Source, Usage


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
    previous: str | None = None
    """The run whose messages, with those of the runs before it, come before `messages`."""
    conversation: str | None = None
    added_prompt: str | None = None
    """The part of `system_prompt` that is not the agent's, which the conversation's next run inherits."""
    pinned: Mapping[str, str] = field(default_factory=dict)
    """For each dependency that its tools take, a digest of the plain value that was passed, or "" if none was."""
    scope: str | None = None
    exchange: str | None = None
    """These are set if it shares them with earlier runs. `RunContext` explains them."""
    origin: Literal["program", "service"] | None = None
    """Who began it, and so knows with what rights it may resume. Journal formats 1 and 2 do not say."""
    process: str | None = None
    """The process in which a call of `run`, or a request, waits for its answer. One that was only stored has none."""
    message_name: str | None = None
    """A digest by which a plain retry is known for the same message. `retries` says which runs have one."""
    spends_as: str | None = None
    """For a plain retry, the run whose `per="run"` budgets it goes on spending."""
    is_erased: bool = False
    """Whether `Journal.erase` has blanked the run's steps."""

    @property
    def text(self) -> str:
        """The prompt, without its attachments."""
        return text_of(self.messages[-1]["content"])

    @property
    def attachments(self) -> list[JsonObject]:
        """The name and the type of each of the prompt's files."""
        return [{"name": file["name"], "media_type": file["media_type"]} for file in files_in(self.messages[-1])]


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
    source: Source | None = None
    reason: str | None = None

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
    """The answer; JSON text, if the agent has an output type. Of a failure, its kind."""
    pending: Sequence[JsonObject] = ()
    """The calls that it waits for, as `dump_waiting` gives them. A resume only compares them, so it loads none."""
    answered: Sequence[str] | None = None
    """If set, what the last pause waited for still waits too, but for these keys. So n answers do not store n²."""


STOP = Halt("failed", "stopped")
"""Its reader has hung up, or a retry has its work. Unlike after any other failure, it goes on only by an order."""


@dataclass(slots=True)
class Compaction:
    """From here on, the model sees the history under this cut."""

    cut: Cut
    charges: Sequence[RequestCharge] = ()
    """The requests that it took: for a summary, and for a turn that the full window cut off."""


@dataclass(slots=True)
class Limits:
    """An agent's limits. As a step, they replace those of the agent for this run, and None leaves one as it was."""

    max_iterations: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None

    def over(self, others: "Limits") -> "Limits":
        """Return these limits, with `others` wherever these set none."""
        return Limits(
            self.max_iterations or others.max_iterations,
            self.token_budget or others.token_budget,
            self.cost_budget or others.cost_budget,
        )


@dataclass(slots=True)
class Superseded:
    """The run can no longer be resumed: it met a limit and its conversation has moved on, or it was erased."""


Step = Start | Turn | Results | Nudge | Halt | Compaction | Limits | Superseded


_START_FIELDS = [each.name for each in fields(Start)]


def dump_step(step: Step) -> JsonObject:
    match step:
        case Start():
            return {"type": "start"} | {name: getattr(step, name) for name in _START_FIELDS}
        case Turn():
            return {
                "type": "turn",
                "message": step.message,
                "calls": list(map(_dump_call, step.calls)),
                "stop": step.stop,
                "usage": dump_usage(step.usage),
                "copies": list(step.copies.items()),
                "masked": [(position, _dump_call(call)) for position, call in step.masked.items()],
                "source": step.source,
                "reason": step.reason,
            }
        case Results(results):
            return {"type": "results", "results": {str(n): dump_result(result) for n, result in results.items()}}
        case Nudge(text):
            return {"type": "nudge", "text": text}
        case Halt(status, output, pending, answered):
            return {"type": "halt", "status": status, "output": output, "pending": pending, "answered": answered}
        case Compaction(cut, charges):
            return {"type": "compaction", "cut": astuple(cut), "charges": list(map(dump_charge, charges))}
        case Limits():
            return {"type": "limits", **asdict(step)}
        case Superseded():
            return {"type": "superseded"}


def load_step(body: JsonObject) -> Step:
    """Read a step. The fields that are read with a default are those that format 1 lacks."""
    match body["type"]:
        case "start":
            return Start(**{name: body[name] for name in _START_FIELDS if name in body})
        case "turn":
            calls, (source, usage) = list(map(_load_call, body["calls"])), load_charge(body)
            masked = {position: _load_call(call) for position, call in body.get("masked", ())}
            copies = dict(body.get("copies", ()))
            return Turn(body["message"], calls, body["stop"], usage, copies, masked, source, body.get("reason"))
        case "results":
            return Results({int(n): load_result(result) for n, result in body["results"].items()})
        case "nudge":
            return Nudge(body["text"])
        case "halt":
            return Halt(body["status"], body["output"], body["pending"], body.get("answered"))
        case "compaction":
            charges = [body["discarded"]] if body.get("discarded") else body.get("charges", ())  # Format 2 had one.
            return Compaction(Cut(*body["cut"]), tuple(map(load_charge, charges)))
        case "limits":
            return Limits(body["max_iterations"], body["token_budget"], body.get("cost_budget"))
        case "superseded":
            return Superseded()
    raise JournalError(f"A run has a step of the unknown type {body['type']!r}. It may be from a newer toolrail.")


def dump_waiting(call: PendingCall) -> JsonObject:
    """Leave out what a call does not have, since each resume reads all the calls that its run waited for."""
    return {name: value for name, value in dump_pending(call).items() if value not in (None, "", [])}


def _dump_call(call: ToolCall) -> JsonObject:
    try:
        text = call.arguments if isinstance(call.arguments, str) else to_json(call.arguments).decode()
    except ValueError:
        text = "(not JSON)"  # Validation refuses this, as it would the original.
    return {"id": call.id, "name": call.name, "arguments": text}


def _load_call(body: JsonObject) -> ToolCall:
    return ToolCall(body["id"], body["name"], body["arguments"])
