"""Opening the journal that a command names."""

from pathlib import Path
from typing import Annotated

import sqlalchemy as sa
from cyclopts import Parameter

from toolrail.errors import UsageError
from toolrail.journal.store import Journal

JOURNAL = Parameter(env_var="TOOLRAIL_JOURNAL", help="The journal's file or URL.")
Location = Annotated[str, JOURNAL]


def open_journal(location: str) -> Journal:
    """Open a journal that exists. A misspelt path must not make an empty one."""
    file = _file_of(location)
    if file is not None and not Path(file).expanduser().is_file():
        raise UsageError(f"There is no journal at {location}. Pass --journal, or set TOOLRAIL_JOURNAL.")
    return Journal(location)


def _file_of(location: str) -> str | None:
    """None for a database server, and for a URL that `Journal` will refuse."""
    if "://" not in location:
        return location
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        return None
    return url.database if url.get_backend_name() == "sqlite" else None
