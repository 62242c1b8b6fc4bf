"""The switches of a journal. All of them are one mark, so that a claim checks them with one read."""

from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from typing import Any

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal import audit, marks
from toolrail.journal.database import Database
from toolrail.journal.keys import CallKey
from toolrail.journal.lifecycle import Disabled, Enabled
from toolrail.journal.records import CallRecord, Switch, flipped
from toolrail.journal.tables import calls, runs

_KEY = marks.lasting("switches")
_FRESH_SECONDS = 0.05
"""A read has no claim. For this long, it goes by a look that found every tool switched on."""
_AWAY_SECONDS = 5
"""While the database is away, reads go on by what was last seen, and only one in this long waits for it."""

_HELD = sa.select(calls.c.run_id).where(calls.c.state.in_(["ready", "failed", "delegated"]))
_WAKE_HELD_RUNS = (
    runs.update()
    .where(runs.c.status.in_(["running", "paused"]), runs.c.id.in_(_HELD))
    .values(answers=runs.c.answers + 1)
)


def read(connection: sa.Connection) -> list[Switch]:
    return [Switch(*stored) for stored in marks.read(connection, _KEY) or ()]


def replace_reasons(connection: sa.Connection, is_chosen: Callable[[Switch], bool], reason: str, now: float) -> None:
    """Give some switches another reason. They stay off."""

    def replaced(stored: list[Any]) -> list[Switch]:
        return [each._replace(reason=reason) if is_chosen(each) else each for each in starmap(Switch, stored)]

    if any(map(is_chosen, read(connection))):
        marks.write(connection, _KEY, replaced, now)


class Switches:
    """The `SwitchStore` of a journal."""

    def __init__(self, database: Database, marks: marks.Marks, clock: Callable[[], float]) -> None:
        self._database, self._marks, self._clock = database, marks, clock
        self._seen: list[Switch] = []
        self._next_look = self._away_until = 0.0

    def may_be_off(self) -> bool:
        return bool(self._seen) or self._clock() >= self._next_look

    def read(self) -> list[Switch]:
        self._seen = self._database.read(read)
        self._next_look = self._clock() + _FRESH_SECONDS
        return self._seen

    def last_known(self) -> list[Switch]:
        if self._clock() >= self._away_until:
            with suppress(JournalError):
                return self.read()
            self._away_until = self._clock() + _AWAY_SECONDS
        return self._seen

    def set(self, switch: Switch, is_off: bool) -> bool:
        event = Disabled(switch.by, switch.reason) if is_off else Enabled(switch.by, switch.reason)
        subject = CallRecord(CallKey(_KEY), switch.tool, tenant=switch.tenant, updated=switch.at)

        def write(connection: sa.Connection) -> bool:
            _, has_changed = marks.write(connection, _KEY, lambda old: flipped(old or [], switch, is_off), switch.at)
            if has_changed:
                audit.INSERT.execute(connection, audit.row_of(event, subject, subject))
            if has_changed and not is_off:
                connection.execute(_WAKE_HELD_RUNS)
            return has_changed

        has_changed = self._marks.retrying(write)
        self._next_look = 0
        return has_changed
