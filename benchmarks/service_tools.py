"""What `service_load` serves: one read, as a plain function and as a coroutine. Neither takes any time of its own."""

from toolrail import tool


def get_order(order_id: int) -> dict:
    """Look up an order."""
    return {"id": order_id, "item": "Espresso machine", "status": "shipped", "paid_cents": 24900}


async def fetch_order(order_id: int) -> dict:
    """Look up an order."""
    return get_order(order_id)


sync_read = tool(get_order, effect="read")
async_read = tool(fetch_order, effect="read")
