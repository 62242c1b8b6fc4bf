import json

from standin import response_with

from toolrail import get_tool_defs, process_response

ORDERS = {1042: {"item": "teapot", "cents": 2400}, 1043: {"item": "kettle", "cents": 3900}}


def get_order(order_id: int) -> dict:
    """Look up an order."""
    return ORDERS[order_id]


tools = [get_order]
print(json.dumps(get_tool_defs(tools), indent=2))

response = response_with(
    ("get_order", {"order_id": 1042}),
)
for result in process_response(response, tools):
    print(result.content)
