"""The outbox of calls that have started to wait. A notice is stored with the wait, and deleted once it is delivered."""

from collections.abc import Callable, Collection

import sqlalchemy as sa

from toolrail.journal.database import Database
from toolrail.journal.records import CallRecord, Notice
from toolrail.journal.sql import insert_if_absent
from toolrail.journal.tables import notices


class Notices:
    """The `NoticeStore` of a journal."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def upcoming(self, tools: Collection[str], limit: int) -> list[Notice]:
        query = notices.select().where(notices.c.name.in_(tools)).order_by(notices.c.due).limit(limit)
        return self._database.read(lambda connection: [Notice(*row) for row in connection.execute(query)])

    def take(self, notice: Notice, retry_in: float) -> bool:
        taken = notices.update().where(*_is(notice), notices.c.tries == notice.tries)
        taken = taken.values(due=self._clock() + retry_in, tries=notice.tries + 1)
        return self._database.transact(lambda connection: bool(connection.execute(taken).rowcount))

    def confirm(self, notice: Notice) -> None:
        self._database.transact(lambda connection: connection.execute(notices.delete().where(*_is(notice))))


def post(connection: sa.Connection, record: CallRecord, now: float) -> None:
    notice = Notice.of(record, now)
    insert_if_absent(connection, notices, notice._asdict())


def _is(notice: Notice) -> tuple[sa.ColumnElement[bool], ...]:
    return notices.c.key == notice.key, notices.c.ticket == notice.ticket, notices.c.waits_for == notice.waits_for
