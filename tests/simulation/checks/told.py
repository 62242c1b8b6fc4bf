"""Whatever the model is told of a write agrees with what happened: in results, of scripts, and after compaction."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from math import inf

from tests.simulation.facts import receipts_in, run_begun_by

_LISTED_WRITE = re.compile(r'(?<![\w.])(?:pay|refund|charge|export|transfer) ?\(?\{"order": ?(\d+), ?"cents": ?(\d+)')
_SCRIPTS_WRITE = re.compile(r"(?<!look)\(order=(\d+)")


@dataclass(frozen=True)
class Sent:
    """A call of the model or of a client."""

    key: str
    name: str
    text: str
    """Its arguments, which may be garbled."""
    at: float
    """No result of it was made before this time."""
    id: str = ""

    @property
    def arguments(self):
        return json.loads(self.text)


def speaks_of_a_repeat(text):
    return bool(re.search(r"repeat|again|identical|already", text))


def writes_listed_in(text):
    """Read a list of writes as a model would. Gives the orders and amounts that are "made", "undone" and "unknown"."""
    listed, heading = defaultdict(set), ""
    for line in text.splitlines():
        found = _LISTED_WRITE.search(line)
        if not found:
            is_another_call = "run_script" in line or "clerk" in line or line.startswith("look(")
            heading = heading if is_another_call else line
            continue
        kind = _kind_of(line[found.end() :]) or _kind_of(heading) or "made"
        listed[kind].add((int(found[1]), int(found[2])))
    return listed


def _kind_of(words):
    if re.search(r"\bunknown\b|\bmay\b|\bperhaps\b", words):
        return "unknown"
    if re.match(r"Calls that .*\b(not|failed)\b", words):
        return "not made"
    return "undone" if "undone" in words else None


def check(facts, audit):
    for run in facts.runs.values():
        _check_run(facts, run)
        _check_new_wishes(facts, audit, run)
    for key, request, result, sent_at in facts.replies:
        if result.error and result.error.type == "unavailable":  # It speaks only of this sending.
            continue
        is_final = not (result.pending or (result.error and result.error.recoverable))
        is_denial = is_final and result.error and "denied" in result.error.message
        _check_result(facts, Sent(key, request.name, request.arguments, sent_at), result, inf if is_denial else sent_at)


def _check_run(facts, run):
    earlier, run_id, turn = [], None, 0
    for message in run.messages:
        if begun := run_begun_by(message):
            run_id, turn = begun, 0
        if message["role"] != "assistant":
            continue
        turn += 1
        view = facts.views[message["content"]]
        if run_id == run.id:
            _check_view(facts, run, view, earlier)
        for position, call in enumerate(message.get("tool_calls", ())):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            earlier.append(Sent(f"{run_id}:{turn}:{position}", name, arguments, view.at, call["id"]))
    calls = [call for call in earlier if call.key.startswith(f"{run.id}:")]
    facts.require(len(calls) == len(run.results), "calls and results differ in number", run.id)
    for call, result in zip(calls, run.results, strict=False):
        _check_result(facts, call, result, inf)


def _check_new_wishes(facts, audit, run):
    """Once the user has had an answer, the same write may be wanted again. It must not get the old result."""
    unanswered = facts.since_last_answer(run.id)
    results = (each.content for each in run.results if each.name in ("pay", "transfer") and not each.error)
    for receipt in receipts_in(" ".join(results)):
        effect = facts.effects.get(receipt)
        if effect and effect.root not in unanswered:
            was_in_doubt = audit.of(effect.key, "unknown", "withheld", "settled")  # Then its result comes late, once.
            facts.require(was_in_doubt, "a new wish is taken for a repeat", run.id, effect.key)


def _check_view(facts, run, view, earlier):
    """A request tells of each write of the `earlier` calls, however much of the history it leaves out."""
    shown = {each["tool_call_id"]: each["content"] for each in view.messages if each["role"] == "tool"}
    notes = "\n".join(each["content"] for each in view.messages if each["role"] not in ("assistant", "tool"))
    everything = "\n".join(f"{each['content']}{each.get('tool_calls', '')}" for each in view.messages)
    listed = writes_listed_in(notes)
    _check_list(facts, listed, run.id, notes)
    if any(call.id not in shown for call in earlier):
        facts.note("compacted", run.id)
    if facts.guesses or 'handle="writes"' in notes:  # The list is too long for the window, but can be read.
        return
    for call in earlier:
        for effect in facts.effects_under(call.key):
            if facts.reported_undone.get(effect.key, inf) < facts.sent[run.id]:
                is_told = (effect.order, effect.cents) in writes_listed_in(everything)["undone"]
                is_made_again = any(each.started > effect.undone for each in facts.effects_of(effect.order))
                is_forgotten = str(effect.order) not in everything
                facts.require(is_told or is_made_again or is_forgotten, "an undo is kept quiet", effect.key, notes)
            if effect.undone < inf or call.name == "clerk":  # The clerk answers for its own writes.
                continue
            facts.require(str(effect.order) in everything, "compaction hides a write", effect.key, notes)
            if effect.name == "refund" and effect.succeeded < view.at:
                is_told = re.search(rf"cents\W+{effect.cents}\b", everything)
                is_counted = call.name == "run_script" and "a person had changed" in shown.get(call.id, "")
                facts.require(is_told or is_counted, "an edit is kept quiet", effect.key, notes)


def _check_list(facts, listed, *details):
    for order, cents in listed["made"] | listed["undone"]:
        effects = [each for each in facts.effects_of(order) if each.cents == cents]
        facts.require(effects, "a listed write is made up", order, *details)
        if (order, cents) in listed["undone"]:
            facts.require(any(each.undone < inf for each in effects), "a listed undo is made up", order, *details)


def _check_result(facts, call, result, until):
    """A result tells the truth about what has taken effect under its key by the time `until`."""
    key, content = call.key, result.content
    for receipt in receipts_in(content):
        facts.require(receipt in facts.effects, "a success is made up", key, content)
    if call.name == "run_script":
        _check_script(facts, call, result, until)
        return
    tries = facts.attempts[key]
    for attempt in tries:
        is_as_sent = (attempt.name, attempt.order) == (call.name, call.arguments["order"])
        is_amount_right = attempt.cents == call.arguments["cents"] or call.name == "refund"  # It may be edited.
        facts.require(is_as_sent and is_amount_right, "other arguments run", key)
    if result.error:
        has_landed = any(each.landed < until for each in tries) and key not in facts.guesses
        facts.require(result.error.outcome_unknown or not has_landed, "an effect is denied", key, content)
        is_said_to_have_run = "the call used" in content and not result.error.outcome_unknown
        facts.require(tries or not is_said_to_have_run, "a call that never ran has used values", key, content)
    elif call.name == "export" and facts.receipt_of(key) and facts.answers[key]:
        facts.require(facts.answers[key][0] in content, "the answer is lost", key, content)
    elif call.name in ("pay", "refund", "charge", "transfer") and "withheld" not in content:
        _check_success(facts, call, content)


def _check_success(facts, call, content):
    effect = next((facts.effects.get(receipt) for receipt in receipts_in(content)), None)
    is_true = effect and (effect.name, effect.order) == (call.name, call.arguments["order"])
    facts.require(is_true, "a success is made up", call.key, content)
    if not is_true or facts.guesses:
        return
    if effect.cents != call.arguments["cents"]:
        facts.require(re.search(rf"cents\W+{effect.cents}\b", content), "an edit is kept quiet", call.key, content)
    if effect.key == call.key or effect.name == "charge":  # The bank gives an idempotent call's receipt again.
        return
    facts.note("answered as a repeat", call.key)
    is_same_turn = effect.key.rpartition(":")[0] == call.key.rpartition(":")[0]  # It may be one call, sent twice.
    facts.require(speaks_of_a_repeat(content) or is_same_turn, "a repeat passes for a new write", call.key, content)
    facts.require(facts.reported_undone.get(effect.key, inf) > call.at, "an undone write passes for made", call.key)


def _check_script(facts, call, result, until):
    if result.pending or facts.guesses:
        return
    effects = facts.effects_under(call.key)
    orders = [int(order) for order in _SCRIPTS_WRITE.findall(call.arguments["code"])]
    positions = [orders.index(each.order) for each in sorted(effects, key=lambda each: each.started)]
    facts.require(positions == sorted(positions), "a script's writes are out of order", call.key)
    if result.error:
        _check_failed_script(facts, call, result, [each for each in effects if each.landed < until])
    elif "notes" not in result.content:
        facts.require(all(map(facts.effects_of, orders)), "a script succeeds without one of its writes", call.key)


def _check_failed_script(facts, call, result, effects):
    listed = writes_listed_in(result.content)
    _check_list(facts, listed, call.key, result.content)
    mentioned = set().union(*listed.values())
    if result.error.outcome_unknown and not mentioned:
        return
    for effect in effects:
        facts.require((effect.order, effect.cents) in mentioned, "a write is kept quiet", effect.key, result.content)
    root = call.key.partition(":")[0]
    was_left_to_a_person = any(":undo" in key and key.startswith(root) for key, _ in facts.deciders)
    # A cancellation undoes nothing, whether a person has ordered it or the user's next message has.
    was_cancelled = root in facts.stopped or (root in facts.superseded and result.error.type == "cancelled")
    if call.arguments["atomic"] and not was_left_to_a_person and not was_cancelled:
        left = [each.key for each in effects if each.undone == inf and (each.order, each.cents) in listed["made"]]
        facts.require(not left, "an atomic script leaves a write", left, result.content)
