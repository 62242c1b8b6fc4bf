"""Counts the effects, and checks the five promises. It imports nothing of toolrail, and trusts nothing that it says."""

import json
import logging
import re
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations
from math import inf

TIMEOUT = 2.0
BUDGET = 150
SECRET = "card-4242"
NEVER = 9999
"""The order of every call that is garbled or cut off."""
CALLER = "ann"
MIDNIGHT = 1_800_057_600
LEEWAY = 0.2
"""More than a few operations of the journal take, unless there is a fault."""
LONGEST_RETRY = 4.5


class Simulated(ConnectionError):
    """A failure of the world. Any other exception in the log is a bug."""


@dataclass(eq=False)
class Attempt:
    """One time that a tool's function was entered."""

    name: str
    order: int
    cents: int
    key: str
    run_id: str | None
    process: str
    started: float
    receipt: str | None = None
    landed: float = inf
    succeeded: float = inf
    ended: float = inf


class Observer(logging.Handler):
    """Is told what happens as it happens. As a handler of toolrail's log, it sees the exceptions that were caught."""

    def __init__(self, now, *, people_needed):
        super().__init__(logging.WARNING)
        self.people_needed = people_needed
        self.now, self.trace, self.violations, self.seen = now, [], [], Counter()
        self.attempts = defaultdict(list)
        self._effects, self._is_watching = {}, True
        self._faults, self._crashed = [], set()
        self._approvals, self._expiries, self._denials = defaultdict(list), {}, {}
        self._answers, self._guesses, self._people = defaultdict(list), {}, set()
        self._ended, self._replies, self._requests = {}, [], set()

    def clock(self):
        return MIDNIGHT + self.now()

    def note(self, what, *details):
        if self._is_watching:
            self.seen[what] += 1
            self.trace.append((self.now(), what, *details))

    def story(self):
        """Tell all that happened, one line each."""
        return "\n".join(f"{at:8.3f} {' '.join(map(str, details))}" for at, *details in self.trace)

    def finish(self):
        self._is_watching = False

    def require(self, condition, promise, *details):
        if not condition and self._is_watching:
            self.note("VIOLATION", promise, *details)
            self.violations.append(f"{promise}: {details}")

    def emit(self, record):
        error = record.exc_info and record.exc_info[1]
        self.require(not error or isinstance(error, Simulated), "toolrail itself fails", repr(error))

    # What the bank sees.

    def started(self, name, order, cents, key, run_id, process):
        attempt = Attempt(name, order, cents, key, run_id, process, self.now())
        self.note("try", name, order, cents, key, process)
        self.require(order != NEVER, "a wrong call runs", key)
        if name == "refund":
            self._check_approval(attempt)
        if name == "undo" and not self._guesses:
            self.require(self._standing(order) > 0, "what is not there is undone", key)
        for earlier in self.attempts[key]:
            self._check_second_try(earlier, attempt)
        self.attempts[key].append(attempt)
        return attempt

    def landed(self, attempt):
        """Count an effect, and give its receipt. The bank knows an idempotent call by its key."""
        attempt.landed = self.now()
        attempt.receipt = self.receipt_of(attempt.key) if attempt.name == "charge" else None
        if not attempt.receipt:
            attempt.receipt = f"receipt-{len(self._effects)}"
            self._effects[attempt.receipt] = attempt
            self.note("effect", attempt.key, attempt.receipt)
        return attempt.receipt

    def succeeded(self, attempt):
        attempt.succeeded = self.now()

    def ended(self, attempt):
        attempt.ended = self.now()
        self.note("try ends", attempt.key, attempt.succeeded < inf)

    def fault(self, kind, process, seconds):
        self.note(kind, process, seconds)
        self._faults.append((self.now(), self.now() + seconds))
        if kind == "crash":
            self._crashed.add(process)

    def receipt_of(self, key):
        return next((attempt.receipt for attempt in self.attempts[key] if attempt.receipt), None)

    def may_yet_land(self, key):
        """Tell whether a careful person, who sees the bank and the machines, must still reckon with this call."""
        is_running = any(each.ended == inf and each.process not in self._crashed for each in self.attempts[key])
        return is_running or not self._was_calm(self.now() - LEEWAY)

    # What people do.

    def shown(self, pending):
        if pending.waits_for == "approval" and pending.expires_at:
            self._requests.add((pending.call_key, pending.expires_at))
            self._expiries[pending.call_key] = max(self._expiries.get(pending.call_key, 0), pending.expires_at)

    def approving(self, key, by, arguments):
        self.note("approves", key, by, arguments)
        self._approvals[key].append((by, arguments))
        self._people.add((key, by))
        if by is None:  # An approver is asked on the spot.
            self._expiries[key] = inf

    def deciding(self, what, key, by):
        self.note(what, key, by)
        self._people.add((key.partition("~")[0], by))

    def denied(self, key):
        self._denials[key] = self.now()

    def guessing(self, key):
        """A hasty person says that a call did not happen, though it has or may yet. What follows is their doing."""
        self.note("guesses", key)
        self._guesses[key] = self.now()

    def answered(self, key, value):
        self._answers[key].append(value)
        self.require(len(self._answers[key]) == 1, "two answers count", key)

    # What toolrail says.

    def asked(self, messages):
        waiting, used = [], set()
        for message in [*messages, {"role": "user"}]:
            if message["role"] == "tool":
                self.require(
                    waiting and message["tool_call_id"] == waiting.pop(0), "a result is out of place", messages
                )
                continue
            self.require(not waiting, "a call has no result", messages)
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            self.require(all(waiting) and len({*waiting} - used) == len(waiting), "ids repeat", messages)
            used.update(waiting)

    def returned(self, run):
        self.note("returned", run.id, run.status, [pending.key for pending in run.pending])
        self.asked(run.messages)
        self.require(run.pending or run.status != "paused", "a run pauses for nothing", run.id)
        for pending in run.pending:
            self.shown(pending)
        if run.status not in ("running", "paused", "failed"):
            first = self._ended.setdefault(run.id, run)
            self.require((first.status, first.messages) == (run.status, run.messages), "a run ends twice", run.id)

    def undone(self, run_id, report):
        self.note("undone", run_id, report)
        for write in report.undone:
            undos = (each for each in self._effects.values() if each.name == "undo")
            self.require(write.arguments["order"] in (each.order for each in undos), "an undo is made up", write.key)
        if report.is_complete and not self._guesses:
            orders = {each.order for each in self._effects.values() if each.run_id == run_id}
            self.require(not any(map(self._standing, orders)), "an undo misses a write", run_id)

    def raised(self, error, *, is_expected):
        self.note("raised", repr(error))
        self.require(is_expected, "toolrail itself fails", "".join(traceback.format_exception(error)))
        if run := getattr(error, "run", None):
            self.asked(run.messages)

    def replied(self, key, request, result, sent_at):
        """Note the result of a keyed call outside any run."""
        self.note("replied", key, result.content, [pending.key for pending in result.pending])
        self._replies.append((key, request, result, sent_at))
        for pending in result.pending:
            self.shown(pending)

    # The verdict.

    def check_wait(self, run_id, waiting_runs):
        """A paused run that no worker would take up waits for something that people can see."""
        self.require(run_id in waiting_runs, "a run is stuck", run_id)

    def check_all(self, events, stored_text, *, is_redacted):
        effects = [each for each in self._effects.values() if each.key not in self._guesses]
        for key, count in Counter(each.key for each in effects).items():
            self.require(count == 1, "an effect repeats", key)
        spent = sum(each.cents for each in effects if each.name in ("pay", "refund"))
        self.require(spent <= BUDGET, "the budget is exceeded", spent)
        for order in {each.order for each in effects if not self._guesses}:
            self.require(self._standing(order) >= 0, "an undo repeats", order)
        for run in self._ended.values():
            self._check_run(run)
        for key, request, result, sent_at in self._replies:
            self._check_reply(key, request, result, sent_at)
        self._check_audit(events)
        told = [run.messages for run in self._ended.values()], [reply[2].content for reply in self._replies]
        self.require(not is_redacted or SECRET not in f"{told}{stored_text}", "a secret passes its middleware")

    def _standing(self, order):
        """Count an order's effects that have not been undone."""
        return sum(-1 if each.name == "undo" else 1 for each in self._effects.values() if each.order == order)

    def _was_calm(self, since):
        return not any(end >= since for _, end in self._faults)

    def _check_approval(self, attempt):
        key, exact = attempt.key, {"order": attempt.order, "cents": attempt.cents}
        people = {by for by, arguments in self._approvals[key] if arguments == exact}
        needed = self.people_needed
        self.require(len(people - {None, CALLER} if needed > 1 else people) >= needed, "runs unapproved", key, people)
        self.require(key not in self._denials or key in self._guesses, "runs though denied", key)
        expiry = self._expiries.get(key, inf) - MIDNIGHT
        self.require(self.now() < expiry + LEEWAY or not self._was_calm(expiry), "runs though expired", key)

    def _check_second_try(self, earlier, attempt):
        is_hung = earlier.ended == inf and self.now() > earlier.started + TIMEOUT and self._was_calm(earlier.started)
        is_beside = is_hung and earlier.process == attempt.process and attempt.key not in self._guesses
        self.require(not is_beside, "runs beside its own hung thread", attempt.key)
        is_known = earlier.succeeded < self.now() - LEEWAY and self._was_calm(earlier.started)
        self.require(not is_known or attempt.name in ("charge", "export"), "runs again after a success", attempt.key)

    def _check_run(self, run):
        turns = [message.get("tool_calls", ()) for message in run.messages if message["role"] == "assistant"]
        calls = [(f"{run.id}:{turn}:{n}", call) for turn, calls in enumerate(turns, 1) for n, call in enumerate(calls)]
        self.require(len(calls) == len(run.results), "calls and results differ in number", run.id)
        results = {key: result for (key, _), result in zip(calls, run.results, strict=False)}
        for (key, call), result in zip(calls, run.results, strict=False):
            self._check_result(key, call["function"]["name"], call["function"]["arguments"], result, inf)
        effects = [each for each in self._effects.values() if each.key in results and each.key not in self._guesses]
        for first, second in combinations(sorted(effects, key=lambda each: each.started), 2):
            if (first.name, first.order, first.cents) == (second.name, second.order, second.cents):
                self._check_repeat(first, second, results, run.status)

    def _check_repeat(self, first, second, results, status):
        """The model has sent one write twice, and both have taken effect."""
        keys = list(results)
        told = [key for key in keys[: keys.index(second.key)] if _receipt_in(results[key]) == first.receipt]
        was_told = told or (first.name == "export" and not results[first.key].error)
        # A cancellation may report as unknown what the worker that made the turn's calls knew to have succeeded.
        is_turn_cancelled = status == "cancelled" and _turn_of(first.key) == _turn_of(second.key) == _turn_of(keys[-1])
        was_known = was_told or (is_turn_cancelled and first.succeeded < second.started)
        is_deliberate = bool(self._approvals[second.key])
        self.require(was_known or is_deliberate, "a write in doubt repeats", first.key, second.key)
        is_next = keys[keys.index(second.key) - 1] in (first.key, *told)
        inner = (tries[0] for key, tries in self.attempts.items() if tries and key not in results)
        is_next = is_next and not any(each.run_id == first.run_id for each in inner)  # Those may have come between.
        others = (key for key, tries in self.attempts.items() if tries and key in results)
        is_next = is_next and not any(_turn_of(first.key) < _turn_of(key) < _turn_of(second.key) for key in others)
        self.require(
            not (is_next and first.name in ("pay", "export", "charge")), "the latest write repeats", second.key
        )

    def _check_reply(self, key, request, result, sent_at):
        if result.error and result.error.type == "unavailable":  # It speaks only of this sending.
            return
        is_final = not (result.pending or (result.error and result.error.recoverable))
        is_denial = is_final and result.error and "denied" in result.error.message
        self._check_result(key, request.name, request.arguments, result, inf if is_denial else sent_at)

    def _check_result(self, key, name, arguments, result, until):
        """A result tells the truth about what has taken effect under its key by the time `until`."""
        if name == "run_script":
            return self._check_script(key, json.loads(arguments), result, until)
        own = [each for each in self.attempts[key] if each.receipt]
        for attempt in self.attempts[key]:
            sent = json.loads(arguments)
            is_as_sent = (attempt.name, attempt.order) == (name, sent["order"])
            self.require(
                is_as_sent and (attempt.cents == sent["cents"] or name == "refund"), "other arguments run", key
            )
        if result.error:
            has_landed = any(each.landed < until for each in own) and key not in self._guesses
            self.require(result.error.outcome_unknown or not has_landed, "an effect is denied", key, result.content)
        elif name == "export" and own and self._answers[key]:
            self.require(self._answers[key][0] in result.content, "the answer is lost", key, result.content)
        elif name in ("pay", "refund", "charge") and "withheld" not in result.content:
            effect = self._effects.get(_receipt_in(result))
            is_true = effect and (effect.name, effect.order) == (name, json.loads(arguments)["order"])
            self.require(is_true, "a success is made up", key, result.content)
        return None

    def _check_script(self, key, arguments, result, until):
        own = [each for each in self._effects.values() if each.key.startswith(f"{key}:") and each.name != "undo"]
        if self._guesses:
            return
        self.require(len({each.order for each in own}) == len(own), "a script repeats a write", key)
        for receipt in re.findall(r"receipt-\d+", result.content):
            self.require(receipt in self._effects, "a success is made up", key, result.content)
        if result.error and not (result.error.outcome_unknown or result.pending):
            for each in own:
                is_told = f'"order":{each.order},' in result.content.replace(" ", "")
                is_there = each.landed < until and self._standing(each.order) > 0
                self.require(is_told or not is_there, "a script's write is denied", key, result.content)

    def _check_audit(self, events):
        by_key = defaultdict(list)
        for event in events:
            by_key[event.key].append(event)
            if (
                event.type in ("voted", "approved", "denied", "edited", "settled", "answered")
                and event.by != "reconcile"
            ):
                is_theirs = event.by is None or (event.key, event.by) in self._people
                self.require(is_theirs, "the record names the wrong person", event.key, event.by)
        for key, expires_at in self._requests:
            stored = (event.details["expires_at"] for event in by_key[key] if event.type == "requested")
            self.require(expires_at in stored, "a request is not on the record", key)
        for key, attempts in self.attempts.items():
            types = Counter(event.type for event in by_key[key])
            self.require(types["started"] or not attempts, "a try is not on the record", key)
            for attempt in attempts:
                if attempt.name == "refund":
                    approvals = [event for event in by_key[key] if event.type in ("voted", "approved")]
                    names = {event.by for event in approvals if event.arguments["cents"] == attempt.cents}
                    self.require(len(names) >= self.people_needed, "the record lacks an approver", key)
                if attempt.succeeded < inf and attempt.process not in self._crashed and attempt.name != "export":
                    records = (each for each in by_key[key] if each.type == "succeeded" or each.details.get("happened"))
                    is_recorded = any(each.at - MIDNIGHT <= self._due(attempt) for each in records)
                    is_resent = attempt.name == "charge" and len(attempts) > 1
                    self.require(is_recorded or is_resent, "a success is forgotten", key)

    def _due(self, attempt):
        """Give the time by which a success must be on the record: at once, or at the first retry after the faults."""
        due = attempt.succeeded + LEEWAY
        for start, end in self._faults:
            if start <= due and end + LONGEST_RETRY >= attempt.succeeded:
                due = max(due, end + LONGEST_RETRY)
        return due


def _turn_of(key):
    return int(key.split(":")[1])


def _receipt_in(result):
    return found[0] if (found := re.search(r"receipt-\d+", result.content)) else None
