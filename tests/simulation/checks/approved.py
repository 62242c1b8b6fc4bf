"""Every approved call runs with the approved values, or there is a true reason why not.

The reasons are worked out from what happened. What toolrail gives as its reason counts for nothing.
"""

from collections import Counter

from tests.simulation.checks.audit import time_of
from tests.simulation.checks.told import speaks_of_a_repeat
from tests.simulation.facts import BUDGET, BUDGETED, LEEWAY, NEVER, TIMEOUT, root_of, subject_of


def check(facts, audit):
    for key in audit.keys():  # noqa: SIM118
        approvals = audit.of(key, "approved")
        if approvals and "order" in approvals[-1].arguments:
            _Approved(facts, audit, approvals[-1]).check()


class _Approved:
    def __init__(self, facts, audit, approval):
        self._facts, self._audit = facts, audit
        self._key, self._approved_at = approval.key, time_of(approval)
        self._name = approval.name
        self._order, self._cents = approval.arguments["order"], approval.arguments["cents"]

    def check(self):
        tries = self._facts.attempts[self._key]
        if any((each.order, each.cents) == (self._order, self._cents) for each in tries):
            return
        reasons = (
            self._was_taken_back,
            self._has_expired,
            self._was_stopped,
            self._was_lost_once_claimed,
            self._repeats_a_write_in_doubt,
            self._was_made_by_another_call,
            self._did_not_fit_the_budget,
            self._waited_for_a_hung_write,
            self._was_held_back,
        )
        reason = next((reason.__name__ for reason in reasons if reason()), None)
        self._facts.note("approved in vain", self._key, reason)
        self._facts.require(reason, "an approved call is dropped", self._key)

    def _was_taken_back(self):
        """Somebody denied it after all, or changed it into a request that nobody approved."""
        edits = self._audit.of(self._key, "edited")
        return self._key in self._facts.objections or any(time_of(each) > self._approved_at for each in edits)

    def _has_expired(self):
        deadlines = [each.details.get("expires_at") for each in self._audit.of(self._key, "requested")]
        last = self._audit.of(self._key)[-1]
        return any(deadline and deadline <= last.at for deadline in deadlines)

    def _was_stopped(self):
        """Somebody stopped its run; or the run had failed, and the user's next message cancelled it."""
        root = root_of(self._key)
        is_cancelled = root in self._facts.runs and self._facts.runs[root].status == "cancelled"
        return root in self._facts.stopped or (root in self._facts.superseded and is_cancelled)

    def _repeats_a_write_in_doubt(self):
        identical = (each for each in self._audit.events if each.type == "started" and each.key != self._key)
        keys = [each.key for each in identical if each.arguments.get("order") == self._order]
        end = time_of(self._audit.of(self._key)[-1])
        return any(self._audit.known_to_have_succeeded(key) > end - LEEWAY for key in keys)

    def _was_made_by_another_call(self):
        """Only a refund is a person's to repeat, and only if people were told that it would be a repeat.

        A second worker may put the same call to its approver, with a warning, and hear back once the call has ended.
        So for this call, only a request that was stored counts.
        """
        flagged, requests = self._facts.flagged, self._audit.of(self._key, "requested")
        was_warned = flagged[self._key] and any(speaks_of_a_repeat(each.details["note"]) for each in requests)
        effects = self._facts.effects_of(self._order)
        return any(self._name != "refund" or not (was_warned or flagged[each.key]) for each in effects)

    def _was_lost_once_claimed(self):
        """A fault came between its claim and its function."""
        claims = self._audit.of(self._key, "started")
        return claims and not self._facts.was_calm(time_of(claims[0]) - LEEWAY)

    def _did_not_fit_the_budget(self):
        return self._name in BUDGETED and self._may_have_been_spent(apart_from=self._key) + self._cents > BUDGET

    def _waited_for_a_hung_write(self):
        overdue = (each for each in self._facts.all_attempts() if each.ended - each.started > TIMEOUT - LEEWAY)
        conversation = self._facts.conversation_to(root_of(self._key))
        return any(each.root in conversation and each.ended > self._approved_at for each in overdue)

    def _was_held_back(self):
        """Something went wrong before it in its turn or script."""
        for batch in self._facts.batches:
            orders = [step.subject for step in batch.steps]
            if self._order not in orders:
                continue
            position = len(orders) - orders[::-1].index(self._order) - 1
            if any(self._stops_the_rest(step, batch) for step in batch.steps[:position]):
                return True
            if batch.is_atomic and any(map(self._was_not_granted, batch.steps)):
                return True  # It need not begin what it would have to undo.
        return False

    def _was_not_granted(self, step):
        """It was denied, or its time had run out when this call ended."""
        end = self._audit.of(self._key)[-1].at
        deadlines = [each.details.get("expires_at") for each in self._events_of(step) if each.type == "requested"]
        history = self._history_of(step)
        return history["denied"] or history["expired"] or any(each and each <= end for each in deadlines)

    def _stops_the_rest(self, step, batch):
        history = self._history_of(step)
        if history["unknown"] or history["settled"]:
            return True
        if step.is_caught and not batch.is_atomic:
            return False
        if step.subject == NEVER or history["failed"] or history["expired"] or self._is_a_slow_read(step):
            return True
        if batch.is_script:
            return history["denied"] or history["refused"] or history["skipped"]
        # In a turn, a denial holds back only what nobody approved, and so does a call that it has held back in turn.
        return (history["refused"] or history["skipped"]) and self._may_rightly_be_refused(step)

    def _is_a_slow_read(self, step):
        return step.name == "look" and (step.subject in self._facts.slow_reads or self._facts.faults)

    def _may_rightly_be_refused(self, step):
        if "cents" not in step.arguments:  # A script or a request, whose own calls may have failed.
            return True
        is_repeat = any(each.order == step.subject for each in self._facts.all_attempts())
        amounts = [each.arguments["cents"] for each in self._events_of(step)]
        return is_repeat or (step.name in BUDGETED and self._may_have_been_spent() + max(amounts) > BUDGET)

    def _events_of(self, step):
        return [event for event in self._audit.events if subject_of(event.arguments or {}) == step.subject]

    def _history_of(self, step):
        return Counter(event.type for event in self._events_of(step))

    def _may_have_been_spent(self, apart_from=None):
        """Add up all that had been claimed by the end of this call, even if it was later freed."""
        end = self._audit.of(self._key)[-1].at
        claims = (each for each in self._audit.events if each.type == "started" and each.name in BUDGETED)
        amounts = {each.key: each.arguments["cents"] for each in claims if each.at <= end + LEEWAY}
        amounts.pop(apart_from, None)
        return sum(amounts.values())
