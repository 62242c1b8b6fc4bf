import ast
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from tests.simulation import desk
from tests.simulation.model import Model
from tests.simulation.scheduler import CURRENT
from tests.simulation.world import simulate
from toolrail import ToolError, tool

SEEDS = 150
HAPPENINGS = [
    *("crash", "freeze", "slow", "lost", "outage", "interrupt"),
    *("approves", "denies", "settles", "answers", "guesses", "undone", "approved in vain"),
    *("effect", "resends a turn", "answered as a repeat", "compacted", "calls a tool", "calls an executor"),
    "waits for the books",
]


@pytest.mark.slow
def test_the_promises_hold():
    seen = Counter()
    for seed in range(SEEDS):
        observer = simulate(seed)
        assert not observer.violations, f"To replay it: python -m benchmarks.simulation --replay {seed}"
        seen += observer.seen
    assert [each for each in HAPPENINGS if not seen[each]] == []


def test_they_hold_in_short_schedules_with_denser_faults():
    assert [seed for seed in range(40) if simulate(seed, is_short=True).violations] == []


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_replays_its_schedule(seed):
    assert simulate(seed).story() == simulate(seed).story()


def test_the_observer_shares_no_code_with_toolrail():
    folder = Path(__file__).parent
    for path in [folder / "facts.py", folder / "observer.py", *folder.glob("checks/*.py")]:
        imports = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert "toolrail" not in "".join(map(ast.unparse, imports))


def is_noticed(violation):
    return any(violation in each for seed in range(1000) for each in simulate(seed).violations)


def declare_tools_with(monkeypatch, **wrong):
    """Give the desk's plain writes an option that the observer does not know of."""

    def declare(function, **options):
        return tool(function, **(options | wrong if options.get("effect") == "write" else options))

    monkeypatch.setattr(desk, "_declare", cache(desk._declare.__wrapped__))
    monkeypatch.setattr(desk, "tool", declare)


@pytest.mark.slow
class TestTheObserverNotices:
    def test_a_write_that_is_retried_though_it_may_have_landed(self, monkeypatch):
        declare_tools_with(monkeypatch, effect="idempotent")
        assert is_noticed("an effect repeats")

    def test_a_resent_write_that_is_made_again(self, monkeypatch):
        declare_tools_with(monkeypatch, repeatable=True)
        assert is_noticed("a write repeats before the user has an answer")

    def test_an_approved_call_that_is_dropped(self, monkeypatch):
        def drop_once_approved(call, context, proceed):
            if context.key in CURRENT.get().world.observer.granted:
                raise ToolError("No.")
            return proceed(call)

        monkeypatch.setattr(desk, "_redact", drop_once_approved)
        assert is_noticed("an approved call is dropped")

    def test_a_result_with_another_receipt(self, monkeypatch):
        monkeypatch.setattr(desk, "_redacted", lambda result: replace(result, content="receipt-0"))
        assert is_noticed("a success is made up")

    def test_a_compaction_that_leaves_out_its_list_of_writes(self, monkeypatch):
        def without_lists(model, request):
            messages = [
                {**message, "content": message["content"].partition("\n")[0]} if message["role"] == "user" else message
                for message in request.messages
            ]
            return respond(model, replace(request, messages=messages))

        respond = Model.respond
        monkeypatch.setattr(Model, "respond", without_lists)
        assert is_noticed("compaction hides a write")
