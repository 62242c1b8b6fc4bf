"""Who runs a command, for the record."""

import getpass
from typing import Annotated

from cyclopts import Parameter

from toolrail.errors import UsageError

By = Annotated[str | None, Parameter(env_var="TOOLRAIL_USER")]


def operator_name(given: str | None) -> str:
    """Give the name from `--by`, or else that of the user who runs the command."""
    if given is not None:
        return given
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        raise UsageError("The record needs your name: pass --by NAME, or set TOOLRAIL_USER.") from None
