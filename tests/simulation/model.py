"""A model that repeats itself, garbles its calls, is cut off and fails. Asked twice, it answers differently."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from itertools import count

from tests.simulation.facts import NEVER, Batch, Simulated, Step, prompt_for
from toolrail import ProviderError, Reply, ToolCall

PLAIN = ["look", "pay", "pay", "refund", "refund", "charge", "export", "transfer"]
_COMPOSITE = ["clerk", "run_script"]
_WITHOUT_UNDO = ["export", "transfer"]
_GARBLED = [
    ("pay", f'{{"order": {NEVER}, "cents": 1'),
    ("pay", {"order": NEVER, "cent": 1}),
    ("pay", {"order": NEVER, "cents": "some"}),
    ("pay", {"order": NEVER, "cents": -50}),
    ("refund", {"order": NEVER}),
    ("payy", {"order": NEVER, "cents": 1}),
]
_CHATTER = " Let me see." * 60
"""It makes a turn longer than its line in a summary, so that compaction gains something."""


class Model:
    """Serves the outer agent and the clerk. It remembers each conversation, even what its window no longer shows."""

    def __init__(self, world):
        self._world, self._chance, self._observer = world, world.chance, world.observer
        self._numbers = count(100_001)  # No amount or other number is as long as an order's.
        self.names = self._chance.sample([*PLAIN, *_COMPOSITE], self._chance.choice([1, 2, 3, 8]))
        if self._chance.random() < 0.06:
            self.names = ["run_script"]
        self._requests = Counter()  # By run.
        self._wishes = defaultdict(list)  # By conversation: the plain calls of its turns, scripts and clerks.
        self._turns = defaultdict(list)  # By conversation: the steps of each outer turn.
        self._scripts = {}  # By code.

    async def respond(self, request):
        chance, messages = self._chance, list(request.messages)
        asked_at = self._observer.now()
        self._observer.asked(messages)
        await asyncio.sleep(chance.choice([0.01, 0.05, 0.5]))
        if self._world.is_chaotic and chance.random() < self._world.policy.downtime:
            raise Simulated("The provider is down.")
        turns = sum(message["role"] == "assistant" for message in messages)
        if turns > self._world.policy.window:
            raise ProviderError("The window is full.", kind="context_length")

        is_clerk = messages[0]["content"].startswith("Request")
        # The system prompt names the run, and so does a request to the clerk.
        root = re.search(r"\[(\w+)]", messages[0]["content"] if is_clerk else request.system_prompt)[1]
        if not is_clerk:
            turns = self._requests[root]
            self._requests[root] += 1
        is_done = turns >= chance.randint(1, 3)
        text = f"Reply {next(self._numbers)}." + ("" if is_done else _CHATTER)
        self._observer.replying(text, messages, asked_at)
        if is_done:
            return Reply(text)
        if chance.random() < 0.05:
            return Reply(text, [self.call(Step("pay", {"order": NEVER, "cents": 1}))], stop="cut_off")
        steps = self._clerks_turn(root) if is_clerk else self._outer_turn(root, is_first=turns == 0)
        return Reply(text, self._calls(root, steps))

    def wish(self, name, root):
        """Make a call that no other is like, though a script's steps and a clerk's calls may repeat earlier ones."""
        if name == "run_script":
            return self._script(root)
        if name == "clerk":
            return Step(name, {"request": prompt_for(f"Request {next(self._numbers)}.", root)})
        step = Step(name, {"order": next(self._numbers), "cents": self._chance.choice([5, 10, 10, 20, 40])})
        self._wishes[self._world.conversation_of(root)].append(step)
        return step

    def call(self, step):
        name, arguments = step.name, step.arguments
        if arguments == {"order": NEVER}:
            name, arguments = self._chance.choice(_GARBLED)
        call_id = "" if self._chance.random() < 0.05 else f"call_{next(self._numbers)}"
        return ToolCall(call_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _calls(self, root, steps):
        calls = [self.call(step) for step in steps]
        if self._chance.random() < 0.05:  # The very same call, with its id.
            calls.append(calls[-1])
            steps = [*steps, steps[-1]]
        self._observer.batches.append(Batch(steps))
        self._observer.note("model", root, *(f"{call.name}{call.arguments}" for call in calls))
        return calls

    def _outer_turn(self, root, *, is_first):
        """A user's "try again" mostly gets an earlier turn again, and so does a model that is caught in a loop."""
        turns = self._turns[self._world.conversation_of(root)]
        if turns and self._chance.random() < (0.7 if is_first else 0.3):
            self._observer.note("resends a turn", root)
            return [self._corrected(step, root) for step in self._chance.choice(turns[-2:])]
        turns.append(self._steps(root, self.names))
        return turns[-1]

    def _clerks_turn(self, root):
        return self._steps(root, [name for name in self.names if name not in _COMPOSITE] or PLAIN)

    def _steps(self, root, names):
        steps = []
        for _ in range(self._chance.choice([1, 1, 2, 3])):
            if self._chance.random() < 0.1:
                steps.append(Step("pay", {"order": NEVER}))
            else:
                steps.append(self._earlier_wish(root, 0.3) or self.wish(self._chance.choice(names), root))
        return steps

    def _earlier_wish(self, root, probability):
        wishes = self._wishes[self._world.conversation_of(root)]
        return self._chance.choice(wishes[-3:]) if wishes and self._chance.random() < probability else None

    def _script(self, root):
        chance = self._chance
        is_atomic = chance.random() < 0.4
        if chance.random() < 0.25:  # A plan, as the model is told to write one: each item may be denied by itself.
            wishes = [self.wish("refund", root) for _ in range(chance.randint(3, 5))]
            return self._write_script([Step(each.name, each.arguments, is_caught=True) for each in wishes], False)
        steps = []
        for _ in range(chance.randint(1, 4)):
            steps = self._with_one_more(steps, root, is_atomic)
        return self._write_script(steps, is_atomic)

    def _corrected(self, step, root):
        """Send a script again as it was, or with one more step."""
        if step.name != "run_script" or self._chance.random() < 0.3:
            return step
        script = self._scripts[step.subject]
        return self._write_script(self._with_one_more(script.steps, root, script.is_atomic), script.is_atomic)

    def _with_one_more(self, steps, root, is_atomic):
        names = [name for name in PLAIN if not (is_atomic and name in _WITHOUT_UNDO)]
        wish = self._earlier_wish(root, 0.2)
        if not wish or wish.name not in names or wish.subject in (step.subject for step in steps):
            wish = self.wish(self._chance.choice(names), root)
        return [*steps, Step(wish.name, wish.arguments, is_caught=self._chance.random() < 0.3)]

    def _write_script(self, steps, is_atomic):
        lines = ["results = []"]
        for step in steps:
            call = f"{step.name}(order={step.arguments['order']}, cents={step.arguments['cents']})"
            if step.is_caught:
                lines.append(f"try: {call}\nexcept Exception: pass")
            else:
                lines.append(self._chance.choice([f"results.append({call})", f"if {call}: pass", f"print({call})"]))
        lines.append(self._chance.choice(["results", "results", "1 / 0"]))
        code = "\n".join(lines)
        self._scripts[code] = Batch(steps, is_script=True, is_atomic=is_atomic)
        self._observer.batches.append(self._scripts[code])
        return Step("run_script", {"code": code, "atomic": is_atomic})
