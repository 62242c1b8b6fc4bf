"""Which servers a source names, and how each is reached."""

import logging
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from toolrail.errors import UsageError
from toolrail.integrations.imported.config_files import expand, read_jsonc
from toolrail.tools.patterns import matches, require_matches
from toolrail.utils.checks import first_fault
from toolrail.utils.extras import needs_extra

log = logging.getLogger("toolrail")

M = TypeVar("M", bound=BaseModel)
Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, Any]

_SCHEMES = ("http://", "https://")
_EDITORS_FOLDERS = (".vscode", ".cursor")
_ENABLED_TOOLS = ("enabledTools", "includeTools", "allowedTools", "tools")
_HOME = os.path.expanduser("~")  # noqa: PTH111 - `Path.home` raises where a user has none.


def _plain_type(name: object) -> object:
    """Each client has its own spelling of streamable HTTP."""
    return re.sub(r"^streamable[-_ ]?", "", name.lower()) if isinstance(name, str) else name


def _switch_as_settings(given: object) -> object:
    return {} if given is True else None if given is False else given


_Text = Annotated[str, AfterValidator(lambda text, info: expand(text, info.context))]


class _Switch(BaseModel):
    """These two settings are read first, since the rest of an entry that is switched off need not be right."""

    enabled: bool = True
    disabled: bool = False

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled


class OAuthConfig(BaseModel):
    """The `oauth` of an entry. With no settings, the client registers itself and a person signs in."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)

    client_id: _Text | None = None
    client_secret: _Text | None = Field(default=None, repr=False)
    issuer: _Text | None = None
    scopes: Annotated[list[str] | None, BeforeValidator(lambda s: s.split() if isinstance(s, str) else s)] = None
    callback_port: int | None = None
    client_metadata_url: _Text | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.grant == "client_credentials" and not self.client_secret:
            raise ValueError('this grant needs a "clientSecret"')
        if self.client_secret and not (self.client_id and self.issuer):  # Else the server would choose who gets it.
            raise ValueError('a "clientSecret" needs a "clientId", and the "issuer" that it may be sent to')
        if self.client_metadata_url and not re.match(r"https://[^/]+/.", self.client_metadata_url):
            raise ValueError('"clientMetadataUrl" must start with https:// and have a path')
        return self


class ServerConfig(_Switch):
    """One entry of `mcpServers`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    type: Annotated[Literal["stdio", "http", "sse"] | None, BeforeValidator(_plain_type)] = None
    command: _Text = ""
    args: list[_Text] = []
    env: dict[str, _Text | None] = {}
    env_file: _Text | None = Field(default=None, alias="envFile")
    cwd: _Text | None = None
    url: _Text = Field(default="", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, _Text] = {}
    openapi: _Text = ""
    """The file or URL of a document. With one, the entry is an HTTP API, and `url` is its base URL."""
    fixed: dict[str, _Text | int | bool | None] = {}
    slashes: dict[str, Literal["keep", "encode"]] = {}
    oauth: Annotated[OAuthConfig | None, BeforeValidator(_switch_as_settings)] = None
    disabled_tools: list[str] = Field(default=[], validation_alias=AliasChoices("disabledTools", "excludeTools"))
    enabled_tools: list[str] = Field(default=["*"], validation_alias=AliasChoices(*_ENABLED_TOOLS))

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if self.openapi and not self.url:  # Whoever writes the document must not choose where the credentials go.
            raise ValueError('an "openapi" document needs the "url" of its API')
        unfit = self.model_fields_set & ({"oauth"} if self.openapi else {"fixed", "slashes"})
        if unfit:
            raise ValueError(f'"{min(unfit)}" does not apply {"with" if self.openapi else "without"} "openapi"')
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs either a "command" or a "url"')
        if self.url and not self.url.startswith(_SCHEMES):
            raise ValueError('"url" must start with http:// or https://')
        for key in self.model_extra or ():  # Ignoring one of these would offer what was meant to be off.
            meant = get_close_matches(key, ["disabled", "disabledTools", "excludeTools", *_ENABLED_TOOLS], 1, 0.8)
            if meant:
                raise ValueError(f'{key!r} is not understood. Write "{meant[0]}", once')
        return self

    @property
    def label(self) -> str:
        """A name for messages. It leaves out the arguments and the rest of a URL, which may hold secrets."""
        return urlsplit(self.url).hostname or Path(self.command).name

    def offers(self, tool: str) -> bool:
        is_listed = any(matches(pattern, tool) for pattern in self.enabled_tools)
        return is_listed and not any(matches(pattern, tool) for pattern in self.disabled_tools)

    def require_tools(self, names: Collection[str], server: str) -> None:
        """Refuse a setting that names none of these tools, since the tool that was meant would stay as it is."""
        for setting, patterns in ("disabledTools", self.disabled_tools), ("enabledTools", self.enabled_tools):
            require_matches(patterns, names, f" It is in the {setting} of the MCP server {server!r}.")

    def environment(self) -> dict[str, str]:
        """Read the variables of `envFile`, and lay those of `env` over them."""
        stored: Mapping[str, str | None] = {}
        if self.env_file:
            with needs_extra("mcp"):
                from dotenv import dotenv_values

            with Path(self.cwd or "", self.env_file).open(encoding="utf-8-sig") as file:
                stored = dotenv_values(stream=file, interpolate=False)
        return {name: value for name, value in {**stored, **self.env}.items() if value is not None}


def servers_of(source: Source) -> dict[str, ServerConfig]:
    """Read the servers of `source`, by name. A lone server has the empty name."""
    if isinstance(source, Mapping):
        entries = entries_in(source)
        return _switched_on({"": source} if entries is None else entries, Path.cwd())
    if isinstance(source, os.PathLike):
        return _in_file(Path(source))
    if not isinstance(source, str):
        words = [os.fspath(word) for word in source]
    elif source.startswith(_SCHEMES):
        return {"": ServerConfig.model_construct(url=source)}
    else:
        words = shlex.split(source, posix=os.name != "nt")
        if source.endswith((".json", ".jsonc")) and (len(words) == 1 or Path(source).is_file()):
            return _in_file(Path(source))
    if not words:
        raise UsageError("The MCP server's command is empty.")
    return {"": ServerConfig.model_construct(command=words[0], args=words[1:])}


def entries_in(document: Any) -> Any:
    """Find the servers, wherever an editor keeps them. None if `document` names none."""
    if not isinstance(document, Mapping):
        return None
    key = next((key for key in ("mcpServers", "servers", "mcp.servers") if key in document), None)
    return document[key] if key else entries_in(document.get("mcp"))


def _in_file(path: Path) -> dict[str, ServerConfig]:
    entries, folder = entries_in(read_jsonc(path)), path.absolute().parent
    is_in_workspace = folder.name in _EDITORS_FOLDERS and str(folder.parent) != _HOME
    servers = _switched_on(entries, folder.parent if is_in_workspace else Path.cwd())
    for config in servers.values():
        if is_in_workspace:  # As the editor would start them.
            config.cwd = str(folder.parent / (config.cwd or ""))
        if config.openapi and not config.openapi.startswith(_SCHEMES):
            config.openapi = str(folder / config.openapi)
    return servers


def _switched_on(entries: Any, workspace: Path) -> dict[str, ServerConfig]:
    if not isinstance(entries, Mapping):
        raise UsageError('An MCP configuration looks like {"mcpServers": {"NAME": {"command": ...}}}.')
    variables = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": _HOME,
        **dict.fromkeys(["pathSeparator", "/"], os.sep),
    }
    servers = {}
    for name, entry in entries.items():
        subject = f"The MCP server {name!r}" if name else "The MCP server"
        if _validated(_Switch, entry, subject, variables).is_on:
            servers[name] = config = _validated(ServerConfig, entry, subject, variables)
            ignored = sorted((config.model_extra or {}).keys() - {"description"})
            if ignored:
                log.warning("%s has settings that are ignored: %s.", subject, ignored)
    return servers


def _validated(model: type[M], entry: object, subject: str, variables: Mapping[str, str]) -> M:
    if not isinstance(entry, Mapping):
        raise UsageError(f'{subject} is set up wrongly: it must be an object with a "command" or a "url".')
    try:
        return model.model_validate(entry, context=variables)
    except ValidationError as error:
        raise UsageError(f"{subject} is set up wrongly: {first_fault(error, separator=': ')}") from None
