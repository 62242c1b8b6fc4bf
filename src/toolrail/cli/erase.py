"""`toolrail erase`."""

from functools import partial

from toolrail.cli.options import By, Location, open_journal, operator_name
from toolrail.cli.terminal import confirm, note, one_line
from toolrail.journal.erasure import Erasure
from toolrail.journal.store import DEFAULT_PATH, Journal

_LISTED = 10


def erase(
    *,
    caller: str | None = None,
    tenant: str | None = None,
    conversation: str | None = None,
    containing: str | None = None,
    by: By = None,
    yes: bool = False,
    journal: Location = DEFAULT_PATH,
) -> int:
    """Remove what was said, sent and returned, for good. Who did what and when stays.

    It shows what it has found, and asks first. All the filters that you give must hold.

    Args:
        caller: This caller's conversations and calls.
        tenant: This tenant's conversations and calls.
        conversation: The conversation of this name.
        containing: Each conversation or call that holds this text, in any case.
        yes: Do not ask.
    """
    store, name = open_journal(journal), operator_name(by)
    run = partial(store.erase, caller=caller, tenant=tenant, conversation=conversation, containing=containing, by=name)
    found = run(dry_run=True)
    if found:
        _preview(store, found)
        found.require_finished()
        if not (yes or confirm("It cannot be undone. Erase?")):
            note("Nothing was erased. Answer yes, or pass --yes.")
            return 1
    erasure = run() if found or yes else found  # What has turned up since the preview goes only with consent.
    print(f"Erased {_counts(erasure)}." if erasure else "Nothing matches, so nothing was erased.")
    if erasure.receipts:
        print("Some were transactions. A receipt in another database keeps its result until the tool is next called.")
    return 0


def _preview(journal: Journal, found: Erasure) -> None:
    print(f"This erases the content of {_counts(found)}.")
    for caller, tenant in found.owners[:_LISTED]:
        print(one_line(f"  of {caller or 'no caller'}" + (f" in {tenant}" if tenant else "")))
    if len(found.owners) > _LISTED:
        print(f"  and of {len(found.owners) - _LISTED:,} more callers")
    for run in filter(None, map(journal.run, found.runs[:_LISTED])):
        print(one_line(f"  {run.id}  {run.title}"))
    if len(found.runs) > _LISTED:
        print(f"  and {len(found.runs) - _LISTED:,} more runs")


def _counts(erasure: Erasure) -> str:
    counts = {"run": len(erasure.runs), "call": len(erasure.calls), "event": erasure.events}
    runs, calls, events = (f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    return f"{runs}, {calls} and {events}"
