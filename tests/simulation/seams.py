"""All that a simulation replaces: the two backends, the way to the database, who owns a claim, and chance."""

import asyncio
import random
import secrets
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from tests.simulation.scheduler import CURRENT
from toolrail import JournalError
from toolrail.agent.background import attendance
from toolrail.journal import owner, store, tables
from toolrail.journal.database import Database
from toolrail.runtime.backends import LOOP, THREAD, Backend, LoopBackend, ThreadBackend, run_sync
from toolrail.scripts.replay import position

_scheduler = asyncio.get_running_loop


class _Simulated(Backend):
    def monotonic(self):
        return _scheduler().time()

    def start(self, function, lane=None):
        return _scheduler().start_thread(function)

    def spawn(self, coroutine):
        return _scheduler().create_task(coroutine)

    def abandon(self, job, **_):
        """Threads are not bounded here, and no process exits."""

    def detach(self, work):
        _scheduler().create_task(work(LOOP))


class _Loop(_Simulated, LoopBackend):
    _start_blocking = _Simulated.start

    async def bridge(self, function, lane=None):
        tasks, cancelled = [], []

        def run(coroutine):
            if cancelled:
                coroutine.close()
                raise asyncio.CancelledError
            tasks.append(task := self.spawn(coroutine))
            _scheduler().block(None, task)
            return task.result()

        try:
            return await asyncio.wrap_future(self.start(lambda: function(run)))
        except asyncio.CancelledError:
            cancelled.append(True)
            for task in tasks:
                task.cancel()
                await self.wait(task, None)
            raise


class _Thread(_Simulated, ThreadBackend):
    async def sleep(self, seconds):
        _scheduler().block(seconds, interruptible=True)

    async def wait(self, job, timeout):
        _scheduler().block(timeout, job, interruptible=True)
        return job.done()

    async def on_loop(self, work):
        async def run():
            return await work(LOOP)

        task = self.spawn(run())
        try:
            run_sync(self.wait(task, None))
        except KeyboardInterrupt:
            task.cancel()
            _scheduler().block(None, task)
            raise
        return task.result()


class _Connection:
    """A process's way to the database. An operation is atomic, but faults can come before it and after it."""

    dialect = "sqlite"

    def __init__(self, faults):
        self._faults = faults

    def transact(self, work, may_lag=False):
        return self._operate(database().transact, work)

    def read(self, work):
        return self._operate(database().read, work)

    def _operate(self, operation, work):
        self._travel()
        try:
            return operation(work)
        finally:
            self._travel()

    def _travel(self):
        is_lost = self._faults.strike(at_journal=True)
        _scheduler().check_interrupt()
        if is_lost:
            raise JournalError("The journal is unavailable: a simulated outage.")


@cache
def database():
    """Give the real database, in memory. Simulations share it, since its first statements are slow to compile."""
    return Database(None)


def stored_text():
    """Give every row of the journal as text."""
    return database().read(
        lambda db: str([db.execute(table.select()).all() for table in tables.metadata.sorted_tables])
    )


def is_known_dead(process):
    return process.is_dead and process.machine == CURRENT.get().machine


@contextmanager
def simulated(faults, processes):
    """Put toolrail under the running scheduler, with an empty journal. `processes` has every process by name."""

    def empty(connection):
        for table in reversed(tables.metadata.sorted_tables):
            if table is not tables.meta:
                connection.execute(table.delete())

    database().transact(empty)
    with ExitStack() as stack:
        stack.enter_context(patch.object(store, "Database", lambda _: _Connection(faults)))
        stack.enter_context(
            patch.multiple(
                owner, this_process=lambda: CURRENT.get().name, is_dead=lambda name: is_known_dead(processes[name])
            )
        )
        stack.enter_context(patch.object(secrets, "token_bytes", random.randbytes))
        # A schedule that is played again gives its scripts the same seeds, by which they would find old checkpoints.
        stack.enter_context(patch.dict(position._checkpoints, clear=True))
        # Leases are kept by a real thread. They only save work, so the promises must hold without them.
        stack.enter_context(patch.object(attendance._keeper, "add", lambda run: None))
        for backend, kind in (LOOP, _Loop), (THREAD, _Thread):  # Every module has imported these two objects.
            stack.callback(setattr, backend, "__class__", type(backend))
            backend.__class__ = kind
        yield
