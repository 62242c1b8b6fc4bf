"""Sums over many calls, as one person may see them: what waits, how calls have ended, and what budgets have spent."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import Literal, NamedTuple

import sqlalchemy as sa

from toolrail.calls import WaitsFor
from toolrail.journal.budgets import Spent
from toolrail.journal.database import Database
from toolrail.journal.lifecycle import Disabled, Enabled
from toolrail.journal.search import View, seen_calls, seen_events
from toolrail.journal.tables import IS_DECISION, IS_PENDING, calls, events, runs, spending

Ending = Literal["succeeded", "failed", "refused", "denied", "expired", "unknown"]

DAY = 86_400

_ENDINGS: dict[str, Ending] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "refused": "refused",
    "denied": "denied",
    "expired": "expired",
    "unknown": "unknown",
}
_TOLD_BY_PEOPLE = ("settled", "answered")
"""Only the details of these events say how the call ended."""


class Backlog(NamedTuple):
    """The calls of one tool that wait for the same kind of answer."""

    name: str
    waits_for: WaitsFor
    size: int
    oldest: float
    """When the first of them was made."""


class Tallies:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def backlog(self, view: View) -> list[Backlog]:
        """Count the calls that wait. The group with the oldest call comes first."""
        waits_for = sa.case({"waiting": "approval", "deferred": "result"}, value=calls.c.state, else_="outcome")
        is_waiting = sa.and_(calls.c.pending > self._clock(), sa.text(IS_PENDING), *seen_calls(view))
        rows = sa.select(calls.c.name, waits_for.label("waits_for"), calls.c.created).where(is_waiting).subquery()
        oldest = sa.func.min(rows.c.created)
        groups = rows.c.name, rows.c.waits_for
        query = sa.select(*groups, sa.func.count(), oldest).group_by(*groups).order_by(oldest)
        return self._database.read(lambda connection: [Backlog(*row) for row in connection.execute(query)])

    def endings_by_day(self, view: View, start: float, days: int) -> list[Counter[Ending]]:
        """Count the calls that ended on each day from `start`. A call counts once, by the last thing known of it.

        It reads the audit, which outlasts pruning.
        """
        types = [*_ENDINGS, *_TOLD_BY_PEOPLE]
        later = events.alias()
        is_last = ~sa.exists().where(later.c.key == events.c.key, later.c.id > events.c.id, later.c.type.in_(types))
        day = sa.case(*((events.c.at < start + (number + 1) * DAY, number) for number in range(days)), else_=days - 1)
        body = sa.case((events.c.type.in_(_TOLD_BY_PEOPLE), events.c.body))
        ended = sa.select(day.label("day"), events.c.type, body.label("body"))
        rows = ended.where(events.c.at >= start, events.c.type.in_(types), is_last, *seen_events(view)).subquery()
        query = sa.select(rows.c.day, rows.c.type, rows.c.body, sa.func.count()).group_by(*rows.c)
        counts = [Counter[Ending]() for _ in range(days)]
        for number, type, text, count in self._database.read(lambda connection: connection.execute(query).all()):
            counts[number][_ENDINGS.get(type) or _as_told(text)] += count
        return counts

    def decisions(self, view: View) -> list[tuple[str, str, int]]:
        """Count people's answers in the audit, by tool and by type."""
        query = sa.select(events.c.name, events.c.type, sa.func.count()).where(sa.text(IS_DECISION), *seen_events(view))
        query = query.group_by(events.c.name, events.c.type)
        return self._database.read(
            lambda connection: [(name, type, count) for name, type, count in connection.execute(query)]
        )

    def tenants(self) -> list[str]:
        """List the tenants that have a run, or a call in the audit. A switch does not make one known."""
        of_calls = sa.select(events.c.tenant).where(events.c.type.not_in([Disabled.type, Enabled.type]))
        query = sa.union(of_calls, sa.select(runs.c.tenant))
        return self._database.read(lambda connection: sorted(filter(None, connection.scalars(query))))

    def accounts(self) -> dict[str, dict[str, Spent]]:
        """Give what each tool has spent, on every account whose period has not ended."""
        columns = spending.c.account, spending.c.tool, spending.c.spent, spending.c.budgets
        query = sa.select(*columns).where(spending.c.ends > self._clock())
        accounts: dict[str, dict[str, Spent]] = defaultdict(dict)
        for account, tool, spent, budgets in self._database.read(lambda connection: connection.execute(query).all()):
            accounts[account][tool] = Spent(Decimal(spent), json.loads(budgets))
        return accounts


def _as_told(body: str) -> Ending:
    details = json.loads(body)["details"]
    return "failed" if details.get("error") or details.get("happened") is False else "succeeded"
