"""What `features` measures, in Python and as a TARGET. No tool takes any time of its own."""

from sqlalchemy.orm import Session

from toolrail import Agent, Approval, Budget, Injected, Known, Reply, ToolCall, ToolExecutor, tool
from toolrail.scripts import run_script


@tool(effect="read")
def text(size: int) -> str:
    return "x" * size


@tool(effect="write")
def pay(order: int) -> str:
    return "Paid."


@tool(budget=Budget("order", 10**12))
def spend(order: int) -> str:
    return "Paid."


@tool(approve=Approval(standing=True))
def refund(order: int) -> str:
    return "Refunded."


@tool(effect="transaction")
def book(order: int, db: Injected[Session]) -> str:
    return "Booked."


@tool(effect="read", untrusted=["body"])
def read_mail(count: int) -> list[dict]:
    return [{"sender": f"{n}@example.com", "body": f"Where is order {n}?"} for n in range(count)]


@tool(effect="write", after_untrusted=Known("to"))
def send_mail(to: str) -> str:
    return "Sent."


class Model:
    """Is told `calls N`, `plan N` or `steps N`, and answers anything else."""

    steps = 0

    async def respond(self, request):
        last = request.messages[-1]
        match last["role"] == "user" and last["content"].split():
            case ["calls", count]:
                orders = range(int(count), 2 * int(count))  # So that `calls 200` repeats nothing of `calls 1`.
                return Reply(calls=[ToolCall(f"c{n}", "refund", {"order": n}) for n in orders])
            case ["plan", count]:
                return Reply(calls=[ToolCall("c", "run_script", {"code": f"for n in range({count}): refund(order=n)"})])
            case ["steps", count]:
                self.steps = int(count)
        if not self.steps:
            return Reply("Done.")
        self.steps -= 1
        return Reply(calls=[ToolCall(f"c{self.steps}", "text", {"size": 1000 + self.steps})])


def desk(journal=None, **options):
    executor = ToolExecutor([text, pay, spend, refund, run_script], journal=journal, max_content=10**7)
    return Agent(Model(), executor, max_iterations=10**6, **options)


agent = desk()
