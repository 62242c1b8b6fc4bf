"""Tools for a real server process. What they do is written to the file named by LEDGER."""

import atexit
import os
import subprocess
import sys
import time
from pathlib import Path

from toolrail import Image, ToolContext, tool

print("noise at import")
os.write(1, b"noise on the descriptor\n")
atexit.register(print, "noise at exit")


def note(line):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{line}\n")


@tool(effect="read")
def noisy(text: str) -> str:
    print("noise from a tool", end="")
    subprocess.run([sys.executable, "-c", "import sys; print('noise from a child', sys.stdin.read())"], check=True)
    return text


@tool(effect="read")
def chart() -> Image:
    return Image(b"\x89PNG")


@tool(approve=True)
def refund(cents: int) -> str:
    note(f"refund {cents}")
    return "paid"


@tool
def slow_write(context: ToolContext) -> str:
    note("begun")
    time.sleep(0.5)
    note("abandoned" if context.cancelled else "ended")
    return "done"
