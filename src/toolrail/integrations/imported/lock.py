"""A file of the imported definitions that somebody has accepted, and how today's differ from them."""

import difflib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Literal

from pydantic import BaseModel, ValidationError

from toolrail.errors import UsageError
from toolrail.spec import JsonObject

log = logging.getLogger("toolrail")


@dataclass(frozen=True)
class Change:
    """A definition that is not as the lock file has it."""

    name: str
    accepted: JsonObject | None
    found: JsonObject | None

    @property
    def kind(self) -> Literal["new", "changed", "removed"]:
        return "new" if self.accepted is None else "removed" if self.found is None else "changed"

    def diff(self) -> list[str]:
        """Give the lines of a unified diff, from the accepted definition to today's."""
        before, after = (_dump(each).split("\n") if each else [] for each in (self.accepted, self.found))
        return list(difflib.unified_diff(before, after, lineterm=""))[2:]


class _Contents(BaseModel):
    version: Literal[1]
    tools: dict[str, JsonObject]


class LockFile:
    """The lock file is read each time, so that a running program sees what was accepted since it started."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def create(self, definitions: Mapping[str, JsonObject]) -> None:
        """Write the file with these definitions, unless it exists."""
        if not self.path.exists():
            self._write(definitions)
            log.warning("Created %s. The tools are accepted as they are now.", self.path)

    def changes(self, definitions: Mapping[str, JsonObject]) -> dict[str, Change]:
        accepted = self._read()
        changes = (Change(name, accepted.get(name), definitions.get(name)) for name in {**definitions, **accepted})
        return {change.name: change for change in changes if not is_same(change.accepted, change.found)}

    def names(self) -> list[str]:
        return list(self._read())

    def accept(self, changes: Iterable[Change]) -> None:
        merged = self._read() | {change.name: change.found for change in changes}
        self._write({name: definition for name, definition in merged.items() if definition is not None})

    def _read(self) -> dict[str, JsonObject]:
        try:
            return _Contents.model_validate(json.loads(self.path.read_bytes())).tools
        except OSError as error:
            raise UsageError(f"The lock file {self.path} cannot be read: {error.strerror}.") from error
        except ValueError as error:
            reason = "it is not a lock file of version 1" if isinstance(error, ValidationError) else error
            raise UsageError(f"The lock file {self.path} cannot be read: {reason}.") from error

    def _write(self, definitions: Mapping[str, JsonObject]) -> None:
        draft = self.path.with_name(f".{self.path.name}.{token_hex(4)}")  # So that no reader sees half a file.
        try:
            text = _dump({"version": 1, "tools": dict(definitions)}) + "\n"
            draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
            draft.replace(self.path)
        except OSError as error:
            raise UsageError(f"The lock file {self.path} cannot be written: {error.strerror}.") from error


def is_same(ours: JsonObject | None, theirs: JsonObject | None) -> bool:
    """Compare as JSON, where the order of keys does not count and `true` is not `1`."""
    return json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


def _dump(value: JsonObject) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
