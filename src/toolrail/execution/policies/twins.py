"""Telling an approver of a call's *twins*: identical writes, by anybody in the tenant, that wait or were made lately.

An approval is a decision to make the write once more than the twins that its request told of. So the request keeps
their number, and the approval no longer counts once more than that many have gone ahead. If they were too many to
count, it keeps the time, and any twin that is newer than that is one too many.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from toolrail.execution.call import Call
from toolrail.execution.policies.repeats import is_identical
from toolrail.execution.stored_form import changed_identity
from toolrail.execution.writes import undone_among
from toolrail.journal.interface import MAX_ALIKE
from toolrail.journal.records import UNFINISHED, CallRecord, Terms
from toolrail.journal.subjects import Identity
from toolrail.rendering import as_json, clip

LATELY = 24 * 3600
"""How many seconds before a request a write may have been made, and still be told of."""
_ASKED_FOR = "This is a repeat: an identical call has been asked for, and has not run yet."
_PLANNED = "This is a repeat of each identical call before it in its plan."
"""It has no number, so that a plan can sum up its calls' notes."""


class RepeatWarning(NamedTuple):
    text: str | None
    nth: int
    counted_at: float | None = None
    """These two are for the request's `Terms`."""


def repeat_warning(call: Call, record: CallRecord | None, drafted: Mapping[str, Sequence[Identity]]) -> RepeatWarning:
    """Tell of a call's twins. `drafted` has, by action, the requests that are not stored yet. It blocks."""
    now = call.context.store.now()
    twins = find_twins(call, record)
    unstored = (other for own in _versions_of(call) for other in drafted.get(own.action, ()) if own.resembles(other))
    planned = len(list(islice(unstored, MAX_ALIKE)))
    count = _count_effects(twins) + planned
    if not count:
        return RepeatWarning(None, 1)
    sentences = [_wording(twins, now)] if twins else []
    if planned:
        sentences.append(_PLANNED)
    # Of a call that is meant to be repeated, one warning says all that there is to say.
    nth = count + 1 if call.tool.tool.holds_back_repeats else 0
    return RepeatWarning(" ".join(sentences), nth, now if nth > MAX_ALIKE else None)


def with_unstored(terms: Terms, count: int) -> Terms:
    """Add to a request the twins that a framework has put to a person, and that have no record until they answer."""
    if not (count and terms.nth):
        return terms
    further = f"This is a repeat. Further identical calls that have been asked for: {count}."
    warning = _ASKED_FOR if terms.nth == count == 1 else further
    return terms._replace(note=f"{terms.note} {warning}".lstrip(), nth=terms.nth + count)


async def is_untold_repeat(call: Call, record: CallRecord | None) -> bool:
    """Tell whether an approved call has become a repeat, of which its request could not warn.

    Either its approvers have made it the same as another call, or an identical one has overtaken it.
    """
    if not (record and record.terms):
        return False
    is_edit_latest = any(each.type == "edited" and each.round == record.round - 1 for each in record.verdicts)
    if is_edit_latest and record.state == "ready":
        return bool(await call.in_store(find_twins, call, record))
    return bool(record.terms.nth and await call.in_store(_is_overtaken, call, record, record.terms))


def _is_overtaken(call: Call, record: CallRecord, terms: Terms) -> bool:
    """Tell whether more twins than it told of have been started, or are about to be with nobody told of this one."""
    nth, counted_at = terms.nth, terms.counted_at

    def is_rival(twin: CallRecord) -> bool:
        its_nth = twin.terms.nth if twin.terms else 0
        is_beside_it = twin.exchange is not None and twin.exchange == record.exchange
        if its_nth == nth == 1 and is_beside_it and is_identical(call, twin):
            return False  # The rule for repeats lets only one of the two be made.
        return twin.may_have_taken_effect or (twin.state == "ready" and 0 < its_nth <= nth)

    rivals = list(filter(is_rival, find_twins(call, record)))
    if counted_at and any(twin.may_have_taken_effect and twin.created > counted_at for twin in rivals):
        return True
    return _count_effects(rivals) >= nth


def _versions_of(call: Call) -> list[Identity]:
    as_sent = None if call.edits else call.identity  # What a person has changed it from is no longer asked for.
    return [] if call.tool.is_read else list(filter(None, (changed_identity(call), as_sent)))


def find_twins(call: Call, record: CallRecord | None) -> list[CallRecord]:
    """List a call's latest twins. Once it has been asked about, none drops out for its age. It blocks."""
    store = call.context.store
    now = store.now()
    since = (record.created if record and record.created else now) - LATELY

    def live_among(identity: Identity, records: Sequence[CallRecord]) -> list[CallRecord]:
        alike = [other for other in records if other.key != call.key and other.subject.resembles(identity)]
        undone = undone_among(store, [other for other in alike if other.has_succeeded])
        made = {other.key for other in alike if other.may_have_taken_effect} - undone
        waiting = {other.key for other in alike if other.state in ("waiting", "ready") and not other.is_overdue(now)}
        return [other for other in alike if other.key in made or other.key in waiting]

    def twins_of(identity: Identity) -> list[CallRecord]:
        latest = store.alike_anywhere(identity.action, since)
        if len(latest) < MAX_ALIKE:
            return live_among(identity, latest)

        def is_enough(records: Sequence[CallRecord]) -> bool:
            return len(live_among(identity, records)) >= MAX_ALIKE

        # Each kind is read apart, so that a crowd of one hides none of another.
        started = store.enough_alike(identity.action, since, is_enough, states=(*UNFINISHED, "done", "expired"))
        approved = store.alike_anywhere(identity.action, since, states=("ready",))
        waiting = store.alike_anywhere(identity.action, since, states=("waiting",))
        return live_among(identity, started)[-MAX_ALIKE:] + live_among(identity, approved + waiting)

    return list({twin.key: twin for identity in _versions_of(call) for twin in twins_of(identity)}.values())


def _count_effects(twins: Sequence[CallRecord]) -> int:
    """Calls that were sent under one key have one effect."""
    return len({twin.tool_key for twin in twins})


def _wording(twins: Sequence[CallRecord], now: float) -> str:
    made = [twin for twin in twins if twin.has_succeeded]
    if made:
        latest = made[-1]
        when = "in the last day" if latest.updated >= now - LATELY else "more than a day ago"
        edits = latest.subject.masked(latest.subject.edits)
        change = f" A person had changed it to {clip(as_json(edits), 200)}." if edits else ""
        text = f"This is a repeat: an identical call has succeeded {when}.{change}"
    elif any(twin.is_unsettled for twin in twins):
        text = "This is a repeat: an identical call was started, and may have taken effect."
    else:
        text = _ASKED_FOR
    count = _count_effects(twins)
    if count < 2:
        return text
    amount = f"at least {MAX_ALIKE}" if count >= MAX_ALIKE else count
    return f"{text} In all, {amount} such calls have been made or are waiting."
