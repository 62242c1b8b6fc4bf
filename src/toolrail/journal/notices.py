"""The outbox of calls that have started to wait. A notice is stored with the wait, and deleted once it is delivered."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.calls import WaitsFor
from toolrail.journal.database import Database
from toolrail.journal.records import CallRecord
from toolrail.journal.sql import insert_if_absent
from toolrail.journal.tables import notices


class Notice(NamedTuple):
    key: str
    ticket: str
    waits_for: WaitsFor
    name: str
    due: float
    tries: int


class Notices:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def upcoming(self, tools: Collection[str], limit: int) -> list[Notice]:
        """List the undelivered notices of these tools, the earliest due first."""
        query = notices.select().where(notices.c.name.in_(tools)).order_by(notices.c.due).limit(limit)
        return self._database.read(lambda connection: [Notice(*row) for row in connection.execute(query)])

    def take(self, notice: Notice, retry_in: float) -> bool:
        """Take on a delivery, which is due again unless it is confirmed in time. False if another process has it."""
        taken = notices.update().where(*_is(notice), notices.c.tries == notice.tries)
        taken = taken.values(due=self._clock() + retry_in, tries=notice.tries + 1)
        return self._database.transact(lambda connection: bool(connection.execute(taken).rowcount))

    def confirm(self, notice: Notice) -> None:
        self._database.transact(lambda connection: connection.execute(notices.delete().where(*_is(notice))))


def post(connection: sa.Connection, record: CallRecord, now: float) -> None:
    notice = Notice(record.key, record.ticket, record.waits_for, record.name, now, 0)
    connection.execute(insert_if_absent(notices, connection.dialect.name), notice._asdict())


def _is(notice: Notice) -> tuple[sa.ColumnElement[bool], ...]:
    return notices.c.key == notice.key, notices.c.ticket == notice.ticket, notices.c.waits_for == notice.waits_for
