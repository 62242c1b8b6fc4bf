"""The one rule for repeats: until the user has had an answer, a declared write is not made twice.

A model that has lost its place sends a turn again, corrects a script, or hears "try again" after an outage. Each time
the write comes under a new key, so keys cannot stop it. Yet a user may well ask for the same thing twice, and a
function such as `next_page()` is meant to be called again. So the rule looks for an identical call among the records
of the conversation, and goes by what became of that:

    denied in this run                      it is denied again, and nobody is asked
    of unknown outcome                      it does not run; an idempotent call runs under the first one's key
    succeeded, but its result never came    it gets that result, once
    succeeded in this exchange (declared)   it gets that result, or an error that gives it if other writes came between
    undone, or took no effect               it runs

Only records are read, so the rule holds across turns, scripts, inner agents, processes and entries alike.

Over MCP, each call that the client sends is an exchange of its own, and several may be open at once. There, a declared
write's result has not come until the client has been told the end of a call that made the write, or was given it.

Two inner agents can have identical calls checked at the same moment, and then neither call sees the other.
So a declared write is claimed with an *ordinal*, which the store gives to only one. The loser is checked again.
"""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.bookmarks import BOOKMARK_SECONDS, Bookmarks
from toolrail.execution.call import Call, marked_as_edited, with_details, with_note
from toolrail.execution.identity import identities_of
from toolrail.execution.policies.contract import ALLOW, Allow, Ask, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool
from toolrail.execution.stored_form import changed_identity
from toolrail.execution.writes import undone_among
from toolrail.journal.keys import is_callers_scope
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_result
from toolrail.rendering import clip
from toolrail.transcript import NO_USAGE

log = logging.getLogger("toolrail")

_REPEAT = (
    "Note: this call is a repeat of an identical one that succeeded, so it did not run. This is that one's result."
)
_MAX_QUOTED = 2000
_POLL_SECONDS = 0.05
_LONGEST_WAIT = 30.0
"""After waiting this many seconds for an identical write, a call is told that its outcome is unknown."""


class Repeats(Policy):
    def applies_to(self, tool: BoundTool) -> bool:
        return not tool.is_read or tool.options.approve is not None

    def needs_record(self, tool: BoundTool) -> bool:
        return False  # A call on its own repeats nothing.

    async def check(self, call: Call, state: State) -> Ruling:
        ruling = await self._check_version(call, state)
        # Middleware may have made it the same as another. What a person's change makes of it is put to a person.
        changed = None if call.edits else changed_identity(call)
        if changed is None or not isinstance(ruling, Allow) or ruling.resends:
            return ruling
        as_changed = await self._check_version(call._replace(identity=changed), state)
        if isinstance(as_changed, Allow):
            return Allow(resends=as_changed.resends, ordinal=ruling.ordinal)
        return as_changed

    async def _check_version(self, call: Call, state: State) -> Ruling:
        if call.identity is None or call.context.scope is None:
            return ALLOW
        store, scope = call.context.store, call.context.scope
        began = store.now()
        is_shared = _is_declared(call.tool) and is_callers_scope(scope)
        # It is read first, so a write that another exchange claims is either among `alike` or has our ordinal.
        last_ordinal = await call.in_store(store.last_ordinal, scope, call.identity.action) if is_shared else 0
        alike = await _read_alike(call)
        ruling: Ruling = ALLOW
        if alike or call.context.recalled:
            ruling = await call.in_store(_judge, call, alike, state, began)
        is_of_this_exchange = state.record is None or state.record.exchange == call.context.exchange
        if isinstance(ruling, Allow) and _is_declared(call.tool) and is_of_this_exchange:
            taken = (record.ordinal or 0 for record in alike if record.exchange == call.context.exchange)
            return Allow(resends=ruling.resends, ordinal=(last_ordinal if is_shared else max(taken, default=0)) + 1)
        return ruling


async def _read_alike(call: Call) -> list[CallRecord]:
    """List the other records that may be of this call. A declared write first waits for any of them that is running."""
    backend = call.backend
    give_up = backend.monotonic() + _LONGEST_WAIT
    while True:
        alike: list[CallRecord] = await call.in_store(_alike_records, call)
        running = (record for record in alike if record.state == "running" and _is_under_way(call, record))
        is_running = any(is_identical(call, record) for record in running)
        if not (is_running and _is_declared(call.tool)) or backend.monotonic() > give_up:
            return alike
        await backend.sleep(_POLL_SECONDS)


def _judge(call: Call, alike: Sequence[CallRecord], state: State, began: float) -> Ruling:
    identical = [record for record in (*call.context.recalled, *alike) if is_identical(call, record)]
    if not identical:
        return ALLOW
    denial = None if state.is_approved else _denial_among(call, identical)
    if denial:
        return Refuse(call.denied(denial.verdicts[-1].reason))
    writes = _standing_writes(call, identical)
    for write in writes:
        if write.is_unsettled and (_is_declared(call.tool) or not _is_under_way(call, write)):
            return _after_unknown_outcome(call, write)
    unheard = writes[0] if writes and _is_unheard_of(writes[0], identical) else None
    if unheard and _is_latest_write(call, unheard):
        return _as_repeat(call, unheard)
    asked_to_resend = state.record.terms.resends if state.record and state.record.terms else None
    first = next((write for write in writes if write.tool_key == asked_to_resend), None)
    if first:  # It has succeeded since the person was asked, who has agreed to no second one.
        return Allow(resends=first.tool_key) if _may_resend(call, first) else _as_repeat(call, first)
    if not (unheard or _is_declared(call.tool)):
        left = _left_by_failed_script(call, identical, writes)
        return _as_repeat(call, left) if left else ALLOW
    told = {record.repeats or record.key for record in identical if record.exchange == call.context.exchange}
    made = unheard or next((write for write in writes if write.key in told), None)
    if made is None:
        untold = _untold_write(call, identical, writes, began)
        return _as_repeat(call, untold) if untold else ALLOW
    # An approval that another policy has asked for is no decision to make the write twice.
    if not (state.is_approved and call.tool.options.approve is not None):
        return _after_success(call, made, state)
    # Nor is it one if the two were asked about at the same moment, and neither request spoke of the other.
    was_nobody_warned = all(each and each.terms and each.terms.nth == 1 for each in (state.record, made))
    return _as_repeat(call, made) if was_nobody_warned else ALLOW


def _is_unheard_of(write: CallRecord, identical: Sequence[CallRecord]) -> bool:
    """Tell whether a write in doubt has landed or been settled since, and no call has been given its result."""
    return write.doubted and write.has_succeeded and not any(other.repeats == write.key for other in identical)


def _is_declared(tool: BoundTool) -> bool:
    """An agent or a script is never held back for having succeeded. Its own calls are, each by itself."""
    return tool.tool.holds_back_repeats and not tool.is_composite


def _alike_records(call: Call) -> list[CallRecord]:
    """List, oldest first, the other records of the conversation that may be of this call and may matter."""
    context, identity = call.context, call.identity
    assert identity and context.scope
    # Most undeclared writes are meant to be repeated, so their successes are read only where they can matter.
    exchange = context.exchange if _is_declared(call.tool) or call.occurrence else None
    alike = context.store.alike_in_scope(call.name, identity.action, context.scope, exchange)
    if any(record.doubted for record in alike):  # Whether the model has been told of it may lie further back.
        alike = [*context.store.calls(scope=context.scope, name=call.name)]
    elif _is_declared(call.tool) and is_callers_scope(context.scope):  # The client may not have heard of a success.
        since = context.store.now() - BOOKMARK_SECONDS
        recent = context.store.enough_alike(identity.action, since, partial(_has_made, call), context.scope)
        by_key = {record.key: record for record in (*alike, *recent)}
        alike = sorted(by_key.values(), key=lambda record: record.created)
    return [record for record in alike if record.key != call.key]


def _has_made(call: Call, records: Sequence[CallRecord]) -> bool:
    return any(record.has_succeeded and record.ordinal and is_identical(call, record) for record in records)


def is_identical(call: Call, record: CallRecord) -> bool:
    """Tell whether a record under another key is of the same call."""
    context = call.context
    if record.key == call.key or (record.caller, record.tenant) != (context.caller, context.tenant):
        return False
    return call.identity is not None and any(map(call.identity.matches, identities_of(record, call.tool, context)))


def _denial_among(call: Call, identical: Sequence[CallRecord]) -> CallRecord | None:
    """A denial lasts for its run. In the next message, the user may have a new reason to ask."""
    context = call.context
    denied = (record for record in identical if record.state == "denied")
    return next((each for each in denied if (each.run_id, each.exchange) == (context.run_id, context.exchange)), None)


def _standing_writes(call: Call, identical: Sequence[CallRecord]) -> list[CallRecord]:
    """List, newest first, those that have taken effect or may have, and have not been undone."""
    if call.tool.is_read or call.tool.tool.runs_scripts:  # A script makes the same calls again, and those are checked.
        return []
    by_effect: dict[str, CallRecord] = {}
    for record in reversed(identical):
        if record.may_have_taken_effect and record.state != "delegated":
            by_effect.setdefault(record.tool_key, record)  # A call that was sent again under one key has one effect.
    undone = undone_among(call.context.store, [write for write in by_effect.values() if write.has_succeeded])
    return [write for write in by_effect.values() if write.key not in undone]


def _untold_write(
    call: Call, identical: Sequence[CallRecord], writes: Sequence[CallRecord], began: float
) -> CallRecord | None:
    """Give the latest of these writes if an MCP client had not heard of it, by any call, when it sent this one."""
    context = call.context
    is_setter = not (call.tool.options.must_not_repeat or call.tool.tool.signature.contexts)  # It must run again.
    if is_setter or not (writes and is_callers_scope(context.scope)):
        return None
    assert context.scope
    sent = context.store.call(context.exchange) if context.exchange else None
    sent_at = sent.created if sent else began
    latest, bookmarks = writes[0], Bookmarks(context.store, context.scope)
    tellers = [latest, *(record for record in identical if record.repeats == latest.key)]
    return latest if all(bookmarks.was_untold(record, sent_at) for record in tellers) else None


def _is_under_way(call: Call, write: CallRecord) -> bool:
    """Tell whether a write is going as it should, and has only yet to end."""
    return write.state in ("running", "deferred") and not write.can_be_settled(call.context.store.now())


def _after_unknown_outcome(call: Call, write: CallRecord) -> Ruling:
    if _may_resend(call, write):
        return Allow(resends=write.tool_key)
    log.warning(
        "%s was not started: an identical call has an unknown outcome. If it is harmless to repeat, "
        'declare it with @tool(effect="read") or @tool(effect="idempotent").',
        call.name,
    )
    return _not_run_again(call, write)


def _may_resend(call: Call, write: CallRecord) -> bool:
    """Tell whether a call may run under an earlier one's key. One key never stands for two sets of arguments."""
    had_key = write.version > 0 and write.claim is not None and write.claim.was_made_with("rerun")
    has_its_arguments = not call.edits and _is_as_it_ran(call, write)
    has_stopped = not (_is_under_way(call, write) or call.tool.capacity.is_hung(write.tool_key))
    return call.tool.options.effect == "idempotent" and had_key and has_its_arguments and has_stopped


def _is_as_it_ran(call: Call, write: CallRecord) -> bool:
    """Tell whether a call is the same as a write was once a person's changes had been applied."""
    if not write.subject.edits:
        return True
    return call.identity is not None and call.identity.matches(identities_of(write, call.tool, call.context)[1])


def _after_success(call: Call, write: CallRecord, state: State) -> Ruling:
    """Rule on a write that repeats one which has succeeded in this exchange, or whose result never came."""
    options, takes_key = call.tool.options, bool(call.tool.tool.signature.contexts)
    is_latest = call.parent is None and _is_latest_write(call, write)
    may_be_overwritten = options.effect == "idempotent" and not is_latest
    still_runs = call.tool.capacity.is_hung(write.tool_key)  # Its success may be another try's, or a person's word.
    if may_be_overwritten and not (options.approve or still_runs):
        # A setter must run again. A payment must get no second key, charge or undo.
        if _is_declared(call.tool) and _may_resend(call, write):
            return Allow(resends=write.tool_key)
        if not takes_key:
            return ALLOW
    refusal = _as_repeat(call, write)
    if not (is_latest or call.parent or refusal.result.error):
        refusal = _after_other_writes(call, refusal)
    is_setter = may_be_overwritten and not takes_key
    is_from_earlier_script = call.parent is not None and write.parent != call.parent
    if options.approve and (is_setter or state.is_asked_again or not is_from_earlier_script):
        return Ask(otherwise=refusal)  # The request says that it is a repeat, as every request does.
    return refusal


def _is_latest_write(call: Call, write: CallRecord) -> bool:
    context = call.context
    records = context.store.calls(scope=context.scope, exchange=None if write.doubted else context.exchange)
    later = (record for record in (*records, *context.recalled) if record.sequence > write.sequence)
    return not any(record.may_have_taken_effect for record in later)


def _after_other_writes(call: Call, repeat: Refuse) -> Refuse:
    """Say plainly that it did not run: after `lock` and `unlock`, the first result of `lock` would be untrue."""
    log.warning(
        "%s was not started: an identical call has succeeded, and the user has had no answer since. If it is meant "
        'to be repeated, declare it with @tool(repeatable=True) or @tool(effect="idempotent").',
        call.name,
    )
    message = "Not run again: an identical call has succeeded earlier, and other writes have been made since."
    first = repeat.result
    has_passed_middleware = first.details.filtered_by or not call.tool.settings.middleware
    if has_passed_middleware:
        message += f" Its result was: {clip(first.content, _MAX_QUOTED)}"
    return Refuse(call.failed(ToolError(message, type=ToolErrorType.CANCELLED)), repeats=repeat.repeats)


def _left_by_failed_script(
    call: Call, identical: Sequence[CallRecord], writes: Sequence[CallRecord]
) -> CallRecord | None:
    """Find the write that a failed script made at this place, and whose result was lost with that script.

    The nth identical call of a corrected script gets the result of the nth, so a die or a cursor goes on from there.
    """
    if not (call.occurrence and call.tool.options.must_not_repeat):  # A setter must run: the rest may rely on it.
        return None
    standing = {str(write.key): write for write in writes}
    of_scripts = [record for record in identical if record.parent not in (None, call.parent)]
    scripts = call.context.store.calls_by_key({str(record.parent) for record in of_scripts})
    longest: list[CallRecord] = []
    for parent, records in groupby(of_scripts, key=lambda record: str(record.parent)):
        made = [standing[key] for key in (record.repeats or record.key for record in records) if key in standing]
        has_failed = parent in scripts and not scripts[parent].has_succeeded
        longest = max(longest, made, key=len) if has_failed else []
    return longest[call.occurrence - 1] if call.occurrence <= len(longest) else None


def _as_repeat(call: Call, write: CallRecord) -> Refuse:
    """Give an earlier write's result. If middleware kept that from the model, the model still cannot know it."""
    whole = call.context.store.call(write.key) or write
    first = load_result(whole.result) if whole.result else None
    if first is None or first.error:
        return _not_run_again(call, write)
    repeat = with_details(with_note(call.answered_by(first), _REPEAT), charges=())
    if not _is_as_it_ran(call, write):
        repeat = marked_as_edited(repeat, write.subject.used_edits)
    repeat.usage = NO_USAGE  # What an agent spent on the first counts once.
    return Refuse(repeat, repeats=write.key)


def _not_run_again(call: Call, write: CallRecord) -> Refuse:
    message = "Not run again: an identical call was made before, and its outcome is unknown."
    result = call.failed(ToolError(message, type=ToolErrorType.CANCELLED, outcome_unknown=True))
    return Refuse(with_details(result, in_doubt=[str(write.key)]))
