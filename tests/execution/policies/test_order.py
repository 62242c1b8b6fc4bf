"""A write never runs past an earlier one that failed or still runs."""

import threading
from types import SimpleNamespace

import pytest

from tests.support import call
from toolrail import Agent, Approval, Budget, Injected, Later, ToolError, ToolExecutor, tool
from toolrail.events import CallFinished
from toolrail.testing import ScriptedModel


@pytest.fixture
def tools(done):
    def backup(table: str):
        if table in ("crash", "refuse"):
            raise OSError if table == "crash" else ToolError("No such table.")
        done.append(f"backup {table}")

    return {
        "backup": backup,
        "delete": lambda: done.append("delete"),
        "look": tool(lambda: done.append("look"), name="look", effect="read"),
    }


@pytest.mark.parametrize(
    "first",
    [
        call("backup", tabel="t"),
        call("backup", table="crash"),
        call("backup", table="refuse"),
        call("bakup", table="t"),
    ],
)
def test_a_write_is_cancelled_after_another_tools_write_has_failed(execute_all, tools, done, first):
    results = execute_all(ToolExecutor(tools), [first, call("look"), call("delete")])
    assert (results[2].error.type, first.name in results[2].content, done) == ("cancelled", True, ["look"])


def test_calls_of_the_same_tool_go_on_and_so_does_a_parallel_batch(tools, done):
    calls = [call("backup", table="refuse"), call("backup", table="b"), call("delete"), call("backup", table="c")]
    ToolExecutor(tools).execute_all(calls)
    assert done == ["backup b"]
    ToolExecutor(tools, parallel=True).execute_all(calls)
    assert sorted(done[1:]) == ["backup b", "backup c", "delete"]


def test_an_approval_does_not_carry_a_write_past_a_failure(tools, done, maybe_journal):
    guarded = {name: tool(function, name=name, approve=True) for name, function in tools.items()}
    model = ScriptedModel([[call("backup", table="refuse"), call("delete")], "ok"])
    agent = Agent(model, ToolExecutor(guarded, journal=maybe_journal))
    run = agent.run("go")
    assert (agent.resume(run.id, approve=run.pending).results[1].error.type, done) == ("cancelled", [])


@pytest.mark.parametrize("lands", [True, False])
def test_a_later_turns_write_waits_for_one_that_timed_out(done, hang, time_out, lands):
    def set_price(cents: int):
        if cents == 10:
            hang()
        done.append(cents)

    def turns():
        yield [call("set_price", cents=10)]
        threading.Timer(0.02, hang.release).start() if lands else time_out()
        yield [call("set_price", cents=20)]
        yield "ok"

    run = Agent(ScriptedModel(turns()), [set_price]).run("go")
    assert (done, run.results[1].error and run.results[1].error.type) == (
        ([10, 20], None) if lands else ([], "cancelled")
    )


def test_a_write_clears_its_executors_cached_reads():
    stock = {"tea": 1}
    get = tool(lambda: stock["tea"], name="get", effect="read", cache=60)
    executor = ToolExecutor({"put": lambda: stock.update(tea=stock["tea"] + 1)})
    executor.execute(call("put"))
    executor.registry.register(get)
    assert [result.output for result in executor.execute_all([call("get"), call("put"), call("get")])] == [2, None, 3]


def test_reads_take_turns_only_with_a_mutable_object_of_their_run(execute_all):
    pair = threading.Barrier(2, timeout=10)

    @tool(effect="read")
    def look(db: Injected[object]):
        db.users += 1
        threading.Event().wait(0.01)
        db.most, db.users = max(db.most, db.users), db.users - 1

    @tool(effect="read")
    def meet(tenant: Injected[str], pool: Injected[list]):
        return pair.wait()

    session = SimpleNamespace(users=0, most=0)
    executor = ToolExecutor([look, meet], deps={"pool": []})
    calls = [call(name) for name in ["look"] * 4 + ["meet"] * 2]
    assert not any(result.error for result in execute_all(executor, calls, deps={"db": session, "tenant": "acme"}))
    assert session.most == 1


def test_a_name_that_no_tool_has_holds_back_later_writes_but_not_reads(done):
    tools = {"delete": lambda: done.append("delete"), "look": tool(lambda: "seen", name="look", effect="read")}
    results = ToolExecutor(tools).execute_all([call("save_copy"), call("delete"), call("look")])
    assert ([result.error and result.error.type for result in results], done) == (["not_found", "cancelled", None], [])


@pytest.mark.parametrize(("answer", "made"), [("approve", ["refund", "mail"]), ("deny", ["mail"])])
def test_an_approved_write_of_a_batch_waits_for_an_earlier_one_to_be_decided(done, journal, answer, made):
    tools = [tool(lambda name=name: done.append(name), name=name, approve=True) for name in ("refund", "mail")]
    executor, batch = ToolExecutor(tools, journal=journal), [call("refund"), call("mail")]
    refund, mail = (result.pending[0] for result in executor.execute_all(batch, key="k"))
    executor.approve(mail)
    assert ("Not run" in executor.execute_all(batch, key="k")[1].content, done) == (True, [])
    getattr(executor, answer)(refund)
    executor.execute_all(batch, key="k")
    assert done == made


@pytest.mark.parametrize("before", [[], [call("pay", cents="some")]])
def test_a_read_of_a_keyed_batch_is_made_after_the_write_that_waited(done, journal, before):
    @tool(approve=True)
    def pay(cents: int):
        done.append(cents)

    balance = tool(lambda: 100 - sum(done), name="balance", effect="read")
    executor, batch = ToolExecutor([pay, balance], journal=journal), [*before, call("pay", cents=60), call("balance")]
    *_, waiting, held = executor.execute_all(batch, key="k")
    assert "Not run" in held.content
    executor.approve(waiting.pending[0])
    assert executor.execute_all(batch, key="k")[-1].output == 40


@pytest.mark.parametrize(
    ("effect", "error", "key", "made"),
    [
        ("write", ToolError("Busy.", recoverable=True), "k", [9000, 100]),
        ("idempotent", ConnectionError(), "k", [9000, 100]),
        ("write", ToolError("Too high."), "k", [100]),
        ("write", ToolError("Busy.", recoverable=True), None, [100, 9000, 100]),
    ],
)
@pytest.mark.parametrize("approve", [False, True])
def test_a_keyed_batch_that_is_sent_again_keeps_its_writes_in_order(done, journal, effect, error, key, made, approve):
    errors = [error]

    @tool(effect=effect, max_retries=0, approve=approve)
    def set_limit(cents: int):
        if errors:
            raise errors.pop()
        done.append(cents)

    executor = ToolExecutor([set_limit], journal=journal, approver=lambda pending: True)
    for _ in range(2):
        executor.execute_all([call("set_limit", cents=9000), call("set_limit", cents=100)], key=key)
    assert done == made


def test_a_read_of_a_keyed_batch_is_made_anew_once_the_write_before_it_is_no_longer_refused(done, journal):
    pay = tool(lambda: done.append(60), name="pay", effect="write")
    executor = ToolExecutor([pay, tool(lambda: 100 - sum(done), name="balance", effect="read")], journal=journal)
    batch = [call("pay"), call("balance")]
    executor.disable("pay", reason="Audit.", by="bob")
    assert executor.execute_all(batch, key="k")[1].output == 100
    executor.enable("pay", by="bob")
    assert executor.execute_all(batch, key="k")[1].output == 40


def test_an_approver_is_not_asked_about_a_call_that_is_held_back_whatever_they_say(done, journal):
    errors = [ToolError("Busy.", recoverable=True)]

    @tool(approve=True, max_retries=0)
    def refund(order: int):
        if errors:
            raise errors.pop()
        done.append(order)

    executor = ToolExecutor([refund], journal=journal, approver=lambda pending: not pending.note)
    for key in "first turn", "second turn":
        executor.execute_all([call("refund", order=1), call("refund", order=2)], key=key)
    assert done == [1, 2]


def test_one_vote_of_two_does_not_keep_a_call_waiting_behind_a_denial(done, journal):
    pay = tool(lambda cents=0: done.append(cents), name="pay", approve=Approval(people=2))
    model = ScriptedModel([[call("pay", cents=1), call("pay", cents=2)], "Done."])
    agent = Agent(model, ToolExecutor([pay], journal=journal))
    run = agent.run("Pay both.")
    first, second = run.pending
    run = agent.resume(run.id, approve=[second], deny={first.key: "No."}, by="bob")
    assert (run.status, done) == ("completed", [])


def test_a_call_that_is_approved_just_as_it_is_being_held_back_runs(done, journal):
    def approve_on_the_way_out(request, context, proceed):
        result = proceed(request)
        if result.error and request.arguments["cents"] == 2:
            agent.executor.approve(second)
        return result

    pay = tool(lambda cents=0: done.append(cents), name="pay", approve=True)
    turn = [call("pay", cents=1), call("pay", cents=2)]
    run = Agent(ScriptedModel([turn]), ToolExecutor([pay], journal=journal)).run("Pay both.")
    first, second = run.pending
    agent = Agent(ScriptedModel(["Done."]), ToolExecutor([pay], journal=journal, middleware=[approve_on_the_way_out]))
    assert (agent.resume(run.id, deny={first.key: "No."}).status, done) == ("completed", [2])


def test_a_refused_write_never_runs_behind_a_later_one_when_its_batch_is_sent_again(execute_all, done, journal):
    budget = Budget("cents", lambda _: limit, per="day", by="caller")
    executor = ToolExecutor([tool("pay", budget=budget)(lambda cents=0: done.append(cents))], journal=journal)
    batch, limit = [call("pay", cents=60), call("pay", cents=10)], 50
    first = execute_all(executor, batch, key="k", caller="ann")
    limit = 500
    again = execute_all(executor, batch, key="k", caller="ann")
    assert (done, again[0].content) == ([10], first[0].content)


def test_nor_does_a_read_that_failed(execute_all, done, journal):
    @tool(effect="read", max_retries=0)
    def balance():
        if errors:
            raise errors.pop()
        return 100 - sum(done)

    errors = [ToolError("Busy.", recoverable=True)]
    tools = [balance, tool("rate", effect="read")(lambda: 2), tool("pay")(lambda: done.append(60))]
    executor, batch = ToolExecutor(tools, journal=journal), [call("balance"), call("rate"), call("pay")]
    for _ in range(2):
        assert "Busy." in execute_all(executor, batch, key="k")[0].content
    assert done == [60]


def test_refused_writes_that_no_write_has_overtaken_may_still_run(done, journal):
    tools = [tool("pay")(lambda cents=0: done.append(cents)), tool("balance", effect="read")(lambda: 100 - sum(done))]
    executor = ToolExecutor(tools, journal=journal)
    batch = [call("pay", cents=50), call("pay", cents=10), call("balance")]
    executor.disable("pay", by="ann", reason="Stocktaking.")
    executor.execute_all(batch, key="k")
    executor.enable("pay", by="ann")
    assert (executor.execute_all(batch, key="k")[2].output, done) == (40, [50, 10])


def test_no_write_goes_ahead_of_a_refused_one_that_another_process_has_since_taken_up(done, journal):
    def pay(cents: int):
        done.append(cents)
        return Later() if cents == 60 else "paid"

    def worker(limit):
        return ToolExecutor([tool(pay, budget=Budget("cents", limit, per="day"))], journal=journal)

    def overtake(event):
        if isinstance(event, CallFinished) and not done:
            worker(500).execute_all(batch, key="k")

    batch = [call("pay", cents=60), call("pay", cents=0)]
    results = worker(50).execute_all(batch, key="k", on_event=overtake)
    assert (done, "may still be running" in results[1].content) == ([60], True)
