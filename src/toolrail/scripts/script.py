"""One call of `run_script`, from the top: check the script, run it, and then either pause or end it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from toolrail.errors import ToolError
from toolrail.execution.call import CANCELLED, Call, Outcome, Suspended
from toolrail.execution.context import INTERRUPTIONS, Stopped
from toolrail.execution.durability.attempt import Attempt, RevisionConflict
from toolrail.execution.failures import to_tool_error
from toolrail.journal.records import ParentChanged
from toolrail.schema.validation.parse import invalid
from toolrail.scripts import plans
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.names import functions_of
from toolrail.scripts.replay.ending import end_script
from toolrail.scripts.replay.interpreter import Interpreter
from toolrail.scripts.replay.ledger import REFUSED, Ledger
from toolrail.scripts.replay.real_run import RealRun, Waiting
from toolrail.scripts.report import Ending
from toolrail.scripts.sandbox.checks import check
from toolrail.scripts.sandbox.process import Sandbox, Step
from toolrail.scripts.sandbox.rewriting import rewrite
from toolrail.scripts.sandbox.source import Source
from toolrail.scripts.sandbox.values import as_json_value
from toolrail.tools.tool import Tool


async def perform(call: Call, attempt: Attempt) -> Outcome:
    ledger = await Ledger.open(call, attempt)
    try:
        ending = ledger.progress.get("ending") or _reason_not_to_go_on(ledger) or await _run(ledger)
        return ending if isinstance(ending, Suspended) else await end_script(ledger, ending)
    except ParentChanged:
        raise RevisionConflict from None


def _reason_not_to_go_on(ledger: Ledger) -> Ending | None:
    if ledger.call.barrier is CANCELLED:
        return {"error": "The script was stopped, because the run was cancelled.", "error_type": "cancelled"}
    now = ledger.call.context.store.now()
    for record in ledger.records.values() if ledger.is_atomic else ():
        if record.state in REFUSED or record.is_overdue(now):  # No more is done, only to be undone.
            reason = "".join(f" The reason: {each.reason}" for each in record.verdicts[-1:] if each.reason)
            error = f"A call of {record.name} was not approved, and the script is atomic.{reason}"
            return {"error": error, "error_type": "permission", "undo": True}
    return None


async def _run(ledger: Ledger) -> Ending | Suspended:
    call, position = ledger.call, ledger.position
    try:
        sandbox, interpreter = await call.backend.blocking(partial(_prepare, ledger))
    except ToolError as error:
        return {"error": error.message, "error_type": error.type.value}
    ending: Ending
    try:
        await plans.withdraw_overtaken(ledger)
        real_run = RealRun(ledger)
        try:
            value = await interpreter.run(await _start(ledger, sandbox), real_run, keeps_checkpoints=ledger.is_resumed)
        except Waiting as waiting:
            return await plans.pause(ledger, interpreter, waiting)
        real_run.require_replayed()
        ending = {"value": as_json_value(value, is_result=True), "has_value": sandbox.program.has_value}
    except INTERRUPTIONS as interruption:
        if isinstance(interruption, Stopped) and ledger.progress:
            await ledger.commit()
        raise
    except Exception as exception:  # Whatever it is, the model must hear of the writes so far.
        is_ours = isinstance(exception, ScriptStopped)
        ending = {"error": str(exception) if is_ours else to_tool_error(call, exception).message}
        ending["undo"] = ledger.is_atomic
    finally:
        await call.backend.blocking(sandbox.close)
    printed, was_overruled = "".join(position.printed), position.barrier is not None
    return ending | {"printed": printed, "failed": position.failed, "was_overruled": was_overruled}


def _prepare(ledger: Ledger) -> tuple[Sandbox, Interpreter]:
    """Raises `ToolError` for a script that may not start. It blocks."""
    call, origin = ledger.call, ledger.origin
    functions = functions_of(call.tool.settings.registry, call.context.allowed)
    source = Source(call.arguments["code"], functions)
    if not ledger.is_resumed:
        check(source, functions)
        _check_tools(ledger, {name: functions[name] for name in source.names if name in functions})
    local_time = origin.get("local_time")
    now = datetime.fromisoformat(local_time) if local_time else datetime.fromtimestamp(origin["started"], UTC)
    has_secrets = call.tool.validator.masked(call.arguments) != call.arguments
    sandbox = Sandbox(rewrite(source), ledger.position, ledger.seed, now, has_secrets=has_secrets)
    return sandbox, Interpreter(ledger, sandbox, functions)


def _check_tools(ledger: Ledger, named: Mapping[str, Tool[..., Any]]) -> None:
    for tool in map(ledger.call.tool.settings.bind_tool, named.values()):
        tool.require_dependencies(ledger.call.context.deps)
        if ledger.is_atomic and not (tool.is_read or tool.options.undo):
            raise invalid(f"Nothing ran: {tool.name} cannot be undone, so an atomic script may not call it.")


async def _start(ledger: Ledger, sandbox: Sandbox) -> Step:
    """A script that is part done waits for a sandbox however long that takes."""
    while True:
        try:
            return await ledger.call.backend.blocking(sandbox.start)
        except ToolError:
            if not ledger.is_resumed:
                raise
            ledger.call.context.check_stop()
