from toolrail.execution.policies.contract import ALLOW, Ask, Policy


class HoldAfter(Policy):
    """Holds writes for a person once a certain tool has been called in the conversation."""

    def __init__(self, name):
        self.name = name

    def applies_to(self, tool):
        return tool.name == self.name or not (tool.is_read or tool.has_children)

    def can_ask(self, tool):
        return not tool.is_read

    async def remember(self, call, result, state):
        if call.name == self.name:
            await state.set("held", True)

    async def check(self, call, state):
        is_held = not call.tool.is_read and await state.get("held")
        return Ask(f"This conversation has called {self.name}.") if is_held else ALLOW
