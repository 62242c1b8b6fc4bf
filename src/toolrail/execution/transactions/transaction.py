"""Opening a tool's dependencies, and doing some work in the one transaction that is among them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from secrets import token_hex
from typing import Any, Generic, TypeVar

from toolrail.calls import Later, ToolResult
from toolrail.context import ToolContext
from toolrail.execution import stored_form
from toolrail.execution.call import Call
from toolrail.execution.runners import function, outputs, per_call
from toolrail.execution.transactions.databases import (
    Database,
    NotAtomic,
    SqlAlchemyDatabase,
    find_session,
    open_database,
)
from toolrail.execution.transactions.receipts import Receipt, Receipts, Superseded
from toolrail.journal.serialization import dump_result, load_result
from toolrail.spec import JsonObject

T = TypeVar("T")

_IDLE_GRACE_SECONDS = 1.0


class Transaction:
    """It commits if `begin`, the tool and `end` all return. Subclasses say what those do."""

    def __init__(self, call: Call, context: ToolContext | None = None) -> None:
        self.call, self.context = call, context
        self._deps = function.injected_by(call)

    def begin(self, database: Database) -> per_call.Function | None:
        """Run the first statements, and give the tool's function if it is to run."""
        raise NotImplementedError

    def end(self, database: Database, output: Any) -> None:
        """Run the last statements, once the tool has given its output."""

    def answer(self) -> Any:
        """Give what came of the transaction, once it has committed."""

    def as_function(self) -> Callable[[], Any]:
        """Give a function that runs all of it. That is async if the tool is, since its session may be."""
        return self._run_async if self.call.tool.tool.is_async else self._run_sync

    def _run_sync(self) -> Any:
        per_call.call_sync(self._inside_sync, self._deps, self.context)
        return self.answer()

    async def _run_async(self) -> Any:
        await per_call.call_async(self._inside_async, self._deps, self.context)
        return self.answer()

    def _inside_sync(self, opened: Mapping[str, Any]) -> None:
        with open_database(find_session(self._deps, opened)) as database:
            tool = self.begin(database)
            if tool:
                self.end(database, outputs.call_sync(partial(tool, opened), self.context))

    async def _inside_async(self, opened: Mapping[str, Any]) -> None:
        session = find_session(self._deps, opened)
        if session is None:
            raise NotAtomic("that is async needs a PerCall SQLAlchemy session. For Django, make it a plain def")

        async def step(work: Callable[[], T]) -> T:
            value: T = await session.run_sync(lambda _: work()) if hasattr(session, "run_sync") else work()
            return value

        database = await step(partial(SqlAlchemyDatabase, per_call.sync_side(session)))
        try:
            tool = await step(partial(self.begin, database))
            if tool:
                output = await outputs.call_async(partial(tool, opened), self.context)
                await step(partial(self.end, database, output))
        except BaseException:
            await step(partial(database.release, roll_back=True))
            raise
        database.release(roll_back=False)


class ToolTransaction(Transaction):
    """One try of a tool. Without a journal nothing comes back to it after a crash, so it has no receipt."""

    context: ToolContext
    result: ToolResult
    may_have_committed = False

    def __init__(self, call: Call, context: ToolContext, tool: per_call.Function, receipt: Receipt | None) -> None:
        super().__init__(call, context)
        self._tool, self.receipt = tool, receipt
        self._id = token_hex(8)

    def begin(self, database: Database) -> per_call.Function | None:
        if self.receipt:
            timeout = self.call.tool.timeout
            self._receipts = Receipts(database)
            stored = self._receipts.begin(self.receipt, timeout and timeout + _IDLE_GRACE_SECONDS)
            if stored:  # A person has said that an earlier try did not happen, and it did.
                self.result = self.result_by(stored)
                self.may_have_committed = True  # Whatever becomes of this transaction, that one stands.
                return None
        self._require_waited_for()
        return self._tool

    def end(self, database: Database, output: Any) -> None:
        if isinstance(output, Later) or outputs.is_unfinished(output):
            raise NotAtomic("must have its result when it returns, and not a Later or a coroutine")
        database.flush()
        self.result = self.call.succeeded(output)
        if self.receipt:
            # Middleware has yet to see the result, and the arguments may hold secrets.
            stored = replace(stored_form.unfiltered(self.call, self.result), arguments={}, repairs=())
            self._receipts.complete(self.receipt, dump_result(stored) | {"try": self._id})
        # Whoever gives this try up sets `cancelled` and then reads this flag, so one of the two sees the other.
        self.may_have_committed = True
        self._require_waited_for()

    def answer(self) -> per_call.Rendered:
        return per_call.Rendered(self.result.output, self.result.content, self.result.media)

    def result_by(self, stored: JsonObject) -> ToolResult:
        """Give the result that a receipt stands for. If this try's commit failed, another's may have written it."""
        return self.result if stored.get("try") == self._id else self.call.answered_by(load_result(stored))

    def _require_waited_for(self) -> None:
        if self.context.cancelled:
            self.may_have_committed = False
            raise Superseded


class ReceiptsTransaction(Transaction, Generic[T]):
    """Work on the receipts alone, in the database that a call's tool would use."""

    def __init__(self, call: Call, work: Callable[[Receipts], T]) -> None:
        super().__init__(call)
        self._work = work

    def begin(self, database: Database) -> None:
        self._value = self._work(Receipts(database))

    def answer(self) -> T:
        return self._value

    async def commit(self) -> T:
        """Run it where the tool would run. It raises `TimeoutError` if it takes longer than the tool may."""
        tool, backend = self.call.tool, self.call.backend
        if tool.tool.is_async:
            job = backend.spawn(outputs.call_async(self._run_async, None))
        elif tool.run_in == "inline":
            await backend.inline(self._run_sync)
            return self._value
        else:
            job = backend.start(self._run_sync, tool.capacity)
        try:
            if not await backend.wait(job, tool.max_wait):
                raise TimeoutError("The application's database has not answered.")
        finally:
            if not job.done():
                backend.abandon(job)
                job.add_done_callback(function.retrieve)
                job.cancel()
        outputs.outcome_of(job)
        return self._value
