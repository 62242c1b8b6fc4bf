"""Which servers a source names, and how each is reached."""

import json
import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from toolrail.errors import UsageError

log = logging.getLogger("toolrail")

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, Any]

_SCHEMES = ("http://", "https://")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def _variable(match: re.Match[str]) -> str:
    name, default = match.groups()
    if (value := os.environ.get(name, default)) is None:
        raise ValueError(f"the environment variable {name} is not set")
    return value


_Text = Annotated[str, AfterValidator(lambda text: _VARIABLE.sub(_variable, text))]


class ServerConfig(BaseModel):
    """One entry of `mcpServers`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: _Text = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: _Text | None = None
    url: _Text = ""
    headers: dict[str, _Text] = {}

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs either a "command" or a "url"')
        if self.url and not self.url.startswith(_SCHEMES):
            raise ValueError('"url" must start with http:// or https://')
        return self

    @property
    def label(self) -> str:
        """For messages. Arguments and the rest of a URL may hold secrets."""
        return urlsplit(self.url).hostname or Path(self.command).name


def servers_of(source: Source) -> dict[str, ServerConfig]:
    """By name. A lone server has the empty name."""
    if isinstance(source, Mapping):
        return _listed(source) if source.keys() & {"mcpServers", "servers"} else {"": _entry(source, "The MCP server")}
    if isinstance(source, os.PathLike):
        return _listed(_read(Path(source)))
    if not isinstance(source, str):
        words = [os.fspath(word) for word in source]
    elif source.startswith(_SCHEMES):
        return {"": ServerConfig.model_construct(url=source)}
    else:
        words = shlex.split(source, posix=os.name != "nt")
        if source.endswith(".json") and (len(words) == 1 or Path(source).is_file()):
            return servers_of(Path(source))
    if not words:
        raise UsageError("The MCP server's command is empty.")
    return {"": ServerConfig.model_construct(command=words[0], args=words[1:])}


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is repeated")
        found[key] = value
    return found


def _listed(document: Any) -> dict[str, ServerConfig]:
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, Mapping) else None
    if not isinstance(entries, Mapping):
        raise UsageError('An MCP configuration looks like {"mcpServers": {"NAME": {"command": ...}}}.')
    return {
        name: _entry(entry, f"The MCP server {name!r}")
        for name, entry in entries.items()
        if not (isinstance(entry, Mapping) and entry.get("disabled"))
    }


def _entry(entry: object, subject: str) -> ServerConfig:
    try:
        config = ServerConfig.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"])
        # Not chained: pydantic's text shows the values, and some are secrets.
        raise UsageError(f"{subject} is set up wrongly: {place}{fault['msg'].removeprefix('Value error, ')}.") from None
    if ignored := sorted((config.model_extra or {}).keys() - {"disabled", "description"}):
        log.warning("%s has settings that are ignored: %s.", subject, ignored)
    return config
