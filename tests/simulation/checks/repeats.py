"""Until the user has had an answer, a write is not made twice. One whose outcome is unknown is not made twice at all.

That spans turns, scripts, inner agents, and the messages that follow a run which did not complete.
"""

from collections import Counter
from itertools import combinations

from tests.simulation.checks.audit import time_of


def check(facts, audit):
    # A transaction is made once even if a person wrongly says that it did not happen.
    blamed = {each.key for each in facts.all_attempts() if each.key in facts.guesses and each.name != "transfer"}
    landed = [each for each in facts.all_attempts() if each.receipt and each.key not in blamed]
    for key, count in Counter(each.key for each in landed if each.name != "charge").items():
        facts.require(count == 1, "an effect repeats", key)

    effects = [each for each in facts.effects.values() if each.key not in facts.guesses]
    for first, second in combinations(sorted(effects, key=lambda each: each.started), 2):
        is_in_one_conversation = first.root in facts.conversation_to(second.root)
        if first.is_identical(second) and is_in_one_conversation and second.started < first.undone:
            _check_pair(facts, audit, first, second)


def _check_pair(facts, audit, first, second):
    """The model has sent one write twice, and both have taken effect."""
    facts.note("made twice", first.key, second.key)
    is_unanswered = first.root in facts.since_last_answer(second.root)
    if first.name == "refund":
        # A person decides, but must know. One who edits a call is shown the request as it was before the edit.
        is_edited = audit.of(first.key, "edited") or audit.of(second.key, "edited")
        was_told = facts.flagged[first.key] or facts.flagged[second.key]
        facts.require(was_told or is_edited, "a person approves a repeat unawares", first.key, second.key)
        return
    answers = map(time_of, audit.of(first.key, "answered"))
    known_since = min([audit.known_to_have_succeeded(first.key), *answers])
    was_resent = first.name == "charge" and len(facts.attempts[first.key]) > 1  # Then another record has the result.
    facts.require(known_since <= second.started or was_resent, "a write in doubt repeats", first.key, second.key)
    # An idempotent write may be sent again, but only under its first key, for which the bank has only one effect.
    facts.require(not is_unanswered, "a write repeats before the user has an answer", first.key, second.key)
