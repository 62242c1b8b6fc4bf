"""Telling `on_pending` of each call that starts to wait: at least once, from the journal, and behind the run's back.

A thread delivers the notices. But an async hook may use objects that belong to the application's event loop, such as a
pool of connections, so it is awaited on the loop from which the notifier was woken, for as long as that loop runs.
"""

import asyncio
import atexit
import inspect
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection
from concurrent import futures
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from toolrail.calls import PendingCall
from toolrail.errors import JournalError
from toolrail.journal.interface import Store
from toolrail.journal.records import Notice
from toolrail.runtime.backends import THREAD, call_on, run_sync
from toolrail.runtime.background import is_alive
from toolrail.runtime.workers import start_thread
from toolrail.utils.backoff import backoff

log = logging.getLogger("toolrail")

OnPending = Callable[[PendingCall], object | Awaitable[object]]

store_of_notice: ContextVar[Store] = ContextVar("toolrail_store_of_notice")
"""While `on_pending` is called, this has the store in which the call waits, for a hook of ours that keeps state."""

FIRST_DELAY = 2.0
MAX_DELAY = 3600.0
"""Also how long a notice is still worth sending once its call waits no more."""
TIMEOUT = 30.0
EXIT_SECONDS = 5.0
"""How long a program's exit waits for the notices that are due."""
_PAGE = 50
_LOOK_SECONDS = 0.05

_couriers: "weakref.WeakSet[_Courier]" = weakref.WeakSet()


class Notifier:
    def __init__(self, on_pending: OnPending, tool_names: Callable[[], Collection[str]]) -> None:
        self.on_pending, self._tool_names = on_pending, tool_names
        self._couriers: weakref.WeakKeyDictionary[Store, _Courier] = weakref.WeakKeyDictionary()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.is_overdue = False
        """Whether `start` has left the notices of earlier processes for the first call to send."""

    def start(self, store: Store) -> None:
        """Send what earlier processes have left. An async hook waits, since the application has no loop yet."""
        hook = self.on_pending
        is_async = inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)
        if is_async and _application_loop() is None:
            self.is_overdue = True
        else:
            self.wake(store)

    def wake(self, store: Store) -> None:
        """Have the journal's notices for these tools delivered. It returns at once."""
        if not (self._loop and self._loop.is_running()):
            self._loop = _application_loop()
        self.is_overdue = False
        courier = self._couriers.get(store) or self._couriers.setdefault(store, _Courier())
        courier.wake(partial(self._deliver_due, store))

    def _deliver_due(self, store: Store) -> float | None:
        """Give the seconds until the next notice is due, or None if there is none."""
        store_of_notice.set(store)  # The thread is this store's own.
        names = self._tool_names()
        store.list_lost_claims()
        while True:
            upcoming = store.notices.upcoming(names, _PAGE)
            if not upcoming:
                return None
            wait = upcoming[0].due - store.now()
            if wait > 0:
                return wait
            for notice in upcoming:
                if notice.due <= store.now():
                    self._deliver(store, notice)

    def _deliver(self, store: Store, notice: Notice) -> None:
        if not store.notices.take(notice, backoff(notice.tries, first=FIRST_DELAY, longest=MAX_DELAY)):
            return
        record = store.call(notice.key)
        if record and (record.waits_until or record.is_unsettled or store.now() - record.updated < MAX_DELAY):
            pending = replace(record.pending, key=notice.ticket, waits_for=notice.waits_for)
            try:
                start_thread(partial(self._tell, pending)).result(TIMEOUT)
            except (Exception, SystemExit):
                log.exception("on_pending failed for %s, and will be called again.", notice.ticket)
                return
        store.notices.confirm(notice)

    def _tell(self, pending: PendingCall) -> None:
        told, loop = self.on_pending(pending), self._loop
        if not (inspect.isawaitable(told) and loop):
            run_sync(THREAD.resolve(told))
        elif not _await_on(loop, told):  # A script's `asyncio.run` has ended, say.
            run_sync(THREAD.hook(self.on_pending, pending))


def _application_loop() -> asyncio.AbstractEventLoop | None:
    """Give the running loop, unless it is one that toolrail keeps for sync callers."""
    with suppress(RuntimeError):
        loop = asyncio.get_running_loop()
        return None if is_alive(loop) else loop
    return None


def _await_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[object]) -> bool:
    """Await something on another thread's loop. False if that loop stops first."""
    done = futures.Future[asyncio.Future[object]]()

    def start() -> None:
        if done.set_running_or_notify_cancel():
            asyncio.ensure_future(asyncio.wait_for(awaitable, TIMEOUT)).add_done_callback(done.set_result)

    call_on(loop, start)
    while loop.is_running() and not done.done():
        futures.wait([done], _LOOK_SECONDS)
    if done.cancel() and inspect.iscoroutine(awaitable):
        awaitable.close()
    if done.cancelled() or not done.done() or done.result().cancelled():
        return False
    done.result().result()
    return True


class _Courier:
    """A thread that lives for as long as there are notices to deliver."""

    def __init__(self) -> None:
        self.is_idle = threading.Event()
        self._woken = threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        _couriers.add(self)

    def wake(self, deliver: Callable[[], float | None]) -> None:
        with self._lock:
            self._woken.set()
            self.is_idle.clear()
            if not (self._thread and self._thread.is_alive()):  # After a fork it is not.
                self._thread = threading.Thread(target=self._run, args=[deliver], name="toolrail-notices", daemon=True)
                self._thread.start()

    def _run(self, deliver: Callable[[], float | None]) -> None:
        while True:
            self._woken.clear()
            try:
                wait = deliver()
            except JournalError as error:
                log.warning("Notices wait for the journal. %s", error)
                wait = FIRST_DELAY
            with self._lock:
                if not self._woken.is_set():
                    self.is_idle.set()
                    if wait is None:
                        self._thread = None
                        return
            self._woken.wait(wait)


@atexit.register
def _finish_deliveries() -> None:
    for courier in list(_couriers):
        courier.is_idle.wait(EXIT_SECONDS)
