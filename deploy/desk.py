"""Stand-in tools for the compose file. They keep nothing in the container, so any replica or worker can run them."""

from toolrail import ToolContext, tool


@tool(effect="read", rate_limit="60/minute")
def get_order(order_id: int) -> dict[str, int | str]:
    """Look up an order."""
    return {"id": order_id, "item": "Desk lamp", "paid_cents": 3400}


@tool(effect="idempotent", approve=True)
def refund(order_id: int, cents: int, context: ToolContext) -> str:
    """Pay money back to the customer."""
    # A real one sends context.key to the payment provider as its idempotency key.
    return f"Refunded {cents} cents on order {order_id}, under the key {context.key}."
