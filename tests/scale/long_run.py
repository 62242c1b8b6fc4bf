"""A process that works on one long run until it is over: python -m tests.scale.long_run FOLDER URL [RULE...]"""

import os
import resource
import sys
from pathlib import Path

from toolrail import Agent, NotFoundError, ProviderError, ToolExecutor, make_model, tool

folder, url, rules = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]


@tool(effect="write")
def book(ledger: int) -> str:
    """Book a ledger, and give its report."""
    with (folder / "booked").open("a") as log:
        print(ledger, os.getpid(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000, file=log)
    half = f"Entry of ledger {ledger:04}.\n" * 45_455
    return f"{half}The checksum is {ledger * 7919}.\n{half}"


model = make_model("anthropic:m", base_url=url, api_key="x")
agent = Agent(model, ToolExecutor([book], journal=folder / "journal.db"), max_iterations=2000)
try:
    run = agent.get("long")
except NotFoundError:
    agreed = {"role": "assistant", "content": "Noted."}
    said = [message for rule in rules for message in ({"role": "user", "content": rule}, agreed)]
    run = agent.create("Book every ledger, and then give the checksum of the first.", run_id="long", history=said)
while run.status != "completed":
    try:
        run = agent.resume(run.id)
    except ProviderError as error:
        print("failed:", error.kind)
print(run.output)
