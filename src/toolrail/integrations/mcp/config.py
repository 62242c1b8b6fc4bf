"""Which servers a source names, and how each is reached."""

import json
import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from toolrail.errors import UsageError

log = logging.getLogger("toolrail")

M = TypeVar("M", bound=BaseModel)
Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, Any]

_SCHEMES = ("http://", "https://")
_VARIABLE = re.compile(r"\$\{(?:(?:env:)?(\w+)(?::-([^{}]*))?\})?")


def _variable(match: re.Match[str]) -> str:
    name, default = match.groups()
    if name is None:
        raise ValueError("only ${NAME} and ${NAME:-default} can be filled in, so use an environment variable")
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ[name]


def _plain_type(name: object) -> object:
    """Each client has its own spelling of streamable HTTP."""
    return re.sub(r"^streamable[-_ ]?", "", name.lower()) if isinstance(name, str) else name


_Text = Annotated[str, AfterValidator(lambda text: _VARIABLE.sub(_variable, text))]


class _Switch(BaseModel):
    """Read first, since the rest of an entry that is switched off need not be right."""

    enabled: bool = True
    disabled: bool = False

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled


class ServerConfig(_Switch):
    """One entry of `mcpServers`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_plain_type)] = None
    command: _Text = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: _Text | None = None
    url: _Text = ""
    headers: dict[str, _Text] = {}
    disabled_tools: list[str] = Field([], alias="disabledTools")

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
        return _listed(source) if source.keys() & {"mcpServers", "servers"} else _switched_on({"": source})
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
    return _switched_on(entries)


def _switched_on(entries: Mapping[str, Any]) -> dict[str, ServerConfig]:
    servers = {}
    for name, entry in entries.items():
        subject = f"The MCP server {name!r}" if name else "The MCP server"
        if _validated(_Switch, entry, subject).is_on:
            servers[name] = config = _validated(ServerConfig, entry, subject)
            if ignored := sorted((config.model_extra or {}).keys() - {"description"}):
                log.warning("%s has settings that are ignored: %s.", subject, ignored)
    return servers


def _validated(model: type[M], entry: object, subject: str) -> M:
    if not isinstance(entry, Mapping):
        raise UsageError(f'{subject} is set up wrongly: it must be an object with a "command" or a "url".')
    try:
        return model.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"])
        # Not chained: pydantic's text shows the values, and some are secrets.
        raise UsageError(f"{subject} is set up wrongly: {place}{fault['msg'].removeprefix('Value error, ')}.") from None
