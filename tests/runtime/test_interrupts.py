"""Ctrl-C and SIGTERM, delivered at each function call that a run makes in the main thread."""

import gc
import signal
import sys
from itertools import count

import pytest

from tests.support import assert_valid_history, call, eventually
from toolrail import Agent, ToolContext, ToolExecutor, tool
from toolrail.testing import ScriptedModel

STRIDE = 11
"""Of about a thousand points, each test takes every eleventh."""


def interrupted(function, point, number):
    """Call `function`, and the signal's handler at the given call within it. False if it makes fewer."""
    calls, was_sent = count(), False

    def profile(frame, event, _):
        nonlocal was_sent
        if "weakref" in frame.f_code.co_filename:  # Python drops whatever a weak reference's callback raises.
            return
        if event in ("call", "c_return") and next(calls) == point:
            was_sent = frame.f_code.co_qualname
            signal.getsignal(number)(number, frame)

    gc.disable()  # Python also drops whatever a finalizer raises, and a collection would run those of other tests.
    try:
        sys.setprofile(profile)
        function()
        sys.setprofile(None)
    except (KeyboardInterrupt, SystemExit):
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    assert not was_sent, f"It was swallowed in {was_sent}."
    return False


@pytest.fixture
def exits():
    def stop(number, frame):
        sys.exit(143)

    before = signal.signal(signal.SIGTERM, stop)
    yield stop
    signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("number", "middleware", "streams"),
    [
        (signal.SIGINT, [], False),
        (signal.SIGINT, [lambda call, context, proceed: proceed(call)], False),
        (signal.SIGINT, [], True),
        (signal.SIGTERM, [], False),
    ],
    ids=["ctrl-c", "with middleware", "in a stream", "sigterm"],
)
@pytest.mark.slow
def test_no_claim_is_lost_and_no_run_is_corrupted(tmp_path, exits, number, middleware, streams):
    @tool(max_concurrency=1)
    def pay(context: ToolContext):
        paid.append(context.run_id)

    paid, executor = [], ToolExecutor([pay], journal=tmp_path / "journal.db", middleware=middleware, timeout=20)
    journal = executor.journal
    for point in count(-STRIDE, STRIDE):  # The first run is left alone, and makes the imports.
        agent, run_id = Agent(ScriptedModel([[call("pay")], "Done."]), executor), f"r{point}"

        def work(agent=agent, run_id=run_id):
            return list(agent.stream("Go.", run_id=run_id)) if streams else agent.run("Go.", run_id=run_id)

        if not interrupted(work, point, number) and point > 0:
            break
        assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == (
            signal.default_int_handler,
            exits,
        )
        eventually(lambda: not journal.calls(states=["running", "unknown"]))
        if journal.run(run_id):
            run = agent.get(run_id)
            assert_valid_history(run.messages)
            error = run.results[0].error if run.results and run.status != "running" else None
            assert not error or error.outcome_unknown == (run_id in paid)
    assert paid[-1] == run_id, "The tool's one slot was never freed."
    assert len(set(paid)) == len(paid)


def test_a_handler_that_a_tool_sets_stays(tmp_path, exits):
    def pay():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    ToolExecutor([tool(pay, run_in="inline")], journal=tmp_path / "journal.db").execute(call("pay"), key="k")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_IGN


@pytest.mark.parametrize("where", ["tool", "approver"])
def test_a_users_own_code_is_interrupted_at_once(tmp_path, exits, where):
    def waits(*_):
        signal.raise_signal(signal.SIGTERM)
        went_on.append(True)

    went_on, pay = [], tool(lambda: waits(), name="pay", run_in="inline", approve=where == "approver")
    with pytest.raises(SystemExit):
        ToolExecutor([pay], journal=tmp_path / "journal.db", approver=waits).execute(call("pay"), key="k")
    assert went_on == []
