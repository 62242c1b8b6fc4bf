"""The Berkeley Function Calling Leaderboard's questions and answers (Gorilla project, UC Berkeley; Apache 2.0).

They are read from the `bfcl-eval` wheel, which is downloaded once into the user's cache folder and never installed.
"""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

VERSION = "2026.3.23"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolrail" / "bfcl"

# BFCL names types as Python, Java and JavaScript do. None stands for any value.
_JSON_TYPES = {
    **dict.fromkeys(["dict", "hashmap"], "object"),
    **dict.fromkeys(["array", "arraylist", "tuple"], "array"),
    **dict.fromkeys(["float", "double"], "number"),
    **dict.fromkeys(["integer", "long"], "integer"),
    **dict.fromkeys(["string", "char"], "string"),
    "boolean": "boolean",
    **dict.fromkeys(["any", ""]),
}


@dataclass(frozen=True)
class Case:
    """One question, the functions offered with it, and the calls that answer it."""

    id: str
    messages: list[JsonObject]
    """The first turn: `role` and `content`."""
    functions: list[JsonObject]
    """Each has `name`, `description` and `parameters`, a JSON Schema."""
    answers: list[dict[str, dict[str, list[Any]]]]
    """One `{function: {parameter: acceptable values}}` a call; `""` among the values means it may be left out."""

    @property
    def question(self) -> str:
        """What the user said."""
        return "\n".join(message["content"] for message in self.messages if message["role"] == "user")


def load(category: str) -> list[Case]:
    """The cases of a single-turn category, such as `simple_python`, `live_multiple` or `irrelevance`."""
    with zipfile.ZipFile(wheel()) as archive:
        data, name = zipfile.Path(archive, "bfcl_eval/data/"), f"BFCL_v4_{category}.json"
        questions = _rows(data / name)
        answer_file = data / "possible_answer" / name
        answers = [row["ground_truth"] for row in _rows(answer_file)] if answer_file.exists() else [[]] * len(questions)
    # Paired by line, as BFCL's own checker does.
    return [
        Case(
            id=row["id"],
            messages=row["question"][0],
            functions=[{**each, "parameters": to_json_schema(each["parameters"])} for each in row["function"]],
            answers=answer,
        )
        for row, answer in zip(questions, answers, strict=True)
    ]


def to_json_schema(parameters: JsonObject) -> JsonObject:
    """BFCL's parameters with JSON Schema's type names. Nothing else changes."""

    def rename(node: JsonObject) -> JsonObject:
        if json_type := _JSON_TYPES[node.pop("type", "any").lower()]:
            return {"type": json_type, **node}
        return node

    return transform(parameters, rename)


def wheel() -> Path:
    """The cached wheel, downloaded if need be."""
    path = CACHE / f"bfcl_eval-{VERSION}-py3-none-any.whl"
    if not path.exists():
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", str(CACHE)]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"bfcl-eval=={VERSION}"], check=True)
    return path


def _rows(file: zipfile.Path) -> list[JsonObject]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
