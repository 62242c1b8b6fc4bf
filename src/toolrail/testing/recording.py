"""A real model's turns, kept in a file and given again."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, UsageError
from toolrail.messages import Reply, Usage
from toolrail.models import Model, Request, make_model
from toolrail.spec import JsonObject

VERSION = 1


class RecordingModel:
    """Passes requests on to `model`, and writes each turn to `path`. `connection` is as for `Agent`."""

    def __init__(self, model: str | Model, path: str | PathLike[str], **connection: Any) -> None:
        self._model = make_model(model, **connection) if isinstance(model, str) else model
        self._name = model if isinstance(model, str) else type(model).__name__
        self._path = Path(path)
        self._turns: list[JsonObject] = []

    async def respond(self, request: Request) -> Reply:
        place = _place(request)
        reply = await self._model.respond(request)
        self._turns.append(place | {"reply": asdict(reply)})
        text = json.dumps({"version": VERSION, "model": self._name, "turns": self._turns}, indent=2, default=dict)
        draft = self._path.with_name(f"{self._path.name}.part")
        draft.write_text(f"{text}\n")
        draft.replace(self._path)
        return reply


class ReplayModel:
    """Gives the recorded turn for each point of a conversation, so it serves any number of runs and processes.

    A point is known by what the user has said and by which calls have failed. Tools run for real, and may return other
    values than they did; the recorded answer does not follow them.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        try:
            recording = json.loads(Path(path).read_bytes())
            if recording["version"] > VERSION:
                raise UsageError(f"it has format {recording['version']}, from a newer toolrail")
            self.model_name: str = recording["model"]
            self._replies = {_key(turn): _reply(**turn["reply"]) for turn in recording["turns"]}
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} cannot be read as a recording: {error}") from error

    async def respond(self, request: Request) -> Reply:
        reply = self._replies.get(_key(_place(request)))
        if reply is None:
            raise ProviderError("The conversation has left the recording: a prompt, or a call's success, differs.")
        if request.on_text and reply.text:
            await request.on_text(reply.text)
        return reply


def _place(request: Request) -> JsonObject:
    return {
        "prompts": [message["content"] for message in request.messages if message["role"] == "user"],
        "turn": sum(message["role"] == "assistant" for message in request.messages),
        "failed": [message.get("is_error", False) for message in request.messages if message["role"] == "tool"],
    }


def _key(place: JsonObject) -> str:
    return json.dumps([place["prompts"], place["turn"], place["failed"]])


def _reply(calls: list[JsonObject], usage: JsonObject, **rest: Any) -> Reply:
    return Reply(calls=[ToolCall(**call) for call in calls], usage=Usage(**usage), **rest)
