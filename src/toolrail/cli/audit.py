"""`toolrail audit`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from toolrail.cli.options import Location, moment_of, open_journal
from toolrail.journal import export
from toolrail.journal.store import DEFAULT_PATH


def audit(
    *,
    since: str | None = None,
    until: str | None = None,
    caller: str | None = None,
    tenant: str | None = None,
    tool: str | None = None,
    run_id: Annotated[str | None, Parameter(name="--run")] = None,
    format: export.Format = "jsonl",
    journal: Location = DEFAULT_PATH,
) -> None:
    """Print who asked, decided and ran what, oldest first.

    Args:
        since: An age such as 30d, or a date or time such as 2030-01-31T09:00Z. With no zone, it is local.
        until: Before this date or time.
        caller: Only this caller's calls.
        tenant: Only this tenant's calls.
        tool: Only this tool's calls.
        run_id: Only this run's calls.
        format: JSON lines, or CSV for a spreadsheet.
    """
    start, end = moment_of("--since", since), moment_of("--until", until)
    events = open_journal(journal).events(start, until=end, caller=caller, tenant=tenant, name=tool, run_id=run_id)
    # As bytes: the export is UTF-8 whatever the terminal is, and CSV has line endings of its own.
    sys.stdout.buffer.writelines(line.encode() for line in export.lines(events, format))
    sys.stdout.buffer.flush()
