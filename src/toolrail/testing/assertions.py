"""Lets a failed `assert` inside a tool fail the test, where it would otherwise be one more error for the model."""

from typing import Any

from toolrail.agent.run import Run


class RaisesAssertions:
    """A model for tests. The loop shows it each run once that has halted, so that the run itself is not disturbed."""

    def check_run(self, run: Run[Any]) -> None:
        for result in run.results:
            # An error with no reference was meant: the tool raised it, or `refusals` names its class.
            if result.error and result.error.reference and isinstance(cause := result.error.__cause__, AssertionError):
                raise cause
