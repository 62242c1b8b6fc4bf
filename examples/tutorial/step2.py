from standin import response_with

from toolrail import ToolError, process_response

ORDERS = {1042: {"item": "teapot", "cents": 2400}, 1043: {"item": "kettle", "cents": 3900}}


def get_order(order_id: int) -> dict:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return ORDERS[order_id]


tools = [get_order]

response = response_with(
    ("get_order", {"order_id": 1024}),
    ("get_order", {"order_id": "the teapot"}),
)
for result in process_response(response, tools):
    print(result.content)
