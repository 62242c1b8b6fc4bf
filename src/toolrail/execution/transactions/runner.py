"""How a tool whose effects are all in one database transaction is run exactly once.

A write that is cut off by a crash waits for a person, because nobody knows whether it took effect. Here the database
knows: the call's receipt commits with its effects. So the protocol of `Attempt` stays as it is, and wherever that would
have a try in doubt, the receipt is asked. The invariant is that a try is said to have failed only once it can no longer
commit: it was stopped before its commit began, or its receipt has been fenced. A person who says that a try did not
happen may be wrong, so their word lets the call run again, but it never stands in for the receipt.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from toolrail.calls import ToolResult
from toolrail.context import PerCall
from toolrail.errors import JournalError, ToolError, ToolErrorType
from toolrail.execution.call import CANCELLED, Call, Outcome, took_no_effect
from toolrail.execution.durability import recovery
from toolrail.execution.durability.attempt import Attempt, Handler, RevisionConflict
from toolrail.execution.durability.outbox import RECORD_DELAYS
from toolrail.execution.failures import error_of_tool, is_transient, unavailable
from toolrail.execution.policies.repeats import is_identical
from toolrail.execution.runners import function
from toolrail.execution.stored_form import has_same_origin
from toolrail.execution.transactions.databases import NotAtomic
from toolrail.execution.transactions.receipts import PAGE, PartlyCommitted, Receipt, Receipts, Superseded
from toolrail.execution.transactions.transaction import ReceiptsTransaction, ToolTransaction
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.receipts import ReceiptMark, mark_of
from toolrail.journal.records import CallRecord
from toolrail.spec import JsonObject

T = TypeVar("T")

log = logging.getLogger("toolrail")

RECEIPT = "receipt"
"""Who the audit says settled a call, when its receipt did."""

_PASSING_STATES = ("08", "40", "53300", "57P")
"""PostgreSQL's codes for a lost connection, a conflict, too many connections, and a server that starts or stops."""

_DONE = "~"
"""It sorts after every receipt's id."""

_journal_names: WeakKeyDictionary[Store, str] = WeakKeyDictionary()
"""Each is read before a claim, so that a try needs nothing of the journal."""


class TransactionRunner:
    """Runs one tool's tries, settles those that were cut off, and prunes their receipts."""

    def __init__(self) -> None:
        self._pruned: dict[tuple[str, str | None], tuple[float, str]] = {}
        """By journal and tenant, who may have a database of their own: the cutoff, and the last id that was seen."""

    def given_to(self, call: Call) -> str:
        """Name the `PerCall` dependencies that a call has in the place of its executor's."""
        deps = function.injected_by(call)
        return " ".join(sorted(name for name in call.context.given if isinstance(deps.get(name), PerCall)))

    # A try.

    async def run(self, call: Call, attempt: Attempt) -> Outcome:
        """Run one try. This is the innermost handler, in the place of `function_runner`."""
        context = call.new_context(call.tool.timeout and call.backend.monotonic() + call.tool.timeout)
        tool = function.with_values(call, call.fresh_values(), context)
        record = attempt.record
        transaction = ToolTransaction(call, context, tool, record and _receipt_of(call, record))
        attempt.start_try(context)
        try:
            await function.invoke(call, attempt, transaction.as_function())
        except BaseException as exception:
            result = call.cancelled()
            try:
                result = await _result_after(exception, transaction, _was_released(record))
            except Exception as error:
                result = _in_doubt(call, error)
                if function.is_the_tools_own(exception):
                    _stop_run_if_away(call, error)
            finally:
                attempt.end_try(result)
            if not function.is_the_tools_own(exception):
                raise
            return result
        return attempt.end_try(transaction.result)

    async def check_refusal(self, inner: Handler, call: Call, attempt: Attempt) -> Outcome:
        """Ask the receipt before a call is said not to have run, as by its budget or by a changed signature."""
        while True:
            outcome = await inner(call, attempt)
            is_refused = isinstance(outcome, ToolResult) and took_no_effect(outcome) and not attempt.has_started
            record = await recovery.read_record(call) if is_refused and not attempt.is_preview else None
            if not (record and record.name == call.name and has_same_origin(call, record)):
                return outcome
            news = await recovery.ask_receipt(call, record)
            if record.state not in ("running", "unknown", "done") and _was_released(record):
                verdict = await self.settle(call, record)
                if verdict is None:
                    message = "This call was started, and its outcome is unknown."
                    return call.failed(ToolError(message, outcome_unknown=True))
                news = lifecycle.Finished(verdict.result) if isinstance(verdict, lifecycle.Confirmed) else None
            if news is None:
                return outcome
            attempt.see(record)
            with suppress(RevisionConflict):
                await attempt.advance(call, news)

    async def check_twins(self, inner: Handler, call: Call, attempt: Attempt) -> Outcome:
        """Ask the receipts of identical calls whose records may be wrong, so that this one repeats only what was made.

        Such a call was closed on a person's word, or was cut off in a run that this call's run has taken over from.
        """
        store = call.context.store
        if call.identity and store.is_journal and not (call.barrier or attempt.is_preview):
            alike: list[CallRecord] = await call.in_store(store.alike_anywhere, call.identity.action, 0)
            try:
                for record in alike:
                    if _was_closed_unchecked(record) and is_identical(call, record):
                        await self._correct(call, record)
                    elif self._was_left_behind(call, record):
                        with suppress(PartlyCommitted):  # It stays in doubt.
                            await call.in_store(store.apply, record, await self.verdict_on(call, record))
            except JournalError:
                raise
            except Exception as error:
                _stop_run_if_away(call, error)
                return call.failed(_rolled_back(call, error))
        return await inner(call, attempt)

    def _was_left_behind(self, call: Call, record: CallRecord) -> bool:
        """Tell whether a record is of this call in another run, and waits for a receipt in this call's database."""
        context, claim = call.context, record.claim
        is_of_earlier_run = record.exchange == context.exchange and record.run_id != context.run_id
        if not (claim and is_of_earlier_run and record.awaits_receipt and not record.doubted):
            return False
        has_same_database = record.subject.definition == call.tool.definition and claim.given == self.given_to(call)
        return has_same_database and record.is_in_doubt(context.store.now()) and is_identical(call, record)

    async def _correct(self, call: Call, record: CallRecord) -> None:
        with suppress(PartlyCommitted):  # Its receipt will never say, so the person's word stands.
            verdict = await self.verdict_on(call, record)
            if isinstance(verdict, lifecycle.Confirmed):
                events = [lifecycle.Corrected(RECEIPT, verdict.result)]
                store = call.context.store
                await call.in_store(store.update, record.key, lambda now: [] if now.has_succeeded else events)

    # A try that was cut off.

    async def settle(self, call: Call, record: CallRecord) -> lifecycle.Event | None:
        """Ask the receipt how a try in doubt has ended. None if it cannot say."""
        try:
            return await self.verdict_on(call, record)
        except JournalError:
            raise
        except Exception as error:
            _stop_run_if_away(call, error)
            log.exception("The receipt of %s could not be read.", record.key)
            return None

    async def verdict_on(self, call: Call, record: CallRecord) -> lifecycle.Confirmed | lifecycle.Released:
        """Fence a try, and give the event that says how it has ended. It raises if the receipt cannot be read."""
        await _read_mark(call)
        stored = await _fence(call, _receipt_of(call, record))
        if stored is None:
            return lifecycle.Released(RECEIPT)
        return lifecycle.Confirmed(RECEIPT, stored | {"arguments": record.subject.shown})

    # Old receipts.

    async def prune_first(self, inner: Handler, call: Call, attempt: Attempt) -> Outcome:
        """Prune before a try is claimed, since only a call may have the way to its database."""
        if call.context.store.is_journal:
            await self.prune(call)
        return await inner(call, attempt)

    async def prune(self, call: Call) -> bool:
        """Delete a page of the receipts whose keys the journal has pruned. Tell whether there is a next page."""
        mark = await _read_mark(call)
        owner = mark.journal, call.context.tenant
        cutoff, after = self._pruned.get(owner, (0.0, _DONE))
        if cutoff < mark.pruned_before:
            after = ""
        if after == _DONE:
            return False
        reached = await _prune_page(call, mark, after)
        self._pruned[owner] = mark.pruned_before, reached
        return reached not in (after, _DONE)


async def _result_after(exception: BaseException, tried: ToolTransaction, was_released: bool) -> ToolResult:
    """Find out what has come of a try that raised, timed out or was interrupted. It raises if nobody can know yet."""
    call, is_interrupted = tried.call, not function.is_the_tools_own(exception)
    tried.context.cancelled = True
    if tried.may_have_committed or was_released or isinstance(exception, PartlyCommitted):
        stored = await _fence(call, tried.receipt, () if is_interrupted else RECORD_DELAYS)
        if stored:
            log.warning("%s has committed, in spite of an error.", call.name, exc_info=exception)
            return tried.result_by(stored)
    if is_interrupted or isinstance(exception, Superseded):
        return call.failed(unavailable("The call was interrupted, and its transaction was rolled back."))
    return call.failed(_rolled_back(call, exception))


def _was_released(record: CallRecord | None) -> bool:
    """Tell whether a person has said that an earlier try did not happen. It may have, or it may yet."""
    if not (record and record.claim and record.claim.receipt):
        return False
    return any(verdict.type == "settled" and verdict.by != RECEIPT for verdict in record.verdicts)


def _was_closed_unchecked(record: CallRecord) -> bool:
    """Tell whether a call will never be tried again, and only a person has said that its try did not happen."""
    return lifecycle.allows(record, lifecycle.Corrected) and not record.has_succeeded and _was_released(record)


def _in_doubt(call: Call, cause: Exception) -> ToolResult:
    """Give the result of a call whose receipt cannot be read. If that may change, its type is `unavailable`."""
    log.error("Nobody knows yet whether the transaction of %s has committed.", call.name, exc_info=cause)
    kind = ToolErrorType.UNAVAILABLE if _is_away(call, cause) else ToolErrorType.EXECUTION
    message = "The database did not confirm the commit."
    return call.failed(ToolError(message, type=kind, recoverable=False, outcome_unknown=True))


def _stop_run_if_away(call: Call, error: Exception) -> None:
    """Stop a run as a journal that is away would. A worker resumes it, and its model never hears of the doubt."""
    context = call.context
    if _is_away(call, error) and context.run_id and context.store.is_journal and call.barrier is not CANCELLED:
        raise JournalError(f"The database of {call.name} is unavailable: {type(error).__name__}.") from error


async def _read_mark(call: Call) -> ReceiptMark:
    mark: ReceiptMark = await call.in_store(mark_of, call.context.store)
    _journal_names[call.context.store] = mark.journal
    return mark


def _receipt_of(call: Call, record: CallRecord) -> Receipt | None:
    if not (record.claim and record.claim.receipt):
        return None
    journal = _journal_names[call.context.store]
    return Receipt(record.claim.receipt, journal, str(record.key), record.created, record.version)


async def _in_transaction(call: Call, work: Callable[[Receipts], T]) -> T:
    return await ReceiptsTransaction(call, work).commit()


async def _fence(call: Call, receipt: Receipt | None, delays: tuple[float, ...] = ()) -> JsonObject | None:
    """Give the result that a try has committed, or make sure that it never does. It tries again after each delay."""
    if receipt is None:
        raise LookupError("There is no receipt without a journal.")
    fence = partial(Receipts.fence, receipt=receipt)
    for delay in delays:
        try:
            return await _in_transaction(call, fence)
        except (PartlyCommitted, TimeoutError):
            raise
        except Exception:
            await call.backend.sleep(delay)
    return await _in_transaction(call, fence)


async def _prune_page(call: Call, mark: ReceiptMark, after: str) -> str:
    """Give the id to go on from. The journal is never read inside the transaction, as the two may share a lock."""
    try:
        keys = await _in_transaction(call, lambda receipts: receipts.list_old(mark, after))
        records = await call.in_store(call.context.store.calls_by_key, keys.values())
        kept = {record.claim.receipt: record for record in records.values() if record.claim}
        gone = keys.keys() - kept.keys()
        ended = [each for each in keys.keys() - gone if kept[each].has_succeeded]
        if gone or ended:
            await _in_transaction(call, lambda receipts: receipts.prune(gone, ended))
    except Exception:
        log.exception("The old receipts of %s could not be pruned yet.", call.name)
        return after
    return max(keys) if len(keys) == PAGE else _DONE


def _rolled_back(call: Call, exception: BaseException) -> ToolError:
    """Explain a try that is known to have left nothing behind. So it may be retried, as far as that can help."""
    if isinstance(exception, NotAtomic):
        log.error("%s was rolled back. %s", call.name, exception)
        return ToolError(f"Nothing was changed. {exception}")
    error = error_of_tool(call, exception)
    if not (error.outcome_unknown or error.reference):  # The tool has said no, in its own words.
        return error
    cause = error.__cause__ or exception
    may_pass = error.type is ToolErrorType.TIMEOUT or _may_pass(call, cause)
    known = ToolError(f"{error.message} Nothing was changed.", type=error.type, recoverable=may_pass)
    known.reference, known.__cause__ = error.reference, error.__cause__
    return known


def _is_away(call: Call, error: BaseException) -> bool:
    """Tell whether a receipt that could not be read may be readable later."""
    return _may_pass(call, error) or (error.__cause__ is not None and _is_away(call, error.__cause__))


def _may_pass(call: Call, exception: BaseException) -> bool:
    """Every driver, Django and SQLAlchemy have these names for a lost connection, a lock or a deadlock."""
    is_operational = any(kind.__name__ in ("OperationalError", "InterfaceError") for kind in type(exception).__mro__)
    is_lost = getattr(exception, "connection_invalidated", False)
    sqlstate = str(getattr(getattr(exception, "orig", exception), "sqlstate", ""))  # It is all that asyncpg says.
    return is_operational or is_lost or sqlstate.startswith(_PASSING_STATES) or is_transient(call, exception)
