"""An undo is given the parts of a stored output that middleware left alone, and no others."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from tests.support import call
from toolrail import Agent, ToolExecutor, tool
from toolrail.testing import ScriptedModel


@pytest.mark.parametrize(
    ("shown", "given"),
    [(["a1", "****"], ["a1", None]), (["****", "4111"], [None, "4111"]), (["4111"], [None, None])],
)
def test_the_items_of_a_list_are_told_apart_unless_some_were_dropped(journal, shown, given):
    def redact(call, context, proceed):
        return replace(proceed(), output=shown, content=json.dumps(shown))

    def undone_with(place):
        seen = []
        issue = tool(lambda: ["a1", "4111"], name="issue", undo=lambda _, output: seen.append(str(output[place])))
        agent = Agent(
            ScriptedModel([[call("issue")], "Done."]), ToolExecutor([issue], journal=journal, middleware=[redact])
        )
        agent.undo(agent.run("Go."))
        return seen[0] if seen else None

    assert [undone_with(place) for place in (0, 1)] == given


@pytest.mark.parametrize(("field", "given"), [("id", [1]), ("token", [])])
def test_an_undo_that_asks_for_a_hidden_field_is_stopped_and_not_counted_as_done(journal, field, given):
    class Booking(BaseModel):
        id: int = 1
        token: str = Field("private", repr=False)

    def cancel(_, output):
        if value := output["rooms"][0].get(field):
            seen.append(value)

    seen = []
    book = tool(lambda: {"rooms": [Booking()]}, name="book", undo=cancel)
    agent = Agent(ScriptedModel([[call("book")], "Done."]), ToolExecutor([book], journal=journal))
    assert (agent.undo(agent.run("Go.")).is_complete, seen) == (bool(given), given)


@pytest.mark.parametrize(("output", "place"), [({"card": "4111"}, "card"), (["4111"], 0)])
@pytest.mark.parametrize("shown", ["card", None])
def test_an_output_that_middleware_has_replaced_by_another_kind_is_withheld_whole(done, journal, output, place, shown):
    def redact(call, context, proceed):
        return replace(proceed(), output=shown, content=json.dumps(shown))

    issue = tool(lambda: output, name="issue", undo=lambda _, output: done.append(output[place]))
    agent = Agent(
        ScriptedModel([[call("issue")], "Done."]), ToolExecutor([issue], journal=journal, middleware=[redact])
    )
    run = agent.run("Go.")
    assert (run.results[0].output, len(agent.undo(run).unknown), done) == (shown, 1, [])
