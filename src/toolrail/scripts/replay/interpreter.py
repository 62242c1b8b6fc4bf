"""Turns what a script asks for into tool calls, and their results into values and exceptions."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.execution.policies.assessment import policies_of
from toolrail.journal.serialization import MAX_STORED, stored_output
from toolrail.scripts.description import result_shape
from toolrail.scripts.limits import MAX_CALLS, MAX_INPUT, ScriptStopped
from toolrail.scripts.names import LOAD_RESULT, PARALLEL
from toolrail.scripts.replay.ledger import Ledger
from toolrail.scripts.sandbox import prelude
from toolrail.scripts.sandbox.process import Raised, Request, Returned, Sandbox, Step
from toolrail.scripts.sandbox.values import as_json_value, as_script_value
from toolrail.tools.tool import Tool
from toolrail.utils.sensitive import MASK

_EXCEPTIONS = {
    ToolErrorType.PERMISSION: PermissionError,
    ToolErrorType.VALIDATION: ValueError,
    ToolErrorType.TIMEOUT: TimeoutError,
}
_MASK = re.compile(rf"(?<!\*){re.escape(MASK)}(?!\*)")
_USAGE = f"{PARALLEL} takes a tool that only reads and needs no approval, and a list of dicts of its arguments."


class Host(Protocol):
    """Makes a script's calls, for real or as a rehearsal."""

    async def call(self, child: Call) -> ToolResult | None:
        """Make a call that is not a plain read. None if it was only rehearsed."""

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        """Make plain reads, side by side."""


class Interpreter:
    def __init__(self, ledger: Ledger, sandbox: Sandbox, functions: Mapping[str, Tool[..., Any]]) -> None:
        self._ledger, self._sandbox, self._functions = ledger, sandbox, functions
        self._backend = ledger.call.backend
        self._calls = self._characters = 0
        self._has_seen_mask = False

    async def run(self, step: Step, host: Host) -> Returned | Raised:
        """Answer the script until it ends. What `host` raises leaves it waiting in its call."""
        while isinstance(step, Request) and not self._sandbox.needs_result:
            step = await self._resume(await self._answer(step, host))
        is_about_placeholder = isinstance(step, Raised) and prelude.UNMADE in step.message
        if isinstance(step, Request) or self._sandbox.needs_result or is_about_placeholder:
            raise prelude.ResultNeeded
        return step

    async def pass_over(self, child: Call) -> Step:
        """Continue from the call that the script waits in, without its result."""
        return await self._resume(self._value_of(child, None))

    async def _resume(self, answer: object) -> Step:
        return await self._backend.blocking(partial(self._sandbox.resume, answer))

    async def _answer(self, request: Request, host: Host) -> object:
        if request.function == LOAD_RESULT:
            return await self._load_result(*request.args, *request.kwargs.values())
        try:
            children = self._children(request)
        except (TypeError, NameError) as mistake:
            return mistake
        if request.function == PARALLEL:
            values = list(map(self._value_of, children, await host.read(children)))
            return next((value for value in values if isinstance(value, Exception)), values)
        [child] = children
        return self._value_of(child, (await host.read(children))[0] if is_plain_read(child) else await host.call(child))

    def _children(self, request: Request) -> list[Call]:
        if request.function != PARALLEL:
            if request.args:
                raise TypeError(f"{request.function} takes keyword arguments only.")
            return [self._child(request.function, as_json_value(request.kwargs))]
        match as_json_value([*request.args, *request.kwargs.values()]):
            case [str(function), list(each)] if all(isinstance(arguments, dict) for arguments in each):
                children = [self._child(function, arguments) for arguments in each]
                if all(map(is_plain_read, children)):
                    return children
        raise TypeError(_USAGE)

    def _child(self, function: str, arguments: dict[str, Any]) -> Call:
        self._count(calls=1)
        if self._has_seen_mask and _MASK.search(str(arguments)):  # It came inside a longer text, such as an address.
            raise ScriptStopped(prelude.NO_SECRETS)
        # A tool that has gone since the script began is left to the pipeline, which knows what may have happened.
        tool = self._functions.get(function)
        child = self._ledger.child(ToolCall("", tool.name if tool else function, arguments))
        if child.tool.tool.runs_scripts:
            raise NameError(f"name {function!r} is not defined")
        return child

    def _value_of(self, child: Call, result: ToolResult | None) -> object:
        if result is None:
            return None if child.tool.tool.signature.returns in (None, type(None)) else self._sandbox.placeholder
        if error := result.error:  # Middleware may have taken something out of the text alone.
            text = result.content.removeprefix(f"Error ({error.type}): ")
            return _EXCEPTIONS.get(error.type, RuntimeError)(f"{child.name}: {text}")
        text = result.details.whole or result.content
        self._count(characters=len(text))
        if len(text) > MAX_STORED - 1000:  # The journal clips it, so a replay would see something else.
            raise ScriptStopped(f"A result of {child.name} is past the limit of {MAX_STORED:,} characters.")
        self._has_seen_mask = self._has_seen_mask or bool(_MASK.search(text))
        shape = result_shape(child.tool.tool.signature)
        return as_script_value(stored_output(result), [shape], self._sandbox.secret)

    async def _load_result(self, *handle: object) -> object:
        self._count(calls=1)
        find = self._ledger.call.context.find_result
        if not (find and len(handle) == 1 and isinstance(handle[0], str)):
            return ValueError(f'{LOAD_RESULT} takes the handle of an earlier result of this run, such as "r1".')
        try:
            text, _ = await self._backend.blocking(partial(find, handle[0]))
        except ToolError as error:
            return LookupError(error.message)
        self._count(characters=len(text))
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        return text

    def _count(self, calls: int = 0, characters: int = 0) -> None:
        self._calls, self._characters = self._calls + calls, self._characters + characters
        if self._calls > MAX_CALLS:
            raise ScriptStopped(f"A script may make {MAX_CALLS:,} calls. Split the work.")
        if self._characters > MAX_INPUT:
            raise ScriptStopped(f"A script may read {MAX_INPUT:,} characters of results. Split the work.")


def is_plain_read(call: Call) -> bool:
    """Tell whether a call changes nothing, spends nothing and waits for nobody."""
    tool = call.tool
    return tool.is_read and not policies_of(tool).needs_record
