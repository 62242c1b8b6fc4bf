"""Prints the table of promises as Markdown."""

from importlib import import_module
from itertools import groupby
from pathlib import Path

from tests.promises.needs import Holds, Refused
from tests.promises.table import ENTRIES, ROWS


def markdown():
    reasons = {}

    def words(verdict):
        if isinstance(verdict, Holds):
            return "holds"
        number = reasons.setdefault(verdict.why, len(reasons) + 1)
        return f"{'refused' if isinstance(verdict, Refused) else 'n/a'} ({number})"

    def cell(row, entry):
        stored = words(row.verdict(entry, "sqlite"))
        in_memory = stored if entry.needs_journal else words(row.verdict(entry, "memory"))
        return stored if stored == in_memory else f"{stored} / {in_memory}"

    yield "Where a cell has two parts, the first is with a journal and the second without."
    for module, rows in groupby(ROWS, key=lambda row: row.scenario.__module__):
        yield f"\n## {import_module(module).__doc__.rstrip('.')}\n"
        yield f"| Promise | {' | '.join(entry.title for entry in ENTRIES)} |"
        yield "|---" * (len(ENTRIES) + 1) + "|"
        for row in rows:
            yield f"| {row.scenario.__doc__} | {' | '.join(cell(row, entry) for entry in ENTRIES)} |"
    yield "\n## Reasons\n"
    yield from (f"{number}. {why}" for why, number in reasons.items())


for path in sorted(Path(__file__).parent.glob("test_*.py")):
    import_module(f"tests.promises.{path.stem}")
print(*markdown(), sep="\n")
