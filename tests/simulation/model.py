"""A model that repeats itself, garbles its calls, is cut off and fails. Asked twice, it answers differently."""

import asyncio
import json
from itertools import count

from tests.simulation.observer import NEVER, Simulated
from toolrail import Reply, ToolCall

NAMES = ["look", "pay", "pay", "refund", "refund", "charge", "export"]
_OUTER = ["clerk", "run_script"]
"""The clerk has neither of these."""


class Model:
    def __init__(self, world):
        self._world, self._chance, self._numbers = world, world.chance, count(1)
        self.names = world.chance.sample([*NAMES, *_OUTER], world.chance.choice([1, 2, 3, 8]))

    async def respond(self, request):
        chance, messages = self._chance, list(request.messages)
        self._world.observer.asked(messages)
        await asyncio.sleep(chance.choice([0.01, 0.05, 0.5]))
        if self._world.is_troubled() and chance.random() < 0.1:
            raise Simulated("The provider is down.")
        turns = [message for message in messages if message["role"] == "assistant"]
        if len(turns) >= chance.randint(1, 3):
            return Reply("Done.")
        if chance.random() < 0.05:
            return Reply(calls=[self._call("pay", {"order": NEVER, "cents": 1})], stop="cut_off")
        names = [name for name in self.names if name not in _OUTER or messages[0]["content"] == "Go."] or NAMES
        earlier = [each["function"] for turn in turns for each in turn.get("tool_calls", ())]
        earlier = [each for each in earlier if str(NEVER) not in each["arguments"]]  # Sent whole, it would be right.
        calls = []
        for _ in range(chance.choice([1, 1, 2, 3])):
            roll = chance.random()
            if calls and roll < 0.1:
                calls.append(calls[-1])
            elif earlier and roll < 0.5:
                calls.append(self._call(**chance.choice(earlier[-2:])))
            else:
                calls.append(self._garbled() if roll > 0.9 else self.wish(chance.choice(names)))
            earlier.append({"name": calls[-1].name, "arguments": calls[-1].arguments})
        self._world.observer.note("model", len(turns) + 1, *(f"{call.name}{call.arguments}" for call in calls))
        return Reply(calls=calls)

    def wish(self, name):
        """Make a call for an order that no other call has."""
        if name == "run_script":
            return self._call(name, self._script())
        if name == "clerk":
            return self._call(name, {"request": f"Request {next(self._numbers)}."})
        return self._call(name, {"order": next(self._numbers), "cents": self._chance.choice([10, 20, 40])})

    def _script(self):
        chance, lines = self._chance, ["results = []"]
        is_atomic = chance.random() < 0.5
        names = [name for name in NAMES if not (is_atomic and name == "export")]
        for name in chance.choices(names, k=chance.randint(1, 3)):
            step = f"results.append({name}(order={next(self._numbers)}, cents=10))"
            lines.append(chance.choice([step, step, f"try:\n    {step}\nexcept Exception:\n    pass"]))
        lines.append(chance.choice(["results", "raise ValueError('No.')"]))
        return {"code": "\n".join(lines), "atomic": is_atomic}

    def _garbled(self):
        name, arguments = self._chance.choice(
            [
                ("pay", f'{{"order": {NEVER}, "cents": 1'),
                ("pay", {"order": NEVER, "cent": 1}),
                ("pay", {"order": NEVER, "cents": "some"}),
                ("pay", {"order": NEVER, "cents": -50}),
                ("refund", {"order": NEVER}),
                ("payy", {"order": NEVER, "cents": 1}),
            ]
        )
        return self._call(name, arguments)

    def _call(self, name, arguments):
        call_id = "" if self._chance.random() < 0.05 else f"call_{next(self._numbers)}"
        return ToolCall(call_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments))
