"""Finding the caller of stored work again, so that it resumes with their tools and dependencies and nobody else's."""

import json
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from toolrail.journal.marks import lasting
from toolrail.journal.store import Journal
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller, Identity
from toolrail.service.auth.keys import Keyring
from toolrail.service.background.tasks import Background
from toolrail.spec import JsonObject

MAX_REMEMBERED = 10_000
REFRESH_SECONDS = 60
"""How often a process stores the rights of a caller who has not changed. Another may have stored others since."""


class _Visit(NamedTuple):
    caller: Caller
    at: float
    stored_at: float


class Directory:
    """A key is always known. Of a caller from `authenticate`, the journal keeps the rights last seen.

    It never keeps their own `deps`, which may be secrets or live objects. Work that needs those resumes in a process
    that has seen the caller: at the latest, the one that answers their next request.
    """

    def __init__(self, keys: Keyring, journal: Journal, background: Background, has_login: bool) -> None:
        self._keys, self._journal, self._background, self._has_login = keys, journal, background, has_login
        self._visits: OrderedDict[Identity, _Visit] = OrderedDict()

    def remember(self, caller: Caller) -> None:
        """Note a caller that `authenticate` has given."""
        now, last = self._journal.now(), self._visits.pop(caller.identity, None)
        if last and now - last.stored_at < REFRESH_SECONDS and _rights(last.caller) == _rights(caller):
            stored_at = last.stored_at
        else:
            stored_at = now
            self._background.start(self._background.persist(partial(in_thread, partial(self._store, caller, now))))
        self._visits[caller.identity] = _Visit(caller, now, stored_at)
        if len(self._visits) > MAX_REMEMBERED:
            self._visits.popitem(last=False)

    async def find(self, name: str | None, tenant: str | None) -> Caller | None:
        """Give a caller as they are now. None if this process cannot act for them."""
        if (key := self._keys.named(name, tenant)) or name is None or not self._has_login:
            return key
        stored = await in_thread(partial(self._journal.marks.get, _mark(name, tenant)))
        visit = self._visits.get((name, tenant))
        if visit and not (stored and stored["at"] > visit.at):
            return visit.caller
        if stored and not stored["deps"]:
            return Caller(name, tenant=tenant, tools=stored["tools"])
        if visit and _rights(visit.caller)["deps"] == stored["deps"]:
            return replace(visit.caller, tools=stored["tools"])
        return None

    def _store(self, caller: Caller, at: float) -> None:
        rights = _rights(caller) | {"at": at}
        self._journal.marks.update(_mark(*caller.identity), lambda old: old if old and old["at"] > at else rights)


def _rights(caller: Caller) -> JsonObject:
    return {"tools": None if caller.tools is None else sorted(caller.tools), "deps": sorted(caller.deps or ())}


def _mark(name: str | None, tenant: str | None) -> str:
    return lasting(f"caller/{json.dumps([tenant, name])}")
