"""Turns what a script asks for into tool calls, and their results into values and exceptions."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.execution.policies.assessment import policies_of
from toolrail.journal.serialization import MAX_STORED, output_of, stored_output, with_types
from toolrail.schema.shapes import Shape
from toolrail.scripts.description import result_shape
from toolrail.scripts.limits import MAX_ARGUMENTS, MAX_CALLS, MAX_INPUT, ScriptStopped, TooLarge
from toolrail.scripts.names import LOAD_RESULT, PARALLEL
from toolrail.scripts.replay.ledger import Ledger
from toolrail.scripts.replay.position import save_checkpoint
from toolrail.scripts.sandbox import prelude
from toolrail.scripts.sandbox.process import Request, Sandbox, Step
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
    """Drives one sandbox, first for the real run and then perhaps for a rehearsal."""

    def __init__(self, ledger: Ledger, sandbox: Sandbox, functions: Mapping[str, Tool[..., Any]]) -> None:
        self._ledger, self._sandbox, self._functions = ledger, sandbox, functions
        self._backend = ledger.call.backend
        self._position = ledger.position

    async def run(self, step: Step, host: Host, *, keeps_checkpoints: bool = False) -> object:
        """Answer the script until it ends, and give its value. What `host` raises leaves it waiting in its call."""
        answered, next_checkpoint = 0, 1
        while isinstance(step, Request):
            # A checkpoint must not hold a read that may be made again. Doubling keeps their cost small.
            if keeps_checkpoints and answered >= next_checkpoint and not self._position.recent_reads:
                save_checkpoint(self._ledger.seed, self._position, await self._backend.blocking(self._sandbox.dump))
                next_checkpoint = 2 * answered
            answer = await self._answer(step, host)
            if isinstance(answer, Exception) and self._ledger.is_atomic:
                raise ScriptStopped(f"{answer} The script is atomic, so it was stopped.")
            step = await self._resume(answer)
            answered += 1
        return step.value

    async def pass_over(self, child: Call) -> Step:
        """Continue from the call that the script waits in, without its result."""
        return await self._resume(self._value_of(child, None))

    def describe_unreached_writes(self) -> str:
        """Name the writes in the script's text that it has not come to, if there are any."""
        program = self._sandbox.program
        unreached = sorted(set(program.calls) - self._position.calls)
        writes = [(line, name) for line, name in unreached if self._functions[name].options.effect != "read"]
        places = ", ".join(f"{name} in line {program.lines.get(line, line)}" for line, name in writes)
        return places and f"after a failure, or if a result differs, the script may also call {places}."

    async def _resume(self, answer: object) -> Step:
        try:
            return await self._backend.blocking(partial(self._sandbox.resume, answer))
        except ScriptStopped:
            self._ledger.call.context.check_stop()  # The signal that stops a worker may have killed its sandbox.
            raise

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
        if self._position.has_seen_mask and _MASK.search(str(arguments)):  # It came in a longer text, such as a URL.
            raise ScriptStopped(prelude.NO_SECRETS)
        # A tool that has gone since the script began is left to the pipeline, which knows what may have happened.
        tool = self._functions.get(function)
        child = self._ledger.child(ToolCall("", tool.name if tool else function, arguments))
        self._check_limits()
        if child.tool.tool.runs_scripts:
            raise NameError(f"name {function!r} is not defined")
        if self._ledger.is_atomic and child.tool.is_known and not (child.tool.is_read or child.tool.options.undo):
            raise ScriptStopped(f"{child.name} cannot be undone, so an atomic script may not call it.")
        return child

    def _value_of(self, child: Call, result: ToolResult | None) -> object:
        signature = child.tool.tool.signature
        if result is None:
            placeholder, _ = self._position.stand_ins
            return None if signature.returns in (None, type(None)) else placeholder
        if result.error:  # Middleware may have taken something out of the text alone.
            text = result.content.removeprefix(f"Error ({result.error.type}): ")
            return _EXCEPTIONS.get(result.error.type, RuntimeError)(f"{child.name}: {text}")
        if result.output is None and result.details.redacted and signature.returns not in (None, type(None)):
            return self._give(MASK, MASK, Shape({}, {}))  # A person has said that it happened, but not what it gave.
        text = result.details.whole or result.content
        if len(text) > MAX_STORED - 1000:  # The journal clips it, so a replay would see something else.
            raise ScriptStopped(f"A result of {child.name} is past the limit of {MAX_STORED:,} characters.")
        # The tool's own values say most. Its declared type covers a result that a person gave as JSON.
        types = with_types(result).details.types or {}
        return self._give(stored_output(result), text, Shape(types, types), result_shape(signature))

    async def _load_result(self, *handle: object) -> object:
        self._position.counts[LOAD_RESULT] += 1
        self._check_limits()
        find = self._ledger.call.context.find_result
        if not (find and len(handle) == 1 and isinstance(handle[0], str)):
            return ValueError(f'{LOAD_RESULT} takes the handle of an earlier result of this run, such as "r1".')
        try:
            text, _ = await self._backend.blocking(partial(find, handle[0]))
        except ToolError as error:
            return LookupError(error.message)
        return self._give(output_of(text, is_json=True), text, Shape({}, {}))

    def _give(self, value: object, text: str, *shapes: Shape) -> object:
        """Count a result, and turn its JSON into the values that the script gets."""
        position = self._position
        position.result_characters += len(text)
        self._check_limits()
        if "local_time" not in self._ledger.origin:  # It began under format 2, and was written for plain JSON.
            return value
        has_mask = bool(_MASK.search(text))
        position.has_seen_mask |= has_mask
        _, secret = position.stand_ins
        for shape in shapes:
            if has_mask or "'format'" in str(shape.root):
                value = as_script_value(value, [shape], secret)
        return value

    def _check_limits(self) -> None:
        position = self._position
        if position.counts.total() > MAX_CALLS:
            raise ScriptStopped(f"A script may make {MAX_CALLS:,} calls. Split the work.")
        if position.result_characters > MAX_INPUT:
            raise ScriptStopped(f"A script may read {MAX_INPUT:,} characters of results. Split the work.")
        if position.argument_characters > MAX_ARGUMENTS:
            raise TooLarge(f"A script's calls may have {MAX_ARGUMENTS:,} characters of arguments. Split the work.")


def is_plain_read(call: Call) -> bool:
    """Tell whether a call changes nothing, spends nothing and waits for nobody."""
    tool = call.tool
    return tool.is_read and not (policies_of(tool).may_wait or tool.options.budget)
