"""Django's database connections, in threads that Django does not know.

Django gives each thread a connection, and closes an old or broken one only when a request starts or ends. In any other
thread it would stay open for ever, and stay dead once the server has dropped it. So work in our threads counts as a
request. Nothing here imports Django for a program that has not.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("toolrail")

_async_calls: set[object] = set()


def is_configured() -> bool:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings is not None and settings.configured and hasattr(sys.modules.get("django.db"), "connections")


def as_request(function: Callable[[], T]) -> T:
    """Call a function in a worker thread, and treat that thread's connections as Django does round a request."""
    _close_old()
    try:
        return function()
    finally:
        _close_old()


@contextmanager
def as_async_request() -> Iterator[None]:
    """Do the same round an async tool. Outside a request, all async queries share one thread and its connection."""
    call = object()
    _close_old_of_async_queries()
    _async_calls.add(call)
    try:
        yield
    finally:
        _async_calls.remove(call)
        _close_old_of_async_queries()


def _close_old_of_async_queries() -> None:
    """That thread takes its work in order, so nobody need wait for this. Another call may have a cursor open."""
    if not _async_calls:
        with suppress(RuntimeError):  # The program is ending.
            sys.modules["asgiref.sync"].SyncToAsync.single_thread_executor.submit(_close_old)


def _close_old() -> None:
    if "django.db" not in sys.modules or not is_configured():
        return
    try:
        for connection in sys.modules["django.db"].connections.all(initialized_only=True):
            if not connection.in_atomic_block:  # One that is in a block belongs to whoever opened that.
                connection.close_if_unusable_or_obsolete()
    except Exception:  # The call's own outcome matters more.
        log.exception("Django could not close a database connection.")
