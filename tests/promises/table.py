"""The table of promises. Each scenario is written once, and runs through every entry on every store.

A row is a test that is marked `@promise(*needs)`. A column is a class in `ENTRIES`, which says what it `lacks`. A cell
holds unless its row needs something that its column lacks, so a new row or column is tested everywhere by default.
`python -m tests.promises` prints the table.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.promises.entries import agents, direct, frameworks, mcp, service
from tests.promises.needs import Holds, Need, NoSense, Refused

ENTRIES = [
    direct.ProcessResponse,
    direct.Execute,
    direct.ExecuteAll,
    agents.Loop,
    agents.Script,
    agents.InnerAgent,
    agents.Worker,
    service.HttpCall,
    service.HttpChat,
    mcp.Mcp,
    mcp.Gateway,
    frameworks.LangChain,
    frameworks.PydanticAI,
    frameworks.AgentsSdk,
]
STORES = ["memory", "sqlite", "postgresql"]
ROWS = []

MEMORY_LACKS = {
    Need.JOURNAL: Refused("A restart would forget what was spent.", naming="journal"),
    Need.AUDIT: NoSense("The audit is read from a journal."),
    Need.RECEIPT: NoSense("A receipt belongs to a journal's record."),
    Need.NO_TRANSCRIPT: NoSense("Nothing is stored without a journal."),
}


@dataclass(frozen=True)
class Row:
    scenario: Callable
    needs: tuple[Need, ...]

    def verdict(self, entry, store):
        """Say what is expected of one cell. A scenario that makes no sense is not tried, so that reason comes first."""
        if store == "memory" and entry.needs_journal:
            return entry.needs_journal
        lacks = MEMORY_LACKS | entry.lacks | entry.lacks_in_memory if store == "memory" else entry.lacks
        verdicts = [lacks[need] for need in self.needs if need in lacks]
        return min(verdicts, key=lambda verdict: isinstance(verdict, Refused), default=Holds())

    def cells(self):
        for entry in ENTRIES:
            for store in STORES:
                if isinstance(self.verdict(entry, store), NoSense):
                    continue
                marks = [pytest.mark.slow] if store == "postgresql" or entry.is_slow else []
                yield pytest.param(entry, store, marks=marks, id=f"{entry.__name__}-{store}")


def promise(*needs):
    """Add a scenario, which is a function of a `Desk`, to the table, and make a test of each of its cells."""

    def add(scenario):
        row = Row(scenario, needs)
        ROWS.append(row)

        @pytest.mark.parametrize(("entry", "store"), list(row.cells()))
        def test(entry, store, desk):
            verdict = row.verdict(entry, store)
            if isinstance(verdict, Refused):
                with desk.expect_refusal(verdict.naming):
                    scenario(desk)
            else:
                scenario(desk)

        return test

    return add
