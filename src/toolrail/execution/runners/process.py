"""`run_in="process"`: each call in a fresh process that leads its own group, so that all of it can be killed."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from io import BytesIO
from types import FunctionType
from typing import Any

import cloudpickle

from toolrail.context import ToolContext
from toolrail.execution.runners.outputs import call_async, call_sync, is_unfinished
from toolrail.runtime.workers import start_thread
from toolrail.tools.tool import Tool
from toolrail.utils.origins import call_marking_errors

_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from toolrail.execution.runners.process import serve; serve()"


class ProcessCrashed(Exception):
    """A tool's process ended without an answer."""


class ProcessJob(Future[Any]):
    """`cancel` kills the process and its children. The job is done once it has gone."""

    def __init__(self, function: Callable[[], Any], context: ToolContext) -> None:
        super().__init__()
        request = BytesIO()
        pickler = _Pickler(request)
        pickler.dump((context, function))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _CHILD, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        start_thread(partial(self._attend, pickle.dumps(pickler.files) + request.getvalue(), context))

    def cancel(self) -> bool:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return not self.done()

    def _attend(self, request: bytes, context: ToolContext) -> None:
        try:
            with self._process:
                kind, value = self._converse(request, context)
        except BaseException as error:
            kind, value = "error", error
        (self.set_result if kind == "output" else self.set_exception)(value)

    def _converse(self, request: bytes, context: ToolContext) -> tuple[str, Any]:
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            message = pickle.load(process.stdout)
            while message[0] == "progress":
                text, done, total = message[1]
                context.progress(text, done=done, total=total)
                message = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.cancel()
            raise ProcessCrashed(f"The tool's process ended with status {process.wait()}.") from None
        process.wait()
        return message  # type: ignore[no-any-return]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: BytesIO) -> None:
        super().__init__(file)
        self.files: dict[str, str] = {}
        """Where each module that the request names was loaded from."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, FunctionType | type):
            with suppress(AttributeError, KeyError):
                self.files[thing.__module__] = sys.modules[thing.__module__].__file__ or ""
        if isinstance(thing, ToolContext):
            origin = thing.key, thing.caller, thing.run_id, thing.deadline, False, thing.tenant
            return ToolContext, (*origin, None, _NothingKnown(thing.exposed))
        if isinstance(thing, FunctionType) and thing.__module__ != "__main__":
            # Its name leads to the `Tool` round it. By value, it would drag its module's globals along.
            with suppress(AttributeError, KeyError):
                if _function_of(sys.modules[thing.__module__], thing.__qualname__) is thing:
                    return _import_function, (thing.__module__, thing.__qualname__)
        if isinstance(thing, Tool):  # One tool that calls another.
            return partial, (call_marking_errors, thing.name, thing.func)
        return super().reducer_override(thing)


@dataclass(frozen=True)
class _NothingKnown:
    """A tool's own process cannot reach the store, so it knows only whether its conversation is exposed."""

    is_exposed: bool

    def is_known(self, value: object) -> bool:
        return False


class _FileFinder:
    """The child's last resort, for a module that was loaded from a file and that its name does not lead to."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name)
        return spec_from_file_location(name, file) if file else None


def _function_of(module: object, name: str) -> Any:
    return reduce(getattr, name.split("."), module).func  # type: ignore[attr-defined]


def _import_function(module: str, name: str) -> Any:
    return _function_of(import_module(module), name)


def serve() -> None:
    """The child's side. The pipes move aside first, so that what the tool prints or reads cannot disturb them."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(kind: str, value: Any) -> None:
        answers.write(cloudpickle.dumps((kind, value)))
        answers.flush()

    def die_with_parent() -> None:
        requests.read()
        os.killpg(0, signal.SIGKILL)

    try:
        sys.meta_path.append(_FileFinder(pickle.load(requests)))
        context, function = pickle.load(requests)
        threading.Thread(target=die_with_parent, daemon=True).start()
        context.on_progress = lambda *progress: send("progress", progress)
        output = call_sync(function, context)
        send("output", asyncio.run(call_async(lambda: output, context)) if is_unfinished(output) else output)
    except BaseException as error:
        error.add_note(f"In the tool's process:\n{traceback.format_exc()}")
        send("error", error if _survives_pickling(error) else RuntimeError(traceback.format_exc()))
    sys.stdout.flush()
    os._exit(0)


def _survives_pickling(error: BaseException) -> bool:
    with suppress(Exception):
        return isinstance(pickle.loads(cloudpickle.dumps(error)), BaseException)
    return False
