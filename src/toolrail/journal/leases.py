"""Which process works on a run. A lease only saves work: without one, the journal still lets one process advance it."""

from collections.abc import Callable, Collection

import sqlalchemy as sa

from toolrail.journal.database import Conflict, Database
from toolrail.journal.owner import is_dead, this_process
from toolrail.journal.sql import chunks, insert_if_absent
from toolrail.journal.tables import leases


class Leases:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    def take(self, run_id: str, holder: str, seconds: float) -> bool:
        """Take a run's lease. False while another holds it, or if there is no such run."""

        def write(connection: sa.Connection) -> bool:
            terms = {"holder": holder, "process": this_process(), "until": self._clock() + seconds}
            insert_if_absent(connection, leases, terms | {"run_id": run_id})
            old = connection.execute(leases.select().where(leases.c.run_id == run_id)).first()
            if old is None or old.holder == holder or self._is_live(old):
                return old is not None and old.holder == holder
            unchanged = leases.c.run_id == run_id, leases.c.until == old.until
            return bool(connection.execute(leases.update().where(*unchanged).values(terms)).rowcount)

        try:
            return self._database.transact(write)
        except Conflict:
            return False

    def extend(self, run_ids: Collection[str], holder: str, seconds: float) -> None:
        """Make these leases end in `seconds`. With 0, that leaves their runs to whoever comes next."""

        def write(connection: sa.Connection) -> None:
            for chunk in chunks(run_ids):
                held = leases.update().where(leases.c.holder == holder, leases.c.run_id.in_(chunk))
                connection.execute(held.values(until=self._clock() + seconds))

        self._database.transact(write)

    def release(self, run_id: str, holder: str) -> None:
        held = leases.delete().where(leases.c.run_id == run_id, leases.c.holder == holder)
        self._database.transact(lambda connection: connection.execute(held))

    def by_run(self) -> dict[str, bool]:
        """Tell of each run that has a lease whether its holder still works on it."""
        rows = self._database.read(lambda connection: connection.execute(leases.select()).all())
        return {row.run_id: self._is_live(row) for row in rows}

    def _is_live(self, lease: sa.Row[str, str, str, float]) -> bool:
        return lease.until > self._clock() and not is_dead(lease.process)
