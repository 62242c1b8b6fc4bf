"""One script in a process of its own, which has no files, network or environment. Every method blocks."""

import atexit
import json
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import pydantic_monty as monty

from toolrail.errors import ForeignRunError
from toolrail.scripts.limits import MAX_CALLS, MAX_MEGABYTES, MAX_OUTPUT, MAX_SANDBOXES, MAX_SECONDS
from toolrail.scripts.sandbox import prelude

_WAIT_SECONDS = 30
_SCRIPT = "<python-input-1>"
"""The sandbox's name for the code that it is given after the prelude."""
_LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": MAX_SECONDS,
    "max_memory": MAX_MEGABYTES * 2**20,
    "max_suspensions": 3 * MAX_CALLS,  # Looking a name up is one too.
}
_HINTS = {
    "time limit exceeded": f"A script may compute for {MAX_SECONDS} seconds.",
    "memory limit exceeded": f"A script may use {MAX_MEGABYTES} MB.",
    "cannot suspend": "Call tools from a loop or a comprehension, and not from inside a builtin.",
}


@dataclass(slots=True)
class Request:
    """The script has called a function that it does not define."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(slots=True)
class Returned:
    value: Any


@dataclass(slots=True)
class Raised:
    message: str


Step = Request | Returned | Raised


class Sandbox:
    """Runs a script from one call to the next. The same seed, time and answers always give the same steps."""

    def __init__(self, functions: Collection[str], seed: str, now: float) -> None:
        self._functions = functions
        self._policy: monty.OSPolicy = {
            "datetime": datetime.fromtimestamp(now).astimezone(),
            "random_start": {"seed": seed},
            "sleep": "call_host",  # Which refuses it.
        }
        self._session, self._lock = ExitStack(), threading.Lock()
        self._is_closed = False
        self._printed: list[str] = []
        self._room = MAX_OUTPUT
        self._snapshot: Any = None
        self._lines: Mapping[int, int] = {}
        self.placeholder: object = None
        self.secret: object = None
        self.needs_result = False
        """Set once the script has tried to decide something by the placeholder."""

    @property
    def printed(self) -> str:
        return "".join(self._printed)

    def start(self, code: str, lines: Mapping[int, int]) -> Step | None:
        """Run up to the first request. `lines` renumbers errors. None if no process became free in time."""
        self._lines = lines
        with suppress(TimeoutError):
            return self._advance(partial(self._start, code))
        return None

    def resume(self, answer: object) -> Step:
        """Answer the latest request with a value, or with an exception to raise."""
        result = {"exception": answer} if isinstance(answer, Exception) else {"return_value": answer}
        return self._advance(partial(self._snapshot.resume, result))

    def close(self) -> None:
        with self._lock:  # A step whose caller was cancelled may still run.
            self._is_closed = True
            self._session.close()

    def _start(self, code: str) -> object:
        session = _pool().checkout(limits=_LIMITS, os_policy=self._policy)
        self._session.enter_context(session)
        self.placeholder, self.secret = session.feed_run(prelude.PRELUDE)
        return session.feed_start(code, print_callback=self._print)

    def _advance(self, proceed: Callable[[], object]) -> Step:
        with self._lock:
            if self._is_closed:
                return Raised("The script was cancelled.")
            try:
                step = self._until_request(proceed())
            except monty.MontyError as error:
                step = Raised(_explain(error, self._lines))
        return step if self._room >= 0 else Raised(f"The script printed more than {MAX_OUTPUT:,} characters.")

    def _until_request(self, snapshot: object) -> Step:
        while True:
            match snapshot:
                case monty.FunctionSnapshot(is_os_function=False):
                    self._snapshot = snapshot
                    return Request(snapshot.function_name, snapshot.args, snapshot.kwargs)
                case monty.FunctionSnapshot():
                    snapshot = snapshot.resume_not_handled()
                case monty.NameLookupSnapshot(variable_name=name):
                    snapshot = snapshot.resume(value=_function(name)) if name in self._functions else snapshot.resume()
                case monty.MontyComplete():
                    return Returned(snapshot.output)
                case _:
                    return Raised("The script awaits something that never ends.")

    def _print(self, _stream: str, text: str) -> None:
        self.needs_result |= prelude.NEEDED in text
        self._room -= len(text)
        if self._room < 0:
            raise MemoryError
        self._printed.append(text)


class Finding(NamedTuple):
    """Something that the type checker objects to."""

    rule: str
    line: int
    message: str


class Checker:
    """A sandbox in which no tool can be called, for questions about a script before it starts."""

    def __init__(self, session: monty.MontySession) -> None:
        self._session = session

    @classmethod
    @contextmanager
    def open(cls, stubs: str) -> Iterator["Checker"]:
        """Raises `TimeoutError` if no process becomes free in time."""
        options: Any = {"type_check": True, "type_check_stubs": stubs, "type_check_format": "json"}
        with _pool().checkout(limits=_LIMITS, **options) as session:
            yield cls(session)

    def try_out(self, code: str) -> BaseException | None:
        """Run a line, and give what it raises."""
        try:
            self._session.feed_run(f"{code}\nNone", skip_type_check=True)
        except monty.MontyError as error:
            return error.exception()
        return None

    def check_types(self, code: str) -> list[Finding]:
        """Give the type checker's findings. There are none if it takes longer than a script may."""
        with suppress(monty.MontyError):
            try:
                self._session.feed_run(f"1 / 0\n{code}")  # Monty would run whatever passes.
            except monty.MontyTypingError as error:
                found = json.loads(error.display())
                return [Finding(each["code"], each["location"]["row"] - 1, each["message"]) for each in found]
        return []


def _pool() -> monty.Monty:
    pool, owner = _open_pool()
    if owner != os.getpid():  # The sandbox's threads do not survive a fork, and it would wait for them for ever.
        raise ForeignRunError(
            "Scripts cannot run in a process that was forked after one had run. Fork first, or use spawn or forkserver."
        )
    return pool


@cache
def _open_pool() -> tuple[monty.Monty, int]:
    """Its workers start on demand."""
    pool = monty.Monty(min_processes=0, max_processes=MAX_SANDBOXES, checkout_timeout=_WAIT_SECONDS).__enter__()
    owner = os.getpid()
    atexit.register(lambda: pool.__exit__(None, None, None) if os.getpid() == owner else None)
    return pool, owner


def _function(name: str) -> Callable[[], None]:
    """Make what stands for a tool that the script uses as a value. The sandbox keeps only its name."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _explain(error: monty.MontyError, numbers: Mapping[int, int]) -> str:
    """Name the exception and its line. The line's text is left out, as it may hold a secret."""
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return f"The sandbox ended the script, which may compute for {MAX_SECONDS} seconds and use {MAX_MEGABYTES} MB."
    lines = [numbers.get(frame.line, frame.line) for frame in error.traceback() if frame.filename == _SCRIPT]
    text = error.display("type-msg")
    hint = "".join(f" {hint}" for sign, hint in _HINTS.items() if sign in text)
    return f"{f'Line {lines[-1]}' if lines else 'The script'} raised {text}{'.' * bool(hint)}{hint}"
