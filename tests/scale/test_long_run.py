"""Writes with 2 MB results, a window of 32,000 tokens, a kill and an outage. TOOLRAIL_TEST_STEPS=1000 is full size."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.providers import quirks
from tests.providers.loopback import Loopback, Raw
from tests.support import ROOT, call

STEPS = int(os.environ.get("TOOLRAIL_TEST_STEPS", "60"))
RULES = [f"Never refund order {number}." for number in range(70, 90)]


def next_turn(body):
    """A model with no memory: it books the first ledger that its window does not show as booked."""
    seen = json.dumps(body["messages"])
    booked = set(map(int, re.findall(r'ledger\\?": ?(\d+)', seen)))
    if due := set(range(1, STEPS + 1)) - booked:
        return [call("book", ledger=min(due))]
    found = re.search(r"checksum is \d+", json.dumps(body["messages"][-1]))
    return found[0] if found else [call("read_result", handle="r1", search="checksum")]


@pytest.mark.timeout(3600)
def test_a_long_run_finishes_with_no_write_repeated_and_nothing_lost(tmp_path):
    def work():
        command = [sys.executable, "-m", "tests.scale.long_run", tmp_path, server.url, *RULES]
        workers.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True))
        return workers[-1].communicate()[0]

    def answer(body):
        server.requests.clear()
        seen = json.dumps(body["messages"])
        out_of_sight.update(rule for rule in RULES if rule not in seen)
        return next_turn(body)

    def kill(body):
        workers[-1].kill()
        return answer(body)

    outage = [Raw({"error": {"message": "Overloaded"}}, 529, {"Retry-After": "0"})] * 4
    turns = [*[answer] * (STEPS // 3), kill, *[answer] * (STEPS // 3), *outage, *[answer] * STEPS]
    workers, out_of_sight = [], set()
    with Loopback(turns, also=[quirks.window(32_000)]) as server:
        assert (work(), work()) == ("", "failed: overloaded\nchecksum is 7919\n")
    ledgers, _, peaks = zip(*(map(int, line.split()) for line in (tmp_path / "booked").open()), strict=True)
    assert list(ledgers) == list(range(1, STEPS + 1))
    assert not out_of_sight
    print("Peak MB by step:", {step + 1: peaks[step] for step in range(STEPS // 10 - 1, STEPS, STEPS // 10)})
    assert peaks[-1] - peaks[STEPS // 6] < 35 + 0.07 * STEPS  # The history has 0.05 MB a step, of results of 2 MB.
