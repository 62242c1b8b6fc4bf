"""Reading the receipts of transactions that nobody comes back for, and pruning those that no call does.

A receipt is in the application's database, which only a tool's dependencies reach. Finding no receipt in the wrong
database would prove nothing. So a call is settled here only if its tool is still the same, and if its session comes
from where the call's own did: from the executor, or from the dependencies of its caller and tenant.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import monotonic

from toolrail.agent.run import RESUMABLE
from toolrail.calls import NotHappened, ToolCall
from toolrail.context import PerCall
from toolrail.errors import JournalError
from toolrail.execution.call import Call
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.pipeline import pipeline_of
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.execution.stored_form import settlement
from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.backends import LOOP

log = logging.getLogger("toolrail")

PRUNE_SECONDS = 60.0

FindDeps = Callable[[str | None, str | None], Awaitable[DepsSource | None]]
"""It gives the dependencies that this process has for a caller and a tenant."""


class ReceiptSweeper:
    """It settles and prunes for one executor's transactions. It runs no tool."""

    def __init__(self, executor: ToolExecutor, find_deps: FindDeps) -> None:
        self._executor, self._store, self._find_deps = executor, executor.store, find_deps
        self._unread: set[str] = set()
        """The keys of the calls whose receipts could not be read. Each is logged once."""
        self._prune_at = 0.0

    async def sweep(self) -> None:
        tools: Mapping[str, BoundTool] = self._executor.settings.derive(_transactions)
        if not tools:
            return
        await self._settle_all(tools)
        if monotonic() >= self._prune_at:
            self._prune_at = monotonic() + PRUNE_SECONDS
            for tool in tools.values():
                await self._prune(tool)

    async def _settle_all(self, tools: Mapping[str, BoundTool]) -> None:
        records = await LOOP.blocking(partial(self._store.calls, states=["running", "unknown"]))
        self._unread &= {record.key for record in records}
        silent = set()  # A database that has not answered in time is not waited for twice.
        for record in records:
            if record.name not in tools or (record.name, record.tenant) in silent:
                continue
            try:
                await self._settle(tools[record.name], record)
            except JournalError:
                raise
            except Exception as error:
                if record.key not in self._unread:
                    log.warning("The receipt of %s cannot be read yet.", record.key, exc_info=error)
                self._unread.add(record.key)
                if isinstance(error, TimeoutError):
                    silent.add((record.name, record.tenant))

    async def _settle(self, tool: BoundTool, record: CallRecord) -> None:
        claim = record.claim
        is_same_tool = record.subject.definition == tool.definition and not record.key.agent_calls()
        if not (claim and record.awaits_receipt and is_same_tool and record.is_in_doubt(self._store.now())):
            return
        deps = await self._find_deps(record.caller, record.tenant) if claim.given else None
        call = await self._call_of(tool, deps, record.caller, record.tenant)
        if not (_can_connect(call) and tool.transactions.given_to(call) == claim.given):
            return
        verdict = await tool.transactions.verdict_on(call, record)
        await LOOP.blocking(partial(self._record, record, verdict))

    def _record(self, record: CallRecord, verdict: lifecycle.Confirmed | lifecycle.Released) -> None:
        """Store what a receipt has said. A call that has not happened may run again, unless its run has moved on."""
        event: lifecycle.Event = verdict
        run = self._store.run(record.run_id) if record.run_id else None
        if isinstance(verdict, lifecycle.Released) and run and (record.doubted or run.status not in RESUMABLE):
            if run.status == "running":  # It may have stopped at this very call, which is then made when it resumes.
                return
            event = settlement(record, NotHappened(run=False), verdict.by)
        self._store.apply(record, event)

    async def _prune(self, tool: BoundTool) -> None:
        """Prune the database that all calls share, if there is one. A tenant's own is pruned by that tenant's calls."""
        if isinstance(self._executor.deps, Mapping):
            call = await self._call_of(tool, None, None, None)
            while _can_connect(call) and await tool.transactions.prune(call):
                pass

    async def _call_of(self, tool: BoundTool, deps: DepsSource | None, caller: str | None, tenant: str | None) -> Call:
        context = await self._executor.new_context(LOOP, deps, caller, tenant)
        return Call(ToolCall("", tool.name), tool, context, LOOP, CallKey())


def _can_connect(call: Call) -> bool:
    """Tell whether a call has a session, or else lacks nothing that might be one and so uses Django's database."""
    deps, signature = call.context.deps, call.tool.tool.signature
    has_session = any(isinstance(deps.get(name), PerCall) for name in signature.injected)
    return has_session or set(signature.needs) <= {*deps, "tenant"}


def _transactions(settings: ExecutorSettings) -> dict[str, BoundTool]:
    tools = [settings.bind_tool(tool) for tool in settings.registry if tool.options.effect == "transaction"]
    for tool in tools:
        pipeline_of(tool)  # It makes the tool's `TransactionRunner`.
    return {tool.name: tool for tool in tools}
