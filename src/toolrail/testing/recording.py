"""A real model's turns, kept in a file and given again."""

import json
from dataclasses import asdict
from difflib import unified_diff
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from toolrail.agent.builtin_tools.read_result import read_result
from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.formats.attachments import text_of
from toolrail.formats.wire import without_nulls
from toolrail.messages import Reply, Stop
from toolrail.models.base import Model, Request, name_of
from toolrail.models.catalog import as_model
from toolrail.spec import JsonObject
from toolrail.testing.scripted import RaisesAssertions
from toolrail.transcript import NO_USAGE, Source, Usage
from toolrail.utils.checks import first_fault

VERSION = 2


class _Reply(BaseModel, extra="forbid"):
    text: str
    calls: list[ToolCall]
    stop: Stop = "end"
    usage: Usage = NO_USAGE
    native: JsonObject | None = None
    reason: str | None = None
    source: Source | None = None
    id: str | None = None
    filled_window: bool = False


class _Turn(BaseModel):
    prompts: list[str]
    turn: int
    failed: list[bool]
    setup: int | None = None
    reply: _Reply


class _Versioned(BaseModel):
    version: int


class _Recording(BaseModel):
    model: str
    setups: list[JsonObject] = []
    turns: list[_Turn]


class RecordingModel(RaisesAssertions):
    """Passes requests on to `model`, and writes each turn to `path`. `connection` is as for `make_model`.

    The file is JSON in this form:

    ```json
    {
      "version": 2,
      "model": "openai-chat:NAME",
      "setups": [{"system_prompt": null, "tools": {"add": {"description": "Add two numbers.", "parameters": {}}}}],
      "turns": [
        {
          "prompts": ["What is 2 + 3?"],
          "turn": 0,
          "failed": [],
          "setup": 0,
          "reply": {"text": "", "calls": [{"id": "1", "name": "add", "arguments": "{}"}], "stop": "end"}
        }
      ]
    }
    ```

    - `prompts` holds the user's messages so far, and `turn` says how many turns the model has had.
    - `failed` says, for each tool result so far, whether it was an error.
    - `setup` says which of `setups` the model was given. Version 1 has none, so it cannot replay under `strict`.
    - `reply` has the fields of `Reply`. `stop`, `usage`, `native`, `reason`, `source`, `id` and `filled_window` are
      optional. `native` holds the provider's own fields, such as reasoning.
    """

    def __init__(self, model: str | Model, path: str | PathLike[str], **connection: Any) -> None:
        self._model = as_model(model, **connection)
        self.full_name = name_of(self._model)
        self._path = Path(path)
        self._setups: list[JsonObject] = []
        self._turns: list[JsonObject] = []

    async def respond(self, request: Request) -> Reply:
        place, setup = _place(request), _setup(request)
        reply = await self._model.respond(request)
        if setup not in self._setups:
            self._setups.append(setup)
        self._turns.append(place | {"setup": self._setups.index(setup), "reply": asdict(reply)})
        content = {"version": VERSION, "model": self.full_name, "setups": self._setups, "turns": self._turns}
        draft = self._path.with_name(f"{self._path.name}.part")
        draft.write_text(f"{json.dumps(content, indent=2, default=dict)}\n")
        draft.replace(self._path)
        return reply


class ReplayModel(RaisesAssertions):
    """Gives the recorded turn for each point of a conversation, so it serves any number of runs and processes.

    A point is known by what the user has said and by which calls have failed. Tools run for real, and may return other
    values than they did; the recorded answer does not follow them.

    Args:
        strict: Also fail if the system prompt or a tool's definition is not as it was recorded.
    """

    def __init__(self, path: str | PathLike[str], *, strict: bool = False) -> None:
        try:
            content = json.loads(Path(path).read_bytes())
            version = _Versioned.model_validate(content).version
            if version > VERSION:
                raise ValueError(f"it has format {version}, from a newer toolrail")
            recording = _Recording.model_validate(content)
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as a recording: {first_fault(error)}") from error
        if strict and any(turn.setup not in range(len(recording.setups)) for turn in recording.turns):
            raise UsageError(f"{path} does not hold its system prompt and tools, which strict needs. Record it again.")
        self.model_name = recording.model
        self._setups = recording.setups if strict else None
        self._turns: dict[str, list[_Turn]] = {}
        for turn in recording.turns:
            self._turns.setdefault(_key(vars(turn)), []).append(turn)

    async def respond(self, request: Request) -> Reply:
        turns = self._turns.get(_key(_place(request)))
        if turns is None:
            raise ProviderError(
                "The conversation has left the recording: a prompt, or a call's success, differs.", kind="request"
            )
        turn = turns[-1] if self._setups is None else _with_setup(turns, self._setups, _setup(request))
        if request.on_text and turn.reply.text:
            await request.on_text(turn.reply.text)
        return Reply(**vars(turn.reply))


def _with_setup(turns: list[_Turn], setups: list[JsonObject], now: JsonObject) -> _Turn:
    for turn in reversed(turns):
        if _comparable(setups[turn.setup or 0]) == _comparable(now):
            return turn
    then, since = (json.dumps(setup, indent=2).splitlines() for setup in (setups[turns[-1].setup or 0], now))
    difference = "\n".join(unified_diff(then, since, "recorded", "now", lineterm=""))
    raise ProviderError(
        f"The system prompt or the tools have changed since the recording. Record it again.\n{difference}",
        kind="request",
    )


def _comparable(setup: JsonObject) -> JsonObject:
    """Leave out `read_result`, whose definition is ours and may differ between releases."""
    return {**setup, "tools": without_nulls(setup.get("tools", {}), read_result.name)}


def _setup(request: Request) -> JsonObject:
    tools = {spec.name: {"description": spec.description, "parameters": spec.parameters} for spec in request.tools}
    setup: JsonObject = json.loads(json.dumps({"system_prompt": request.system_prompt, "tools": tools}))
    return setup


def _place(request: Request) -> JsonObject:
    return {
        "prompts": [text_of(message["content"]) for message in request.messages if message["role"] == "user"],
        "turn": sum(message["role"] == "assistant" for message in request.messages),
        "failed": [message.get("is_error", False) for message in request.messages if message["role"] == "tool"],
    }


def _key(place: JsonObject) -> str:
    return json.dumps([place["prompts"], place["turn"], place["failed"]])
