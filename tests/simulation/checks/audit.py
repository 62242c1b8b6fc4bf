"""The audit has every request, try and success, and names the people who really decided."""

from collections import defaultdict
from math import inf

from tests.simulation.facts import LEEWAY, MIDNIGHT

LONGEST_RETRY = 4.5
_DECISIONS = ("voted", "approved", "denied", "edited", "settled", "answered")


class Audit:
    def __init__(self, events):
        self.events = events
        self._by_key = defaultdict(list)
        for event in events:
            self._by_key[event.key].append(event)

    def keys(self):
        return list(self._by_key)

    def of(self, key, *types):
        """List a call's events, or those of some types."""
        return [event for event in self._by_key.get(key, ()) if not types or event.type in types]

    def known_to_have_succeeded(self, key):
        """Give the time since when the record says that this call took effect."""
        successes = (each for each in self.of(key) if each.type == "succeeded" or each.details.get("happened"))
        return min(map(time_of, successes), default=inf)


def time_of(event):
    return event.at - MIDNIGHT


def check(facts, audit):
    for event in audit.events:
        if event.by == "its late result":
            landings = (effect.landed for effect in facts.effects.values() if effect.key == event.key)
            has_landed = min(landings, default=inf) <= time_of(event)
            facts.require(has_landed, "the record tells of a late result that never came", event.key)
        elif event.type in _DECISIONS and event.by not in (None, "reconcile", "receipt"):
            is_theirs = (event.key, event.by) in facts.deciders
            facts.require(is_theirs, "the record names the wrong person", event.key, event.by)
    for key, expires_at in facts.requests:
        stored = (event.details["expires_at"] for event in audit.of(key, "requested"))
        facts.require(expires_at in stored, "a request is not on the record", key)
    for key in facts.granted:
        facts.require(audit.of(key, "approved"), "an approval is not on the record", key)
    for attempt in facts.all_attempts():
        _check_attempt(facts, audit, attempt)


def _check_attempt(facts, audit, attempt):
    key = attempt.key
    facts.require(audit.of(key, "started"), "a try is not on the record", key)
    if attempt.name == "refund":
        names = {each.by for each in audit.of(key, "voted", "approved") if each.arguments["cents"] == attempt.cents}
        facts.require(len(names) >= facts.people_needed, "the record lacks an approver", key)
    if attempt.succeeded < inf and attempt.process not in facts.crashed and attempt.name != "export":
        is_recorded = audit.known_to_have_succeeded(key) <= _due(facts, attempt)
        is_resent = attempt.name == "charge" and len(facts.attempts[key]) > 1
        facts.require(is_recorded or is_resent, "a success is forgotten", key)


def _due(facts, attempt):
    """Give the time by which a success must be on the record: at once, or at the first retry after the faults."""
    due = attempt.succeeded + LEEWAY
    for start, end in facts.faults:
        if start <= due and end + LONGEST_RETRY >= attempt.succeeded:
            due = max(due, end + LONGEST_RETRY)
    return due
