import os
import sys
import time
from pathlib import Path

from standin import StandIn

from toolrail import Agent, ToolError, ToolExecutor, tool

ORDERS = {1042: {"item": "teapot", "cents": 2400}, 1043: {"item": "kettle", "cents": 3900}}


@tool(effect="read")
def get_order(order_id: int) -> dict:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return ORDERS[order_id]


@tool(effect="write", approve=True)
def refund(order_id: int, cents: int) -> str:
    """Pay money back to the customer."""
    with Path("payments.txt").open("a") as bank:
        print(f"{cents} cents for order {order_id}", file=bank)
    print(f"The money has left. You have 25 seconds to run: kill -9 {os.getpid()}", flush=True)
    time.sleep(25)
    return f"Refunded {cents} cents."


executor = ToolExecutor([get_order, refund], journal="desk.db")
agent = Agent(StandIn(), executor)


def show(run):
    print(f"{run.status}: {run.text}" if run.text else run.status)
    for call in run.pending:
        print(f"  {call.name} {call.arguments} waits for its {call.waits_for}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ask", prompt]:
            show(agent.run(prompt))
        case ["approve", name]:
            for call in executor.pending():
                executor.approve(call, by=name)
                print(f"{name} approved {call.name} {call.arguments}")
        case ["work"]:
            for run in agent.recover():
                show(run)
        case _:
            sys.exit("Usage: python desk.py ask PROMPT | approve NAME | work")
