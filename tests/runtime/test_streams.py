"""However a sync stream is let go of, its run is cancelled and nothing hangs."""

import gc

import pytest

from tests.journal.commands import runs
from tests.runtime.programs import run_program
from tests.support import call, eventually
from toolrail import Agent, Reply, ToolExecutor
from toolrail.testing import ScriptedModel


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal.db"


def started_stream(journal):
    agent = Agent(ScriptedModel([[call("look")], "Done."]), ToolExecutor({"look": lambda: 1}, journal=journal))
    events = agent.stream("Go.", run_id="r")
    next(events)
    return events


def is_cancelled(journal):
    return runs(journal, "show", "r")[1].startswith("r: cancelled")


def test_a_stream_that_is_dropped_is_cancelled_at_once(journal):
    started_stream(journal)
    assert is_cancelled(journal)


@pytest.mark.parametrize("let_go", ["collected", "closed"])
@pytest.mark.slow
def test_a_stream_can_end_on_the_thread_that_runs_it(journal, let_go):
    class Model:
        async def respond(self, request):
            if let_go == "closed":
                held[0][0].close()
            held.clear()
            gc.collect()
            return Reply("Unharmed.")

    held = [[started_stream(journal)]]
    held[0].append(held[0])
    assert Agent(Model()).run("Another run.").output == "Unharmed."
    eventually(lambda: is_cancelled(journal))


@pytest.mark.slow
def test_a_stream_can_be_collected_inside_a_transaction_of_its_journal(journal):
    executor = ToolExecutor({"look": lambda: 1}, journal=journal)
    held = [[Agent(ScriptedModel([[call("look")], "Done."]), executor).stream("Go.", run_id="r")]]
    next(held[0][0])
    held[0].append(held[0])
    executor.journal._database.transact(lambda _: (held.clear(), gc.collect()))
    eventually(lambda: is_cancelled(journal))


def test_a_forked_child_leaves_its_parents_stream_alone():
    program = """
        import os
        from toolrail import Agent, ToolCall
        from toolrail.testing import ScriptedModel

        events = Agent(ScriptedModel([[ToolCall("1", "look")], "parent"]), {"look": lambda: 1}).stream("Go.")
        next(events)
        if not os.fork():
            events.close()
            print(Agent(ScriptedModel(["child"])).run("Go.").output)
            raise SystemExit
        os.wait()
        print(list(events)[-1].run.output)
    """
    assert run_program(program) == ["child", "parent"]
