"""One message of the user is one exchange, whatever a framework does to its history and whichever agent makes the call.

A run may make two refunds. Every agent has an executor of its own, and they share one journal.
"""

from contextlib import ExitStack, closing

import pytest

from toolrail import Budget, Journal, ToolExecutor, tool


@pytest.fixture
def paid():
    return []


@pytest.fixture
def executor(paid, tmp_path):
    @tool(effect="write", budget=Budget(lambda _: 1, 2, per="run", name="refunds"))
    def refund(order: int) -> str:
        """Pay money back."""
        paid.append(order)
        return "paid"

    with ExitStack() as exits:
        yield lambda: ToolExecutor([refund], journal=exits.enter_context(closing(Journal(tmp_path / "j.db"))))
