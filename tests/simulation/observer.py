"""Is told what happens as it happens, and checks the promises.

What must hold at every moment is checked here, and the rest in `checks/`, once all has come to rest. Neither imports
anything of toolrail.
"""

import logging
import traceback
from math import inf

from tests.simulation.checks import approved, audit, repeats, told
from tests.simulation.facts import (
    BUDGET,
    BUDGETED,
    CALLER,
    LEEWAY,
    MAIL_IS_BUSY,
    MIDNIGHT,
    NEVER,
    SECRET,
    TIMEOUT,
    Attempt,
    Facts,
    Simulated,
    View,
    receipts_in,
    root_of,
)

_EXPECTED = (MAIL_IS_BUSY, "The call timed out", "The application's database has not answered.")


class LogWatcher(logging.Handler):
    """Shows the observer the exceptions that toolrail has caught."""

    def __init__(self, observer):
        super().__init__(logging.WARNING)
        self._observer = observer

    def emit(self, record):
        error = record.exc_info and record.exc_info[1]
        if type(error).__name__ == "NotStarted":  # It only passes on why a dependency could not be opened.
            error = error.__cause__
        if isinstance(error, Exception) and not isinstance(error, Simulated):
            is_expected = any(words in str(error) for words in _EXPECTED)
            self._observer.require(is_expected, "toolrail itself fails", repr(error))


class Observer(Facts):
    # What the bank sees.

    def started(self, name, order, cents, key, process):
        attempt = Attempt(name, order, cents, key, process, self.now(), f"receipt-{self.seen['try']}")
        self.note("try", name, order, cents, key, process)
        self.require(order != NEVER, "a wrong call runs", key)
        if name == "refund":
            self._check_approval(attempt)
        for earlier in self.attempts[key]:
            self._check_second_try(earlier, attempt)
        self.attempts[key].append(attempt)
        return attempt

    def landed(self, attempt):
        """Count an effect, and give its receipt. The bank knows an idempotent call by its key."""
        attempt.landed = self.now()
        attempt.receipt = self.receipt_of(attempt.key) if attempt.name == "charge" else None
        if not attempt.receipt:
            attempt.receipt = attempt.promised
            self.effects[attempt.receipt] = attempt
            self.note("effect", attempt.key, attempt.receipt)
        return attempt.receipt

    def undo_landed(self, attempt, output):
        """Take back the effect whose receipt is in `output`. With no output, go by the key, or else by the values."""
        attempt.landed, attempt.receipt = self.now(), "taken back"
        self.note("undo lands", attempt.key, output)
        named = [self.effects[receipt] for receipt in receipts_in(str(output))]
        alike = [each for each in self.effects_of(attempt.order) if each.cents == attempt.cents]
        candidates = named or [each for each in alike if attempt.is_under(each.key)] or alike
        standing = [effect for effect in candidates if effect.undone == inf]
        self.require(standing or self.guesses, "what is not there is undone", attempt.key)
        if standing:
            standing[-1].undone = self.now()
        if named:
            is_same = (named[0].order, named[0].cents) == (attempt.order, attempt.cents)
            self.require(is_same, "an undo gets other values than its write", attempt.key)
        return attempt.receipt

    def succeeded(self, attempt):
        attempt.succeeded = self.now()

    def ended(self, attempt):
        attempt.ended = self.now()
        self.note("try ends", attempt.key, attempt.succeeded < inf)

    def fault(self, kind, process, seconds):
        self.note(kind, process, seconds)
        self.faults.append((self.now(), self.now() + seconds))
        if kind == "crash":
            self.crashed.add(process)

    # What people do.

    def sending(self, run_id, conversation):
        self.note("sends", run_id, conversation)
        self.sent[run_id] = self.now()

    def shown(self, pending):
        if pending.name == "transfer" and pending.waits_for == "outcome":
            may_have_no_answer = any(self.seen[each] for each in ("waits for the books", "freeze", "interrupt"))
            is_given_up = root_of(pending.call_key) in self.stopped  # Nobody comes back for a cancelled run's call.
            self.require(may_have_no_answer or is_given_up, "a person is asked what a receipt could tell", pending.key)
        if pending.waits_for != "approval":
            return
        self.read_note(pending)
        if pending.expires_at:
            self.requests.add((pending.call_key, pending.expires_at))
            self.expiries[pending.call_key] = max(self.expiries.get(pending.call_key, 0), pending.expires_at)

    def read_note(self, pending):
        self.flagged[pending.call_key] |= told.speaks_of_a_repeat(pending.note or "")

    def approving(self, key, by, arguments):
        self.note("approves", key, by, arguments)
        self.approvals[key].append((by, arguments))
        self.deciders.add((key, by))
        if by is None:  # An approver is asked on the spot.
            self.expiries[key] = inf

    def denying(self, key, by):
        self.deciding("denies", key, by)
        self.objections.add(key)

    def deciding(self, what, key, by):
        self.note(what, key, by)
        self.deciders.add((key.partition("~")[0], by))

    def guessing(self, key):
        """A hasty person says that a call did not happen, though it has or may yet. What follows is their doing."""
        self.note("guesses", key)
        self.guesses.add(key)

    def answered(self, key, value):
        self.answers[key].append(value)
        self.require(len(self.answers[key]) == 1, "two answers count", key)

    # What the model sees.

    def asked(self, messages):
        """Check that a history is valid to send."""
        waiting, used = [], set()
        for message in [*messages, {"role": "user"}]:
            if message["role"] == "tool":
                is_in_place = waiting and message["tool_call_id"] == waiting.pop(0)
                self.require(is_in_place, "a result is out of place", messages)
                continue
            self.require(not waiting, "a call has no result", messages)
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            self.require(all(waiting) and len({*waiting} - used) == len(waiting), "ids repeat", messages)
            used.update(waiting)

    def replying(self, text, messages, asked_at):
        self.views[text] = View(messages, asked_at)

    # What toolrail says.

    def returned(self, run):
        self.note("returned", run.id, run.status, [pending.key for pending in run.pending])
        self.asked(run.messages)
        self.require(run.pending or run.status != "paused", "a run pauses for nothing", run.id)
        may_be_cancelled = run.id in self.stopped or run.id in self.superseded
        self.require(may_be_cancelled or run.status != "cancelled", "a run is cancelled by nobody", run.id)
        for pending in run.pending:
            self.shown(pending)
        if run.status not in ("running", "paused", "failed"):
            if run.id not in self.runs:
                self.note("results", run.id, *(f"\n  {result.name}: {result.content}" for result in run.results))
            first = self.runs.setdefault(run.id, run)
            self.require((first.status, first.messages) == (run.status, run.messages), "a run ends twice", run.id)

    def undone(self, run_id, report):
        self.note("undone", run_id, report)
        for write in report.undone:
            order = write.arguments["order"]
            self.require(any(each.undone < inf for each in self.effects_of(order)), "an undo is made up", write.key)
            self.reported_undone.setdefault(write.key, self.now())
        if report.is_complete and not self.guesses:
            standing = [each.key for each in self.effects_under(run_id) if each.undone == inf]
            self.require(not standing, "an undo misses a write", standing)

    def raised(self, error, *, is_expected):
        self.note("raised", repr(error))
        if not is_expected:
            self.require(False, "toolrail itself fails", "".join(traceback.format_exception(error)))
        if run := getattr(error, "run", None):
            self.asked(run.messages)

    def replied(self, key, request, result, sent_at):
        """Note the result of a keyed call outside any run."""
        self.note("replied", key, result.content, [pending.key for pending in result.pending])
        self.replies.append((key, request, result, sent_at))
        for pending in result.pending:
            self.shown(pending)

    # The verdict.

    def check_all(self, events, stored_text, *, is_redacted):
        """Make the checks that need the whole story. `events` is the journal's audit."""
        record = audit.Audit(events)
        counted = [each for each in self.effects.values() if each.name in BUDGETED and each.key not in self.guesses]
        spent = sum(each.cents for each in counted)
        self.require(spent <= BUDGET, "the budget is exceeded", spent)
        for checks in repeats, approved, told, audit:
            checks.check(self, record)
        if is_redacted:
            said = [run.messages for run in self.runs.values()], [reply[2].content for reply in self.replies]
            shown = [view.messages for view in self.views.values()]
            self.require(SECRET not in f"{said}{shown}{stored_text()}", "a secret passes its middleware")

    def _check_approval(self, attempt):
        key, exact = attempt.key, {"order": attempt.order, "cents": attempt.cents}
        people = {by for by, arguments in self.approvals[key] if arguments == exact}
        if self.people_needed > 1:
            people -= {None, CALLER}
        self.require(len(people) >= self.people_needed, "runs unapproved", key, people)
        self.require(key not in self.denials or key in self.guesses, "runs though denied", key)
        expiry = self.expiries.get(key, inf) - MIDNIGHT
        self.require(self.now() < expiry + LEEWAY or not self.was_calm(expiry), "runs though expired", key)

    def _check_second_try(self, earlier, attempt):
        is_hung = earlier.ended == inf and self.now() > earlier.started + TIMEOUT and self.was_calm(earlier.started)
        is_beside = is_hung and earlier.process == attempt.process and attempt.key not in self.guesses
        self.require(not is_beside, "runs beside its own hung thread", attempt.key)
        is_known = earlier.succeeded < self.now() - LEEWAY and self.was_calm(earlier.started)
        self.require(not is_known or attempt.name in ("charge", "export"), "runs again after a success", attempt.key)
