"""What middleware takes out is never stored or shown, on the first answer or on a replay."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from tests.support import call, eventually
from toolrail import Agent, Image, ToolError, ToolExecutor, tool
from toolrail.journal.serialization import shared_output
from toolrail.testing import ScriptedModel

CARD, SSN = "4111111111111111", "078051120"


def from_content(call, context, proceed):
    result = proceed()
    return replace(result, content=result.content.replace(CARD, "****"))


async def from_output(call, context, proceed):
    result = await proceed()
    return replace(result, output={name: value for name, value in result.output.items() if name != "ssn"})


def in_place(call, context, proceed):
    result = proceed()
    del result.output["ssn"]
    return result


def from_error(call, context, proceed):
    return replace(proceed(), error=ToolError("The card has expired."))


def on_disk(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return repr([connection.execute(f"SELECT * FROM {table}").fetchall() for table in tables])


def everything_seen(function, middleware, journal, tmp_path, **options):
    executor = ToolExecutor({"f": function}, journal=journal, middleware=middleware, **options)
    results = [executor.execute(call("f"), key="k") for _ in range(2)]
    agent = Agent(ScriptedModel([[call("f")], "ok"]), executor)
    run = agent.run("go")
    results += run.results + agent.resume(run.id).results
    assert len({result.content for result in results}) == 1
    served = [(each.content, shared_output(each), each.error and str(each.error)) for each in results]
    return repr((served, run.messages)) + on_disk(tmp_path)


@pytest.mark.parametrize(
    ("middleware", "secrets"),
    [
        ([from_content], [CARD]),
        ([from_output], [SSN]),
        ([in_place], [SSN]),
        ([from_content, from_output], [CARD, SSN]),
        ([in_place, from_content], [CARD, SSN]),
    ],
)
def test_from_a_result(journal, tmp_path, middleware, secrets):
    seen = everything_seen(lambda: {"name": "Ann", "card": CARD, "ssn": SSN}, middleware, journal, tmp_path)
    assert ("Ann" in seen, [secret for secret in secrets if secret in seen]) == (True, [])


@pytest.mark.parametrize("middleware", [from_content, from_error])
@pytest.mark.parametrize("facts", [{}, {"recoverable": True}, {"outcome_unknown": True}])
def test_from_an_error(journal, tmp_path, middleware, facts):
    def expired():
        raise ToolError(f"The card {CARD} has expired.", **facts)

    seen = everything_seen(expired, [middleware], journal, tmp_path, max_retries=0)
    assert ("has expired" in seen, CARD in seen) == (True, False)


def test_where_the_cap_would_have_cut_it_in_two(journal, tmp_path):
    assert "x41111" not in everything_seen(
        lambda: "x" * 58 + CARD + "y" * 900, [from_content], journal, tmp_path, max_content=100
    )


def test_from_a_result_that_lands_late(journal, tmp_path, hang):
    executor = ToolExecutor({"f": lambda: hang() and CARD}, journal=journal, middleware=[from_content])
    assert executor.execute(call("f"), key="k").error.type == "timeout"
    hang.release()
    eventually(lambda: not executor.pending())
    assert (executor.execute(call("f"), key="k").error, CARD in on_disk(tmp_path)) == (None, False)


def test_a_file_that_is_taken_out_of_the_output_is_not_sent():
    chart = tool(lambda: {"ssn": Image(b"scan"), "name": "Ann"}, name="f", effect="read")
    assert not ToolExecutor([chart], middleware=[from_output]).execute(call("f")).media


def test_a_replay_is_not_filtered_twice_but_may_be_refused_and_meets_new_middleware(journal):
    is_open = [True]

    def in_euros(call, context, proceed):
        result = proceed()
        if not is_open:
            raise ToolError("Closed.", type="permission")
        return replace(result, output={"euros": result.output.get("cents", 0) / 100, "card": CARD})

    def send(*middleware):
        return ToolExecutor({"f": lambda: {"cents": 500}}, journal=journal, middleware=middleware).execute(
            call("f"), key="k"
        )

    assert [send(in_euros).output["euros"] for _ in range(2)] == [5, 5]
    assert CARD not in send(from_content).content
    is_open.clear()
    assert send(in_euros).error.type == "permission"


def hiding(word):
    def middleware(call, context, proceed):
        result = proceed()
        return replace(result, content=result.content.replace(word, "***") + ".")

    return middleware


def hide(word, call, context, proceed):
    return hiding(word)(call, context, proceed)


class Hider:
    def __init__(self, word):
        self.word = word

    def __call__(self, call, context, proceed):
        return hide(self.word, call, context, proceed)


@pytest.mark.parametrize("make", [hiding, lambda word: partial(hide, word), Hider])
def test_a_stored_result_passes_a_changed_filter_but_not_the_same_one_twice(journal, make):
    def read(word):
        executor = ToolExecutor({"card": lambda: "4242 9999"}, journal=journal, middleware=[make(word)])
        return executor.execute(call("card"), key="k").content

    assert [read(word) for word in ("4242", "4242", "9999")] == ["*** 9999.", "*** 9999.", "*** ***.."]
