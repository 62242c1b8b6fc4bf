"""What each of a service's callers may do now, for the other processes that resume their work.

A run stores the tools that it began with, but a tool that is taken off a caller must be taken off their unfinished work
too. So the service keeps each caller's latest rights here. Dependencies may be secrets or live objects: only their
names are stored, and the value of `tenant`.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from toolrail.errors import UsageError
from toolrail.journal.marks import Marks, lasting


class Holder(Protocol):
    """What is read of a `toolrail.service.Caller`."""

    @property
    def name(self) -> str: ...

    @property
    def tenant(self) -> str | None: ...

    @property
    def tools(self) -> Collection[str] | None: ...

    @property
    def dependencies(self) -> Mapping[str, Any] | None: ...


class KeyRemovedError(UsageError):
    """The key that started a run is no longer one of the service's."""


class LoginRights(NamedTuple):
    """The rights that a caller from a login had in a request at the time `at`."""

    tools: list[str] | None
    deps: list[str]
    at: float


def note_login(marks: Marks, name: str | None, tenant: str | None, rights: LoginRights) -> None:
    """Store a caller's rights, unless later ones are stored."""
    marks.update(_login_mark(name, tenant), lambda old: old if old and old["at"] > rights.at else rights._asdict())


def of_login(marks: Marks, name: str | None, tenant: str | None) -> LoginRights | None:
    stored = marks.get(_login_mark(name, tenant))
    return LoginRights(**stored) if stored else None


def publish_keys(marks: Marks, task_queue: str, keys: Iterable[Holder]) -> None:
    """Store the rights of these keys. Any key that was published before, and is not among them, has been removed."""
    current = {}
    for key in keys:
        tenant = (key.dependencies or {}).get("tenant")
        current[json.dumps([key.name, key.tenant])] = {
            "tools": None if key.tools is None else sorted(key.tools),
            "deps": {"tenant": tenant} if type(tenant) in (str, int) else {},
        }
    marks.update(lasting(f"keys/{task_queue}"), lambda before: dict.fromkeys(before or ()) | current)


def for_worker(
    marks: Marks, task_queue: str, name: str | None, tenant: str | None
) -> tuple[list[str] | None, dict[str, Any]]:
    """Give the tools that a caller may use now, and the dependencies that may travel. None stands for every tool."""
    published, identity = marks.get(lasting(f"keys/{task_queue}")) or {}, json.dumps([name, tenant])
    if identity not in published:
        login = of_login(marks, name, tenant)
        return login.tools if login else None, {} if tenant is None else {"tenant": tenant}
    if published[identity] is None:
        raise KeyRemovedError(f"The key {name!r}, which started this run, has been removed.")
    return published[identity]["tools"], published[identity]["deps"]


def _login_mark(name: str | None, tenant: str | None) -> str:
    return lasting(f"caller/{json.dumps([tenant, name])}")
