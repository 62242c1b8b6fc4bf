"""What the replicas serve."""

from benchmarks import payments
from toolrail import Agent, Injected, ToolContext, ToolExecutor, tool


def charge(order_id: int, context: ToolContext) -> str:
    """A write that needs no approval."""
    return payments.transfer(order_id, context)


@tool(effect="read", rate_limit="10/hour")
def quote() -> int:
    return 42


@tool(effect="read", rate_limit="1000/hour")
def stock() -> int:
    return 7


@tool(effect="read")
def balance(account: Injected[str] = "main") -> str:
    return account


agent = Agent(
    payments.PromptedModel(), ToolExecutor([charge, quote, stock, balance, payments.get_order, payments.write])
)
