"""The same world, with a model that only writes scripts and corrects them, and an observer that reads their results."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from itertools import count

from tests.simulation.observer import Observer
from tests.simulation.world import World
from toolrail import Reply, ToolCall

UNDO = "undo"


class ScriptModel:
    """After a script has failed, it sends the same steps again, with one more."""

    names = ("run_script",)

    def __init__(self, world):
        self._world, self._chance, self._numbers = world, world.chance, count(1)

    async def respond(self, request):
        messages = list(request.messages)
        self._world.observer.asked(messages)
        await asyncio.sleep(self._chance.choice([0.01, 0.5]))
        sent = [call["function"] for message in messages for call in message.get("tool_calls", ())]
        if not sent:
            return Reply(calls=[self.wish()])
        if len(sent) > 2 or not messages[-1].get("is_error"):
            return Reply("Done.")
        failed = json.loads(sent[-1]["arguments"])
        return Reply(calls=[self._script(failed["code"].removesuffix("1 / 0"), 1, failed["atomic"])])

    def wish(self, _=None):
        return self._script("", self._chance.randint(2, 4), atomic=self._chance.random() < 0.5)

    def _script(self, code, steps, atomic):
        chance = self._chance
        names = ["look", "pay", "pay", "refund", "refund", "charge"]
        for _ in range(steps):
            step = f"{chance.choice(names)}(order={next(self._numbers)}, cents={chance.choice([5, 5, 10, 40])})"
            forms = [step, f"try: {step}\nexcept Exception: pass", f"if {step}: pass", f"print({step})"]
            code += f"{chance.choice(forms)}\n"
        code += "1 / 0" if chance.random() < 0.4 else ""
        self._world.observer.note("script", repr(code), atomic)
        return ToolCall(f"call_{next(self._numbers)}", "run_script", json.dumps({"code": code, "atomic": atomic}))


class ScriptObserver(Observer):
    """Every step has an order of its own, so the order says which step an effect is of."""

    def check_all(self, events, stored_text, *, is_redacted):
        super().check_all(events, stored_text, is_redacted=is_redacted)
        if self._guesses:
            return
        standing = Counter()
        for effect in self._writes():
            self.require(len(undos := self._undos_of(effect.key)) <= 1, "a write is undone twice", effect.key)
            standing[effect.order] += not undos and effect.name != "charge"
        self.require(max(standing.values(), default=0) <= 1, "a corrected script repeats a write", standing)

    def _check_script(self, key, script, result, until):
        """A script's result tells the truth about the effects under its key."""
        if result.pending or self._guesses:
            return
        effects = [each for each in self._writes() if each.key.startswith(f"{key}:")]
        steps = [int(order) for order in re.findall(r"(?<!look)\(order=(\d+)", script["code"])]
        begun = [steps.index(each.order) for each in sorted(effects, key=lambda each: each.started)]
        self.require(begun == sorted(begun), "a script's writes are out of order", key)
        if result.error:
            self._check_failure(key, script, effects, result)
        elif "notes" not in result.content:
            done = {each.order for each in self._writes()}
            self.require(done.issuperset(steps), "a script succeeds without one of its writes", key)

    def _check_failure(self, key, script, effects, result):
        told = defaultdict(set)
        for title, lines in re.findall(r"(?m)^These (.*):\n((?:\w+\(.*\n?)+)", result.content):
            kind = "unknown" if "may" in title else "undone" if "undone" in title else "made"
            told[kind].update(map(int, re.findall(r'"order": ?(\d+)', lines)))
        landed = {each.order for each in effects}
        undone = {each.order for each in effects if self._undos_of(each.key)}
        is_vague = result.error.outcome_unknown and not told
        self.require(is_vague or landed <= set().union(*told.values()), "a write is kept quiet", key, result.content)
        made = {each.order for each in self._writes()}  # An idempotent write may be under an earlier script's key.
        undone |= {each.order for each in self._effects.values() if each.name == UNDO and each.order not in landed}
        self.require(told["made"] <= made and told["undone"] <= undone, "a write or an undo is made up", key)
        was_left = any(":undo" in asked and asked.startswith(key) for asked, _ in self._people)
        run = self._ended.get(key.partition(":")[0])
        # A cancellation undoes nothing, and an outage may stop it after the script and before the run.
        is_cancelled = (run and run.status == "cancelled") or "the run was cancelled" in result.error.message
        is_excused = was_left or is_cancelled or not script["atomic"]
        self.require(is_excused or not told["made"], "an atomic script leaves a write", key, result.content)

    def _writes(self):
        return [each for each in self._effects.values() if each.name != UNDO]

    def _undos_of(self, key):
        return [each for each in self._effects.values() if each.key.startswith(f"{key}:")]


class ScriptWorld(World):
    model_class, observer_class = ScriptModel, ScriptObserver

    def _call_back(self):
        """No script here waits for a result. Instead, now and then somebody undoes a run."""
        if self.chance.random() < 0.3:
            self._undo()
