"""People who approve, edit, deny, settle and answer: at the same moment, and from lists that are out of date."""

from contextlib import suppress

from tests.simulation.facts import CALLER
from toolrail import Happened, NotHappened, UsageError

NAMES = [CALLER, "bob", "cy", "di"]


class People:
    def __init__(self, world):
        self._world, self._chance, self._observer = world, world.chance, world.observer
        self._are_hasty = world.chance.random() < 0.25

    def attend(self, agent, pending):
        """Have somebody deal with a pending call, in the current thread."""
        self._observer.shown(pending)
        deal = {"approval": self._judge, "outcome": self._settle, "result": self._answer}[pending.waits_for]
        try:
            deal(agent, pending, self._chance.choice(NAMES))
        except UsageError as refusal:  # Such as for their own call, or one that waits for something else by now.
            self._observer.note("refusal", str(refusal))

    def call_back(self, agent, key):
        """Report a job's result under the key that its tool saw."""
        with suppress(UsageError):
            self._give_result(agent, key, "the job")

    def _answer(self, agent, pending, by):
        self._give_result(agent, pending.call_key, by)

    def _give_result(self, agent, key, by):
        value = f"answer-{self._chance.getrandbits(32)}."
        self._observer.deciding("answers", key, by)
        if agent.executor.answer(key, value, by=by).applied:
            self._observer.answered(key, value)

    def _judge(self, agent, pending, by):
        key, roll = pending.call_key, self._chance.random()
        if roll < 0.2:
            self._observer.denying(key, by)
            if agent.executor.deny(pending, "No.", by=by).applied:
                self._observer.denials.add(key)
            return
        edit = {"cents": self._chance.choice([7, 83])} if roll < 0.4 else {}
        self._observer.approving(key, by, {**pending.arguments, **edit})
        if edit or roll < 0.7 or not (pending.run_id or "").startswith("run"):
            if agent.executor.approve(pending, by=by, arguments=edit or None).status == "approved":
                self._observer.granted.add(key)
        else:
            self._observer.returned(agent.resume(pending.run_id, approve=[pending], by=by))

    def _settle(self, agent, pending, by):
        key, observer = pending.call_key, self._observer
        receipt = observer.receipt_of(key)
        if self._are_hasty and self._world.is_chaotic and (receipt or observer.may_yet_land(key)):
            observer.guessing(key)
            receipt = None
        elif not receipt and observer.may_yet_land(key):
            return
        observer.deciding("settles", pending.key, by)
        outcome = Happened(receipt) if receipt else NotHappened(run=self._chance.random() < 0.6)
        agent.executor.settle(pending, outcome, by=by)
