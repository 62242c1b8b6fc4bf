"""Telling `on_pending` of each call that starts to wait: at least once, from the journal, and behind the run's back."""

import atexit
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from toolrail.calls import PendingCall
from toolrail.errors import JournalError
from toolrail.journal.interface import Store
from toolrail.journal.records import Notice
from toolrail.runtime.backends import THREAD, run_sync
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

_couriers: "weakref.WeakSet[_Courier]" = weakref.WeakSet()


class Notifier:
    def __init__(self, on_pending: OnPending, tool_names: Callable[[], Collection[str]]) -> None:
        self.on_pending, self._tool_names = on_pending, tool_names
        self._couriers: weakref.WeakKeyDictionary[Store, _Courier] = weakref.WeakKeyDictionary()

    def wake(self, store: Store) -> None:
        """Have the journal's notices for these tools delivered. It returns at once."""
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
                start_thread(lambda: run_sync(THREAD.hook(self.on_pending, pending))).result(TIMEOUT)
            except (Exception, SystemExit):
                log.exception("on_pending failed for %s, and will be called again.", notice.ticket)
                return
        store.notices.confirm(notice)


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
