"""Stateful tools are methods: each instance has its own. This needs no model.

python examples/stateful.py
"""

from toolrail import ToolCall, ToolExecutor, tool


class Basket:
    def __init__(self) -> None:
        self.items: dict[str, int] = {}

    @tool(effect="idempotent")
    def set_quantity(self, item: str, quantity: int) -> None:
        """Set how many of an item the basket holds."""
        self.items[item] = quantity

    @tool(effect="read")
    def contents(self) -> dict[str, int]:
        """Show the basket."""
        return dict(self.items)


basket = Basket()
executor = ToolExecutor([basket.set_quantity, basket.contents])
calls = [ToolCall("1", "set_quantity", '{"item": "tea", "quantity": 2}'), ToolCall("2", "contents", "{}")]
print(executor.execute_all(calls)[-1].content)  # A read that follows a write sees it: {"tea":2}
