"""Puts the table that `python -m tests.promises` prints at the end of the page of guarantees."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/guarantees.md"
MARK = "<!-- The rest of this page is made from tests/promises/ by `python -m manual`. -->\n"


def pages() -> dict[Path, str]:
    # In a process of its own, because a scenario joins the table each time that its module is imported.
    table = subprocess.check_output([sys.executable, "-m", "tests.promises"], cwd=ROOT, text=True)
    written_by_hand, _ = PAGE.read_text(encoding="utf-8").split(MARK)
    return {PAGE: f"{written_by_hand}{MARK}\n{table}"}
