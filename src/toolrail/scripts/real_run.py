"""A script's real calls: answered from the journal as far as that goes, and made from there on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolrail.calls import ToolResult
from toolrail.errors import Denied
from toolrail.execution.call import Call, Suspended, is_unknown
from toolrail.execution.pipeline import run_call
from toolrail.journal.serialization import load_result
from toolrail.scripts.earlier import EarlierWrites
from toolrail.scripts.ledger import ASKED, Ledger
from toolrail.scripts.limits import ScriptStopped
from toolrail.scripts.reads import run_reads

if TYPE_CHECKING:
    from toolrail.journal.call_rows import Change

_UNREACHED = ("new", *ASKED, "denied", "expired")
"""A record in one of these states may come from a rehearsal, and be of a call that the script never makes."""


class Strayed(ScriptStopped):
    def __init__(self) -> None:
        super().__init__("The script was resumed, and did not make the calls that it had made before. It was stopped.")


class Waiting(Exception):
    """The script has come to a call that waits."""

    def __init__(self, child: Call, wait: Suspended, requests: list[Change]) -> None:
        self.child, self.wait = child, wait
        self.requests = requests
        """Its request for approval, if that is new. It has not been stored."""


class RealRun:
    def __init__(self, ledger: Ledger, earlier: EarlierWrites, atomic: bool) -> None:
        self._ledger, self._earlier, self._atomic = ledger, earlier, atomic
        self._to_replay = {key for key, record in ledger.records.items() if record.state not in _UNREACHED}
        self.reached: set[str] = set()
        """The keys of its calls so far, but for the plain reads."""
        self.failed: Counter[str] = Counter()
        """By tool, the calls that failed for another reason than a denial."""

    def require_replayed(self) -> None:
        """Raise unless the script has made every call that it had made before."""
        if self._to_replay:
            raise Strayed

    async def read(self, children: Sequence[Call]) -> Sequence[ToolResult]:
        results = list(map(self._replay, children))
        if new := [child for child, result in zip(children, results, strict=True) if result is None]:
            self._before_new_call()
            fresh = iter(await self._read(new))
            results = [result or next(fresh) for result in results]
        self.failed.update(result.name for result in results if result and result.error)
        return list(filter(None, results))

    async def call(self, child: Call) -> ToolResult:
        result = self._replay(child) or await self._make(child)
        self.reached.add(child.identity)
        if (is_unknown(result) and not child.tool.is_read) or result.details.in_doubt:
            raise ScriptStopped(f"The outcome of a call of {child.name} is unknown, so the script was stopped.")
        if self._atomic and isinstance(result.error, Denied):
            raise ScriptStopped(f"{child.name}: {result.error.message} The script is atomic.")
        if result.error and not isinstance(result.error, Denied):
            self.failed[child.name] += 1
        return result

    def _replay(self, child: Call) -> ToolResult | None:
        record = self._ledger.records.get(child.identity)
        if not (record and record.state == "done" and record.result):
            return None
        if child.tool.settings.middleware and record.claim and not record.result.get("filtered_by"):
            return None  # It came late, or from a person, and has yet to pass middleware.
        self._to_replay.discard(record.key)
        return load_result(record.result)

    def _before_new_call(self) -> None:
        self.require_replayed()
        self._ledger.call.context.check_stop()

    async def _read(self, children: Sequence[Call]) -> list[ToolResult]:
        ledger, results = self._ledger, await run_reads(children)
        if ledger.call.context.can_wait or ledger.is_replayable:
            for child, result in zip(children, results, strict=True):
                ledger.keep(child, result)
        if ledger.is_replayable:
            await ledger.commit()
        return results

    async def _make(self, child: Call) -> ToolResult:
        ledger, history = self._ledger, child.context.history
        if child.identity in self._to_replay:
            self._to_replay.remove(child.identity)
        else:
            self._before_new_call()
        child.earlier_result = await self._earlier.result_of(child)
        require_reversible(child, self._atomic)
        child.tool.require_dependencies(child.context.deps)
        await ledger.admit(child)
        child.requests = []
        outcome = await run_call(child)
        if isinstance(outcome, Suspended):
            raise Waiting(child, outcome, child.requests)
        if (record := child.attempt.record) and record.claim:  # Another process may have made it.
            history.writes = max(history.writes, record.claim.sequence)
        return outcome


def require_reversible(child: Call, atomic: bool) -> None:
    if atomic and child.tool.is_known and not (child.tool.is_read or child.tool.options.undo or child.earlier_result):
        raise ScriptStopped(f"{child.name} cannot be undone, so an atomic script may not call it.")
