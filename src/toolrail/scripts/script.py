"""One call of `run_script`, from the top: run the script, and then either pause or end it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from toolrail.calls import PendingCall
from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call, Outcome, Suspended
from toolrail.execution.context import INTERRUPTIONS, Stopped
from toolrail.execution.durability.attempt import Attempt, RevisionConflict
from toolrail.execution.failures import to_tool_error
from toolrail.journal.records import CallRecord, ParentChanged
from toolrail.schema.validation.parse import invalid
from toolrail.scripts.description import stubs_of
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.names import HELPERS, functions_of
from toolrail.scripts.plans import Rehearsal
from toolrail.scripts.replay.ending import end_script
from toolrail.scripts.replay.interpreter import Interpreter
from toolrail.scripts.replay.ledger import Ledger
from toolrail.scripts.replay.real_run import RealRun, Strayed, Waiting
from toolrail.scripts.report import Ending
from toolrail.scripts.sandbox import prelude
from toolrail.scripts.sandbox.checks import check
from toolrail.scripts.sandbox.process import Checker, Raised, Sandbox, Step
from toolrail.scripts.sandbox.rewriting import rewrite
from toolrail.scripts.sandbox.source import Source
from toolrail.scripts.sandbox.values import as_json_value
from toolrail.tools.tool import Tool

_Start = Callable[[], Step | None]
_TOO_MANY = "Too many scripts are running, so this one was not started."


async def perform(call: Call, attempt: Attempt) -> Outcome:
    ledger = await Ledger.open(call, attempt)
    try:
        ending = ledger.progress.get("ending") or await _Script(ledger).run()
        return ending if isinstance(ending, Suspended) else await end_script(ledger, ending)
    except ParentChanged:
        raise RevisionConflict from None


class _Script:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._call = ledger, ledger.call
        self._atomic = bool(ledger.call.arguments.get("atomic"))

    async def run(self) -> Ending | Suspended:
        ledger, call = self._ledger, self._call
        if call.barrier is CANCELLED:
            return {"error": "The script was stopped, because the run was cancelled.", "error_type": "cancelled"}
        if self._atomic and (refused := self._refused_step()):  # No more is done, only to be undone.
            reason = "".join(f" The reason: {each.reason}" for each in refused.verdicts[-1:] if each.reason)
            error = f"A call of {refused.name} was not approved, and the script is atomic.{reason}"
            return {"error": error, "error_type": "permission", "undo": True}
        functions = functions_of(call.tool.settings.registry, call.context.allowed)
        sandbox = Sandbox({*functions, *HELPERS}, ledger.seed, ledger.started)
        try:
            source = Source(call.arguments["code"], functions)
            if not ledger.is_resumed:
                await call.backend.blocking(partial(self._check, source, functions))
            start = partial(sandbox.start, *rewrite(source))
        except ToolError as error:
            return {"error": error.message, "error_type": error.type.value}
        try:
            return await self._interpret(start, sandbox, Interpreter(ledger, sandbox, functions))
        except Stopped:
            if ledger.progress:
                await ledger.commit()
            raise
        finally:
            await call.backend.blocking(sandbox.close)

    def _refused_step(self) -> CallRecord | None:
        now, records = self._call.context.store.now(), self._ledger.records.values()
        return next((each for each in records if each.state in ("denied", "expired") or each.is_overdue(now)), None)

    def _check(self, source: Source, functions: Mapping[str, Tool[..., Any]]) -> None:
        stubs = stubs_of({name: tool for name, tool in functions.items() if name in source.names or name in source.own})
        try:
            with Checker.open(stubs) as checker:
                check(source, functions, checker)
        except TimeoutError:
            raise ToolError(_TOO_MANY) from None
        for tool in (self._call.tool.settings.bind_tool(functions[name]) for name in source.names if name in functions):
            tool.require_dependencies(self._call.context.deps)
            if self._atomic and not (tool.is_read or tool.options.undo):
                raise invalid(f"Nothing ran: {tool.name} cannot be undone, so an atomic script may not call it.")

    async def _interpret(self, start: _Start, sandbox: Sandbox, interpreter: Interpreter) -> Ending | Suspended:
        real_run = RealRun(self._ledger, self._atomic)
        ending: Ending
        try:
            outcome = await self._perform(await self._start(start), interpreter, real_run)
            if isinstance(outcome, Suspended):
                return outcome
            ending = outcome
        except INTERRUPTIONS:
            raise
        except Exception as exception:  # Whatever it is, the model must hear of the writes so far.
            ending = {"error": self._explain(exception), "undo": self._atomic and not isinstance(exception, Strayed)}
        return ending | {"printed": sandbox.printed, "failed": real_run.failed}

    async def _start(self, start: _Start) -> Step:
        """A script that is part done waits for a sandbox however long that takes."""
        while (step := await self._call.backend.blocking(start)) is None:
            if not self._ledger.is_resumed:
                raise ScriptStopped(_TOO_MANY)
            self._call.context.check_stop()
        return step

    async def _perform(self, first: Step, interpreter: Interpreter, real_run: RealRun) -> Ending | Suspended:
        try:
            end = await interpreter.run(first, real_run)
        except Waiting as waiting:
            if waiting.drafts.changes:
                await Rehearsal(self._ledger, self._atomic, waiting).run(interpreter, real_run.reached)
            else:
                await self._ledger.commit()
            return Suspended(await self._pending(waiting))
        if isinstance(end, Raised):
            self._call.context.check_stop()  # The signal that stops a worker may have killed its sandbox.
            raise ScriptStopped(end.message)
        real_run.require_replayed()
        return {"value": as_json_value(end.value, is_result=True)}

    def _explain(self, exception: Exception) -> str:
        if isinstance(exception, prelude.ResultNeeded):
            return "The script uses a name or a text that the sandbox keeps for itself."
        return str(exception) if isinstance(exception, ScriptStopped) else to_tool_error(self._call, exception).message

    async def _pending(self, waiting: Waiting) -> list[PendingCall]:
        """List what the script waits for first, and then the rest of its plan."""
        now, first = self._call.context.store.now(), waiting.child.key
        rest = (each for each in await self._ledger.children() if each.state == "waiting" and each.key != first)
        return [*waiting.wait.pending, *(record.pending for record in rest if not record.is_overdue(now))]
