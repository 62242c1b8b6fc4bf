import signal
import sys
import threading
from functools import partial

import pytest

from toolrail.runtime.signals import raised_by_handler, uninterrupted


@pytest.fixture
def handle():
    """Sets the handler of SIGTERM for this test."""
    before = signal.getsignal(signal.SIGTERM)
    yield partial(signal.signal, signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)


def test_an_interruption_is_raised_once_the_function_has_ended(handle):
    handled, steps = threading.Event(), []

    def stop(*_):
        if not handled.is_set():
            handled.set()
            raise KeyboardInterrupt

    def work():
        while not handled.wait(0.01):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        threading.Event().wait(0.05)  # Time for a caller that does not wait to be found out.
        steps.append("ended")

    handle(stop)
    with pytest.raises(KeyboardInterrupt):
        uninterrupted(work)
    assert steps == ["ended"]


def forgetful(number, frame):
    del number, frame
    sys.exit(143)


def removes_itself(number, frame):
    signal.signal(number, signal.SIG_DFL)
    sys.exit(143)


@pytest.mark.parametrize(
    "handler", [lambda *_: sys.exit(143), forgetful, removes_itself, partial(lambda code, *_: sys.exit(code), 143)]
)
def test_a_handlers_exit_is_told_from_a_tools(handle, handler):
    handle(handler)
    with pytest.raises(SystemExit) as by_tool:
        (lambda: sys.exit(2))()
    with pytest.raises(SystemExit) as by_handler:
        (lambda: signal.raise_signal(signal.SIGTERM))()
    assert (raised_by_handler(by_tool.value), raised_by_handler(by_handler.value)) == (False, True)
