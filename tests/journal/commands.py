"""`toolrail runs`, called in this process."""

import io
from contextlib import redirect_stdout

import pytest

from toolrail.cli import app


def runs(journal, *arguments):
    """Return the command's exit code and what it printed."""
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as exit_:
        app(["runs", *arguments, "--journal", str(journal)])
    return exit_.value.code, printed.getvalue()


def decide(journal, *arguments):
    code, printed = runs(journal, *arguments)
    assert code == 0, printed
