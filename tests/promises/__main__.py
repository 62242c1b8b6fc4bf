"""Prints the table of promises as Markdown: a row for each scenario, with a note for each cell that does not hold."""

import re
from collections import defaultdict
from importlib import import_module
from itertools import groupby
from pathlib import Path

from tests.promises.needs import Holds, Refused
from tests.promises.table import ENTRIES, ROWS


def listed(entries):
    return "; ".join(re.sub(r"^(A|An|The) ", lambda article: article[0].lower(), entry.title) for entry in entries)


def exceptions(row):
    """Give a note for each reason why some entries do not keep this promise."""
    entries = defaultdict(list)
    for entry in ENTRIES:
        stored = row.verdict(entry, "sqlite")
        in_memory = stored if entry.needs_journal else row.verdict(entry, "memory")
        if not isinstance(stored, Holds):
            entries[kind_of(stored), stored.why].append(entry)
        if in_memory != stored:
            entries[f"{kind_of(in_memory)} without a journal", in_memory.why].append(entry)
    may_lack_journal = [entry for entry in ENTRIES if not entry.needs_journal]
    for (kind, why), affected in entries.items():
        is_general = affected == may_lack_journal and kind.endswith("journal")
        yield f"**{kind}.** {why}" if is_general else f"**{kind}** ({listed(affected)}). {why}"


def kind_of(verdict):
    return "Refused" if isinstance(verdict, Refused) else "Does not apply"


def markdown():
    notes = {}
    yield f"The {len(ROWS)} promises below are tested through these {len(ENTRIES)} entries: {listed(ENTRIES)}."
    yield f"These entries always have a journal: {listed(entry for entry in ENTRIES if entry.needs_journal)}."
    for module, rows in groupby(ROWS, key=lambda row: row.scenario.__module__):
        yield f"\n### {import_module(module).__doc__.splitlines()[0].rstrip('.')}\n"
        yield "| Promise | [Exceptions](#exceptions) |\n|---|---|"
        for row in rows:
            numbers = sorted(notes.setdefault(note, len(notes) + 1) for note in exceptions(row))
            yield f"| {row.scenario.__doc__} | {', '.join(map(str, numbers)) or 'none'} |"
    yield "\n### Exceptions\n"
    yield from (f"{number}. {note}" for note, number in notes.items())


for path in sorted(Path(__file__).parent.glob("test_*.py")):
    import_module(f"tests.promises.{path.stem}")
print(*markdown(), sep="\n")
