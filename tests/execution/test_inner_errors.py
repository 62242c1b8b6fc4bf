"""Only a tool's own code can say that nothing happened."""

import asyncio
from functools import partial, wraps

import pytest

from toolrail import Agent, ToolCall, ToolError, ToolExecutor, tool
from toolrail.testing import ScriptedModel


def busy():
    return ToolError("The mail server is busy.", recoverable=True)


@tool
def mail():
    raise busy()


@tool
async def async_mail():
    raise busy()


@tool
def lazy_mail():
    yield "one"
    raise busy()


@tool
async def lazy_async_mail():
    yield "one"
    raise busy()


@tool
def picky_mail():
    raise ValueError("No such address.")


async def drain(items):
    return [item async for item in items]


def raise_result(name):
    raise ToolExecutor([mail], max_retries=0).execute(ToolCall("1", name)).error


def raise_cause():
    picky = tool(lambda: int("many"), name="picky", refusals=ValueError)
    raise ToolExecutor([picky]).execute(ToolCall("1", "picky")).error.__cause__


def broken_hook(argument):
    raise ValueError("No such account.")


def run(function, **options):
    return ToolExecutor([tool(function, name="it", **options)]).execute(ToolCall("1", "it"))


@pytest.mark.parametrize(
    "send_receipt",
    [
        mail,
        picky_mail,
        lambda: asyncio.run(async_mail()),
        lambda: list(lazy_mail()),
        lambda: asyncio.run(drain(lazy_async_mail())),
        partial(raise_result, "mail"),
        partial(raise_result, "no_such_tool"),
        raise_cause,
        lambda: Agent(42, []),
        lambda: Agent(ScriptedModel(["Done."])).run("Go.", deps=broken_hook),
        lambda: list(Agent(ScriptedModel(["Done."])).stream("Go.", deps=broken_hook)),
        lambda: asyncio.run(ToolExecutor([mail], deps=broken_hook).aexecute(ToolCall("1", "mail"))),
        lambda: ToolExecutor([mail]).execute(ToolCall("1", "mail"), on_event=broken_hook),
    ],
)
def test_an_error_from_a_call_inside_a_write_leaves_its_outcome_unknown(send_receipt):
    paid = []

    def refund():
        paid.append(100)
        send_receipt()

    error = run(refund, refusals=Exception).error
    assert (paid, error.outcome_unknown, error.recoverable) == ([100], True, False)


def test_that_holds_for_a_tool_in_a_process():
    assert run(lambda: mail(), run_in="process").error.outcome_unknown


def test_a_tool_that_catches_the_error_may_say_that_nothing_happened():
    def careful():
        try:
            mail()
        except ToolError as error:
            raise ToolError("Nothing was paid.") from error

    assert not run(careful).error.outcome_unknown


def test_a_read_passes_the_error_on():
    assert run(lambda: mail(), effect="read", max_retries=0).error.recoverable


def test_a_wrapper_round_a_tool_is_that_tool():
    @wraps(mail)
    def logged():
        return mail()

    assert all(run(wrapper, max_retries=0).error.recoverable for wrapper in (logged, partial(mail)))


@pytest.mark.parametrize("closed", [ToolError("The shop is closed."), ValueError("The shop is closed.")])
def test_a_tool_may_raise_the_same_error_object_every_time(closed):
    def buy():
        raise closed

    assert [run(buy, refusals=ValueError).error.outcome_unknown for _ in range(2)] == [False, False]
