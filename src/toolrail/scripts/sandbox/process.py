"""One script in a process of its own, which has no files, network or environment. Every method blocks."""

import atexit
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import pydantic_monty as monty

from toolrail.errors import ForeignRunError, ToolError
from toolrail.scripts.limits import MAX_CALLS, MAX_MEGABYTES, MAX_OUTPUT, MAX_SANDBOXES, MAX_SECONDS, ScriptStopped
from toolrail.scripts.sandbox import prelude
from toolrail.scripts.sandbox.rewriting import Program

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


class Request(NamedTuple):
    """The script has called a function that it does not define."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Returned(NamedTuple):
    value: Any


Step = Request | Returned


@dataclass
class Trace:
    """What a script has done so far, as the sandbox sees it."""

    printed: list[str] = field(default_factory=list)
    room: int = MAX_OUTPUT
    """How many more characters it may print."""
    calls: set[tuple[int, str]] = field(default_factory=set)
    """Those of `Program.calls` that it has come to."""
    stand_ins: tuple[object, object] = None, None
    """The prelude's placeholder, and its stand-in for a secret."""
    dump: bytes | None = None
    """If it is set, the script continues from this, and not from the top."""


class Sandbox:
    """Runs a script from one call to the next. The same seed, time and answers always give the same steps.

    A step raises `ScriptStopped` if the script fails, and `ResultNeeded` if it tries to decide by the placeholder.
    """

    def __init__(self, program: Program, trace: Trace, seed: str, now: datetime, *, has_secrets: bool) -> None:
        self.program, self._trace, self._has_secrets = program, trace, has_secrets
        # The host is asked about each sleep, and refuses it.
        self._policy: monty.OSPolicy = {"datetime": now, "random_start": {"seed": seed}, "sleep": "call_host"}
        self._encoded = program.code.encode()
        self._session, self._lock = ExitStack(), threading.Lock()
        self._is_closed = self._needs_result = False
        self._snapshot: Any = None

    def start(self) -> Step:
        """Run up to the first request. Raises `ToolError` if no process becomes free in time."""
        return self._advance(self._start)

    def resume(self, answer: object) -> Step:
        """Answer the latest request with a value, or with an exception to raise."""
        result = {"exception": answer} if isinstance(answer, Exception) else {"return_value": answer}
        return self._advance(partial(self._snapshot.resume, result))

    def dump(self) -> bytes:
        """Give the script's state, as it waits for the answer to its latest request."""
        with self._lock:
            return bytes(self._snapshot.dump())

    def close(self) -> None:
        with self._lock:  # A step whose caller was cancelled may still run.
            self._is_closed = True
            self._session.close()

    def _start(self) -> object:
        session = self._session.enter_context(_checkout(os_policy=self._policy))
        if self._trace.dump:
            return session.load_snapshot(self._trace.dump, print_callback=self._print)
        self._trace.stand_ins = session.feed_run(prelude.PRELUDE)
        return session.feed_start(self.program.code, print_callback=self._print)

    def _advance(self, proceed: Callable[[], object]) -> Step:
        step: Step | str = "The script was cancelled."
        with self._lock:
            try:
                step = step if self._is_closed else self._until_request(proceed())
            except monty.MontyError as error:
                self._needs_result |= prelude.UNMADE in str(error)
                step = self._explain(error)
        if self._needs_result:
            raise prelude.ResultNeeded
        if self._trace.room < 0:
            raise ScriptStopped(f"The script printed more than {MAX_OUTPUT:,} characters.")
        if isinstance(step, str):
            raise ScriptStopped(step)
        return step

    def _until_request(self, snapshot: object) -> Step | str:
        while True:
            match snapshot:
                case monty.FunctionSnapshot(is_os_function=False):
                    self._snapshot = snapshot
                    line = self._encoded.count(b"\n", 0, snapshot.position.start) + 1
                    self._trace.calls.add((line, snapshot.function_name))
                    return Request(snapshot.function_name, snapshot.args, snapshot.kwargs)
                case monty.FunctionSnapshot():
                    snapshot = snapshot.resume_not_handled()
                case monty.NameLookupSnapshot(variable_name=name):
                    is_known = name in self.program.functions
                    snapshot = snapshot.resume(value=_function(name)) if is_known else snapshot.resume()
                case monty.MontyComplete():
                    return Returned(snapshot.output)
                case _:
                    return "The script awaits something that never ends."

    def _print(self, _stream: str, text: str) -> None:
        self._needs_result |= prelude.NEEDED in text
        self._trace.room -= len(text)
        if self._trace.room < 0:
            raise MemoryError
        self._trace.printed.append(text)

    def _explain(self, error: monty.MontyError) -> str:
        """Name the exception and its line. People read this too, so it has nothing that may quote a secret."""
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return f"The sandbox ended the script, which has {MAX_SECONDS} seconds to compute and {MAX_MEGABYTES} MB."
        lines = [self.program.lines.get(each.line, each.line) for each in error.traceback() if each.filename == _SCRIPT]
        text = error.display("type-msg")
        hint = "".join(f". {hint}" for sign, hint in _HINTS.items() if sign in text)
        is_from_tool = error.display("msg").partition(":")[0] in self.program.functions  # That has been masked.
        if self._has_secrets and not is_from_tool:
            text = text.partition(":")[0]
        return f"{f'Line {lines[-1]}' if lines else 'The script'} raised {text}{hint}"


class Finding(NamedTuple):
    """Something that the type checker objects to."""

    rule: str
    line: int
    message: str


class Checker:
    """A sandbox in which no tool can be called, for questions about a script before it starts."""

    def __init__(self, session: monty.MontySession) -> None:
        self._session = session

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


@contextmanager
def open_checker(stubs: str) -> Iterator[Checker]:
    with _checkout(type_check=True, type_check_stubs=stubs, type_check_format="json") as session:
        yield Checker(session)


@contextmanager
def _checkout(**options: Any) -> Iterator[monty.MontySession]:
    try:
        with _pool().checkout(limits=_LIMITS, **options) as session:
            yield session
    except TimeoutError:
        raise ToolError("Too many scripts are running, so this one was not started.") from None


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
