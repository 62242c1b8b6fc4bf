"""A refund desk that a finance team would accept. Run it: python examples/back_office.py

Refunds over 50 EUR need a second person, who is notified and may lower the amount. Each tenant has a daily cap, a
request expires after a day, and the audit shows it all. The model is a scripted one, so this needs no key.
"""

import time
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from toolrail import Agent, Approval, Budget, Injected, Journal, PendingCall, ToolCall, ToolExecutor, tool
from toolrail.testing import ScriptedModel

DAY = 24 * 3600
TENANTS = {"ann": "acme", "cem": "globex"}


@tool(
    approve=Approval(
        when=lambda arguments, context: arguments["cents"] > 5000, not_caller=True, expires=DAY, editable=["cents"]
    ),
    budget=Budget("cents", 12_000, per="day", by="tenant"),
    describe=lambda arguments: f"Refund {arguments['cents'] / 100:.2f} EUR on order {arguments['order_id']}",
)
def refund(order_id: int, cents: int, tenant: Injected[str]) -> str:
    """Pay money back to the customer."""
    return f"{tenant} refunded {cents} cents on order {order_id}."


def main(folder: str) -> None:
    days_gone_by, chat_channel = 0, SimpleQueue[PendingCall]()
    journal = Journal(Path(folder, "desk.db"), clock=lambda: time.time() + days_gone_by * DAY)
    executor = ToolExecutor(
        [refund], journal=journal, deps=lambda caller: {"tenant": TENANTS[caller]}, on_pending=chat_channel.put
    )

    def agent_for(order_id: int, cents: int) -> Agent:
        call = ToolCall("1", "refund", {"order_id": order_id, "cents": cents})
        return Agent(ScriptedModel([[call], "Done."]), executor)

    print("A large refund waits for somebody else, who lowers it.")
    agent = agent_for(1042, 9900)
    run = agent.run("Refund order 1042 in full.", caller="ann")
    request = chat_channel.get(timeout=30)
    print(f"  To the channel: {request.caller} asks: {request.summary}")
    executor.approve(request, by="bob", arguments={"cents": 8000})
    print("  To the model:", agent.resume(run.id).results[0].content.replace("\n", " "))

    print("Each tenant has its own cap.")
    for caller in "ann", "cem":
        print("  To the model:", agent_for(1043, 4500).run("Refund order 1043.", caller=caller).results[0].content)

    print("A request that nobody answers expires.")
    agent = agent_for(1044, 6000)
    run = agent.run("Refund order 1044.", caller="cem")
    print(f"  To the channel: {chat_channel.get(timeout=30).summary}")
    days_gone_by = 2
    print("  To the model:", agent.resume(run.id).results[0].content)

    print("The audit:")
    for event in journal.events():
        print(f"  {event.type:<10} {event.by or '':<4} {event.name} {event.arguments}")
    journal.close()


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary)
