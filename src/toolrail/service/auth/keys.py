"""Bearer keys, and the file that lists them and the roles of tokens."""

import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from hashlib import sha256
from pathlib import Path
from typing import Any

from toolrail.errors import UsageError
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.roles import Role
from toolrail.utils.checks import require, require_known_options

KEY_VARIABLE = "TOOLRAIL_API_KEY"
ADMIN = "admin"

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)[^}]*\}|^\$([A-Z_][A-Z0-9_]*)$")
_RIGHTS = [option.name for option in fields(Caller) if option.name != "name"]
_OF_ROLES = ["claims", "name_claim", "tenant_claim"]


@dataclass(frozen=True, slots=True)
class ApiKey(Caller):
    """A caller who is known by a bearer key. Make one with `ApiKey(name, secret, **options)`.

    The options are those of `Caller`. Keep the name when the secret changes.
    """

    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        require(_matches(r"[\w.@-]{1,64}", self.name), "A key's name is 1 to 64 letters, digits or marks of ._@-")
        is_secret = _matches(r"[!-~]+", self.secret)
        require(is_secret, f"The key {self.name!r} needs a secret of printable ASCII, with no spaces")
        Caller.__post_init__(self)


class Keyring:
    """The service's keys. Secrets are found by their digests, so the time of a look-up says nothing about them."""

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

    def named(self, name: str | None, tenant: str | None) -> ApiKey | None:
        key = self.by_name.get(name or "")
        return key if key and key.tenant == tenant else None


def environment_keys() -> list[ApiKey]:
    """Give the key with full rights, if one is set."""
    secret = os.environ.get(KEY_VARIABLE, "").strip()
    return [ApiKey(ADMIN, secret, admin=True)] if secret else []


def read_keys(path: str | os.PathLike[str]) -> list[ApiKey]:
    """Read the keys of a TOML file: each a table under its name, with `secret` or `secret_env` and its rights."""
    return [_read_key(name, table) for name, table in _read_tables(path).items() if not _is_role(table)]


def read_roles(path: str | os.PathLike[str]) -> list[Role]:
    """Read the roles of a keys file, in order: the tables that have `claims` in place of a secret."""
    return [_read_role(name, table) for name, table in _read_tables(path).items() if _is_role(table)]


def _read_tables(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"The keys in {path} cannot be read: {error}") from error
    require(tables, f"There are no keys in {path}")
    for name, table in tables.items():
        require(isinstance(table, dict), f"Each key is a table under its name, as in [shop]; {name!r} is not")
    return tables


def _is_role(table: dict[str, Any]) -> bool:
    return any(option in table for option in _OF_ROLES)


def _read_role(name: str, table: dict[str, Any]) -> Role:
    require_known_options(f"The role {name!r}", table, [*_OF_ROLES, *_RIGHTS])
    require("claims" in table, f"The role {name!r} needs claims. To match every token, write claims = {{}}")
    options = {option: table.pop(option) for option in _OF_ROLES if option in table}
    return Role(Caller(name, **table), **options)


def _read_key(name: str, table: dict[str, Any]) -> ApiKey:
    require_known_options(f"The key {name!r}", table, ["secret", "secret_env", *_RIGHTS])
    require(("secret" in table) != ("secret_env" in table), f"The key {name!r} needs either secret or secret_env")
    variable = _VARIABLE.search(str(table.get("secret", "")))
    if variable:  # As a secret, the text itself would open the door.
        raise UsageError(
            f"The secret of the key {name!r} looks like a variable, and none is filled in here. "
            f'Write secret_env = "{variable[1] or variable[2]}" to read it from the environment.'
        )
    if "secret_env" in table:
        source = str(table.pop("secret_env"))
        table["secret"] = os.environ.get(source, "").strip()
        shown = source if _matches(r"[A-Z]+(_[A-Z0-9]+)*", source) else "secret_env's variable"  # It may be the secret.
        require(table["secret"], f"The key {name!r} takes its secret from {shown}, which is not set")
    return ApiKey(name, **table)


def _matches(pattern: str, text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(pattern, text))
