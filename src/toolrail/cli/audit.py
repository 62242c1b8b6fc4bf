"""`toolrail audit`."""

import sys
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter

from toolrail.cli.options import Location, moment_of, open_journal
from toolrail.cli.terminal import one_line, progress_bar
from toolrail.journal import export
from toolrail.journal.records import AuditEvent
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.utils.checks import require


def audit(
    *,
    since: str | None = None,
    until: str | None = None,
    caller: str | None = None,
    tenant: str | None = None,
    by: str | None = None,
    tool: str | None = None,
    run_id: Annotated[str | None, Parameter(name="--run")] = None,
    format: export.Format = "jsonl",
    checkpoint: bool = False,
    verify: str | None = None,
    journal: Location = DEFAULT_PATH,
) -> int:
    """Print who asked, decided and ran what, oldest first.

    Times are printed in UTC. A CSV cell that a spreadsheet would take for a formula starts with `'`.

    Args:
        since: An age such as 30d, or a date or time such as 2030-01-31T09:00Z. With no zone, it is local.
        until: Before this date or time.
        caller: Only this caller's calls.
        tenant: Only this tenant's calls.
        by: Only what this person asked for, decided or ordered.
        tool: Only this tool's calls.
        run_id: Only this run's calls.
        format: JSON lines, or CSV for a spreadsheet.
        checkpoint: Print a checkpoint in place of the events: a digest of each, to keep elsewhere.
        verify: A checkpoint's file. Name the first event that has since been changed, removed or inserted.
    """
    if checkpoint or verify is not None:
        has_filter = any(value is not None for value in (since, until, caller, tenant, by, tool, run_id))
        require(not has_filter and format == "jsonl", "A checkpoint is of the whole audit: give no filter or format")
        require(not (checkpoint and verify is not None), "Give --checkpoint or --verify, not both")
        return _checkpoint(open_journal(journal)) if verify is None else _verify(open_journal(journal), verify)
    start, end = moment_of("--since", since), moment_of("--until", until)
    store = open_journal(journal)
    events = store.events(start, until=end, caller=caller, tenant=tenant, by=by, name=tool, run_id=run_id)
    # As bytes: the export is UTF-8 whatever the terminal is, and CSV has line endings of its own.
    sys.stdout.buffer.writelines(line.encode() for line in export.lines(events, format))
    sys.stdout.buffer.flush()
    return 0


def _checkpoint(journal: Journal) -> int:
    with progress_bar("Reading the audit") as update:
        journal.checkpoint(sys.stdout, on_progress=lambda done, total: update(completed=done, total=total))
    return 0


def _verify(journal: Journal, path: str) -> int:
    with progress_bar("Verifying") as update:
        result = journal.verify(path, on_progress=lambda done, total: update(completed=done, total=total))
    print(result)
    if result.removals:
        print("Since then, the audit says that these were ordered. Confirm that they really were:")
    for event in result.removals:
        print(one_line(f"  {_describe_removal(event)}", None))
    return 0 if result else 1


def _describe_removal(event: AuditEvent) -> str:
    whose = "".join(f", {kind} {name}" for kind, name in [("caller", event.caller), ("tenant", event.tenant)] if name)
    when = f"{datetime.fromtimestamp(event.at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"Event {event.id}, {when}: {event.by or 'a program'} {event.type} {event.details['events']} events{whose}"
