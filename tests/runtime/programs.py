"""Small programs in processes of their own, for what would disturb the test run: exits, signals and forks."""

import subprocess
import sys
from textwrap import dedent


def run_program(source, *arguments, code=0):
    """Return the words that the program printed."""
    done = subprocess.run(
        [sys.executable, "-u", "-c", dedent(source), *map(str, arguments)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == code, done.stderr
    return done.stdout.split()
