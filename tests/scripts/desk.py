"""What the tests of the command line and the service load. Its effects are lines in a file of the working folder."""

from pathlib import Path

from tests.service.desk import Clerk, note
from toolrail import Agent, Budget, ToolError, ToolExecutor, tool
from toolrail.scripts import run_script


def take_back(arguments, output):
    if Path(f"shut {arguments['memo']}").exists():
        raise ToolError("The bank is shut.")
    note(f"undo {arguments['memo']}")


@tool(approve=True, budget=Budget("cents", 10_000), undo=take_back)
def refund(memo: str, cents: int) -> None:
    note(f"refund {memo}")


@tool
def pay(memo: str) -> None:
    note(f"pay {memo}")


agent = Agent(Clerk(), ToolExecutor([refund, pay, run_script], journal="toolrail.db"))
