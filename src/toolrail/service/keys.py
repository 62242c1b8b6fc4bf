"""Who may call the service, and what each caller may do."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from hashlib import sha256
from pathlib import Path
from typing import Any

from toolrail.checks import require, require_rate
from toolrail.errors import UsageError

KEY_VARIABLE = "TOOLRAIL_API_KEY"
ADMIN = "admin"

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)[^}]*\}|^\$([A-Z_][A-Z0-9_]*)$")


@dataclass(frozen=True, slots=True)
class ApiKey:
    """A bearer key. Its name is the `caller` of its calls and runs, so keep the name when the secret changes.

    Args:
        tools: The names of the tools that it may see and call. None: all of them.
        rate_limit: How many requests it may make, such as "600/minute".
        approve: Whether it may see and decide every caller's pending calls; or the tools for which it may.
        admin: It may decide every call, and read, cancel and resume every caller's runs.
        deps: Laid over the executor's, for this caller's calls.
    """

    name: str
    secret: str = field(repr=False)
    _: KW_ONLY
    tools: Collection[str] | None = None
    rate_limit: str | None = None
    approve: bool | Collection[str] = False
    admin: bool = False
    deps: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require(_matches(r"[\w.@-]{1,64}", self.name), "A key's name is 1 to 64 letters, digits or marks of ._@-")
        key = f"The key {self.name!r}"
        require(_matches(r"[!-~]+", self.secret), f"{key} needs a secret of printable ASCII, with no spaces")
        require(self.tools is None or _are_names(self.tools), f"{key}: tools takes a list of names")
        is_right = isinstance(self.approve, bool) or _are_names(self.approve)
        require(is_right, f"{key}: approve takes true, false or a list of tools' names")
        require(isinstance(self.admin, bool), f"{key}: admin takes true or false")
        require(self.deps is None or isinstance(self.deps, Mapping), f"{key}: deps takes a table of values")
        if self.rate_limit is not None:
            try:
                require_rate(self.rate_limit)
            except UsageError as error:
                raise UsageError(f"{key}: {error}") from None

    def may_call(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def may_decide(self, tool: str) -> bool:
        return self.admin or (self.approve if isinstance(self.approve, bool) else tool in self.approve)


class Keyring:
    """Secrets are found by their digests, so the time of a look-up says nothing about them."""

    def __init__(self, keys: Iterable[ApiKey]) -> None:
        self.by_name: dict[str, ApiKey] = {}
        self._by_digest: dict[bytes, ApiKey] = {}
        for key in keys:
            require(key.name not in self.by_name, f"Two keys are named {key.name!r}")
            holder = self._by_digest.setdefault(sha256(key.secret.encode()).digest(), key)
            require(holder is key, f"The keys {holder.name!r} and {key.name!r} have the same secret")
            self.by_name[key.name] = key

    def find(self, authorization: bytes) -> ApiKey | None:
        scheme, _, secret = authorization.partition(b" ")
        return self._by_digest.get(sha256(secret.strip()).digest()) if scheme.lower() == b"bearer" else None


def environment_keys() -> list[ApiKey]:
    """The key with full rights, if one is set."""
    secret = os.environ.get(KEY_VARIABLE, "").strip()
    return [ApiKey(ADMIN, secret, admin=True)] if secret else []


def read_keys(path: str | os.PathLike[str]) -> list[ApiKey]:
    """The keys of a TOML file: one table each, under its name, with `secret` or `secret_env` and `ApiKey`'s options."""
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"The keys in {path} cannot be read: {error}") from error
    require(tables, f"There are no keys in {path}")
    return [_read_key(name, table) for name, table in tables.items()]


def _read_key(name: str, table: Any) -> ApiKey:
    require(isinstance(table, dict), f"Each key is a table under its name, as in [shop]; {name!r} is not")
    options = [option.name for option in fields(ApiKey) if option.name != "name"] + ["secret_env"]
    for given in table:
        require(given in options, f"The key {name!r} has no option {given!r}. The options are: {', '.join(options)}")
    require(("secret" in table) != ("secret_env" in table), f"The key {name!r} needs either secret or secret_env")
    if variable := _VARIABLE.search(str(table.get("secret", ""))):  # As a secret, the text itself would open the door.
        raise UsageError(
            f"The secret of the key {name!r} looks like a variable, and none is filled in here. "
            f'Write secret_env = "{variable[1] or variable[2]}" to read it from the environment.'
        )
    if "secret_env" in table:
        source = str(table.pop("secret_env"))
        table["secret"] = os.environ.get(source, "").strip()
        require(table["secret"], f"The key {name!r} takes its secret from {source}, which is not set")
    return ApiKey(name, **table)


def _matches(pattern: str, text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(pattern, text))


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple | set | frozenset) and all(isinstance(name, str) for name in names)
