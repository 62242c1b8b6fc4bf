"""What the service's keys may do now, passed on to workers through the journal. Nothing secret goes this way."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from toolrail.errors import UsageError
from toolrail.journal.marks import lasting
from toolrail.journal.records import RunRecord
from toolrail.journal.store import Journal


class KeyHolder(Protocol):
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


@dataclass(frozen=True, slots=True)
class Rights:
    tools: Collection[str] | None
    deps: Mapping[str, Any]
    """At most `tenant`. Any other dependency may be a secret, so a worker makes it itself."""


def publish(journal: Journal, task_queue: str, holders: Iterable[KeyHolder]) -> None:
    """Store the rights of these keys. Any key that was published before, and is not among them, has been removed."""
    current = {
        _name(holder.name, holder.tenant): {
            "tools": None if holder.tools is None else sorted(holder.tools),
            "deps": {"tenant": tenant}
            if type(tenant := (holder.dependencies or {}).get("tenant")) in (str, int)
            else {},
        }
        for holder in holders
    }
    journal.marks.update(_mark(task_queue), lambda before: dict.fromkeys(before or ()) | current)


def rights_of(journal: Journal, task_queue: str, run: RunRecord) -> Rights:
    """Read what a run's caller may do now. One who never had a key keeps what the run began with."""
    published, name = journal.marks.get(_mark(task_queue)) or {}, _name(run.caller, run.tenant)
    if name not in published:
        return Rights(None, {} if run.tenant is None else {"tenant": run.tenant})
    if published[name] is None:
        raise KeyRemovedError(f"The key {run.caller!r}, which started this run, has been removed.")
    return Rights(published[name]["tools"], published[name]["deps"])


def _mark(task_queue: str) -> str:
    return lasting(f"keys/{task_queue}")


def _name(caller: str | None, tenant: str | None) -> str:
    return json.dumps([caller, tenant])
