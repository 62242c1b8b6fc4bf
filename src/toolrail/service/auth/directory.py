"""Finding the caller of stored work again, so that it resumes with their tools and dependencies and nobody else's."""

from collections import OrderedDict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from toolrail.agent import Background
from toolrail.journal.rights import LoginRights, note_login, of_login
from toolrail.journal.store import Journal
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller, Identity
from toolrail.service.auth.keys import Keyring

MAX_REMEMBERED = 10_000
REFRESH_SECONDS = 60
"""How often a process stores the rights of a caller who has not changed. Another may have stored others since."""


class _Visit(NamedTuple):
    caller: Caller
    seen: LoginRights
    stored_at: float


class Directory:
    """Finds callers by name. A key is always known, and of a caller from a login the journal keeps the latest rights.

    It never keeps their own `deps`, which may be secrets or live objects. Work that needs those resumes in a process
    that has seen the caller: at the latest, the one that answers their next request.
    """

    def __init__(self, keys: Keyring, journal: Journal, background: Background, has_login: bool) -> None:
        self._keys, self._journal, self._background, self._has_login = keys, journal, background, has_login
        self._visits: OrderedDict[Identity, _Visit] = OrderedDict()

    def remember(self, caller: Caller) -> None:
        """Note a caller that `authenticate` has given."""
        now, last = self._journal.now(), self._visits.pop(caller.identity, None)
        seen = LoginRights(None if caller.tools is None else sorted(caller.tools), sorted(caller.deps or ()), now)
        if last and now - last.stored_at < REFRESH_SECONDS and last.seen._replace(at=now) == seen:
            stored_at = last.stored_at
        else:
            stored_at = now
            self._background.persist(partial(in_thread, note_login, self._journal.marks, *caller.identity, seen))
        self._visits[caller.identity] = _Visit(caller, seen, stored_at)
        if len(self._visits) > MAX_REMEMBERED:
            self._visits.popitem(last=False)

    async def find(self, name: str | None, tenant: str | None) -> Caller | None:
        """Give a caller as they are now. None if this process cannot act for them."""
        key = self._keys.named(name, tenant)
        if key or name is None or not self._has_login:
            return key
        stored = await in_thread(of_login, self._journal.marks, name, tenant)
        visit = self._visits.get((name, tenant))
        if visit and (stored is None or visit.seen.at >= stored.at):
            return visit.caller
        if stored is None:
            return None
        # Another process has seen them since, so its list of tools holds.
        if not stored.deps:
            return Caller(name, tenant=tenant, tools=stored.tools)
        if visit and visit.seen.deps == stored.deps:
            return replace(visit.caller, tools=stored.tools)
        return None
