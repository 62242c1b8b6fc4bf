from pathlib import Path

from standin import response_with

from toolrail import ToolError, process_response, tool

ORDERS = {1042: {"item": "teapot", "cents": 2400}, 1043: {"item": "kettle", "cents": 3900}}


@tool(effect="read")
def get_order(order_id: int) -> dict:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return ORDERS[order_id]


@tool(effect="write")
def refund(order_id: int, cents: int) -> str:
    """Pay money back to the customer."""
    with Path("payments.txt").open("a") as bank:
        print(f"{cents} cents for order {order_id}", file=bank)
    return f"Refunded {cents} cents."


tools = [get_order, refund]

response = response_with(
    ("refund", {"order_id": 1042, "cents": 300}),
    ("refund", {"order_id": 1042, "cents": 300}),
)
for result in process_response(response, tools):
    print(result.content)
