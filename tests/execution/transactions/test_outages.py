"""The application's database is away when a receipt is needed, or a person has guessed what the receipt says."""

import threading
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from tests.execution.transactions.shop import Shop, refund
from tests.support import call, raising
from toolrail import Agent, Budget, Injected, JournalError, NotHappened, PerCall, ToolExecutor, tool
from toolrail.agent.background import attendance
from toolrail.execution.transactions import runner
from toolrail.testing import ScriptedModel


class Link:
    """The way to a shop's database. It can be cut at the next commit, which either gets through or does not."""

    def __init__(self, shop):
        self.shop, self.is_up, self._lets_commit = shop, True, None
        self.deps = {"db": PerCall(self._transaction)}

    def cut_at_commit(self, *, gets_through):
        self._lets_commit = gets_through

    def executor(self, policy=None, **options):
        options = {"deps": self.deps, "journal": self.shop.journal, **options}
        return ToolExecutor(self.shop.executor(policy).registry, **options)

    @contextmanager
    def _transaction(self):
        if not self.is_up:
            raise ConnectionError
        lets_commit, self._lets_commit = self._lets_commit, None
        self.is_up = lets_commit is None
        with sessionmaker(self.shop.engine).begin() as db:
            yield db
            if lets_commit is False:
                raise ConnectionError
        if lets_commit:
            raise ConnectionError


@pytest.fixture
def link(plain_shop, monkeypatch):
    monkeypatch.setattr(attendance, "GRACE_SECONDS", 0)
    monkeypatch.setattr(runner, "RECORD_DELAYS", ())
    return Link(plain_shop)


def recover(executor, **options):
    return Agent(ScriptedModel(["Done."]), executor).recover(**options)


def settled(shop):
    return [(event.by, event.details["happened"]) for event in shop.journal.events() if event.type == "settled"]


@pytest.fixture
def wrongly_released(plain_shop, unreported, clock):
    """Give a function that pays 5 cents under the key `k`, of which a person then says that it did not happen."""

    def release(executor):
        with unreported():
            executor.execute(refund(5), key="k")
        clock.now += 3600
        executor.settle(executor.pending()[0], NotHappened(), by="bob")

    return release


def test_a_try_that_cannot_read_its_receipt_does_not_repeat_a_persons_wrong_answer(link, wrongly_released):
    executor = link.executor()
    wrongly_released(executor)
    link.is_up = False
    told = executor.execute(refund(5), key="k")
    assert told.error.outcome_unknown and "Nothing was changed" not in told.content
    link.is_up = True
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert link.shop.refunds == [5]


def test_a_try_that_fails_before_it_reads_its_receipt_still_gives_the_first_result(link, wrongly_released, monkeypatch):
    executor = link.executor(max_retries=0)
    wrongly_released(executor)
    monkeypatch.setattr(runner.Receipts, "begin", lambda *_: raising(KeyError())())
    assert executor.execute(refund(5), key="k").output == {"paid": 5}


@pytest.mark.parametrize("is_up", [True, False])
def test_a_refusal_does_not_repeat_a_persons_wrong_answer(link, wrongly_released, is_up):
    executor = link.executor({"budget": Budget("cents", 5)})
    wrongly_released(executor)
    executor.execute(refund(4), key="takes the budget")
    link.is_up = is_up
    told = executor.execute(refund(5), key="k")
    assert told.output == {"paid": 5} if is_up else told.error.outcome_unknown
    assert link.shop.refunds == [4, 5]


def test_a_slow_try_cannot_commit_once_the_try_after_a_persons_answer_has_failed(plain_shop, clock):
    claimed, overtaken, second = threading.Event(), threading.Event(), plain_shop.executor()

    def slow_session():
        claimed.set()
        overtaken.wait()
        return sessionmaker(plain_shop.engine).begin()

    first = ToolExecutor(second.registry, deps={"db": PerCall(slow_session)}, journal=plain_shop.journal)
    worker = threading.Thread(target=first.execute, args=[refund(5)], kwargs={"key": "k"})
    worker.start()
    claimed.wait()
    clock.now += 3600
    second.settle(second.pending()[0], NotHappened(), by="bob")
    plain_shop.after_insert = raising(KeyError())
    told = second.execute(refund(5), key="k")
    overtaken.set()
    worker.join()
    assert "Nothing was changed" in told.content
    assert plain_shop.refunds == []


@pytest.mark.parametrize("gets_through", [True, False])
def test_a_run_waits_out_an_outage_that_begins_in_a_commit(link, clock, gets_through):
    executor = link.executor()
    link.cut_at_commit(gets_through=gets_through)
    with pytest.raises(JournalError, match="database of refund is unavailable"):
        Agent(ScriptedModel([[refund(5)]]), executor).run("Refund.")
    clock.now += 600
    assert executor.pending() == []
    link.is_up = True
    (run,) = recover(executor)
    assert (run.status, run.results[0].output, link.shop.refunds) == ("completed", {"paid": 5}, [5])


def test_one_tenants_outage_holds_up_no_other_tenants_run(link):
    executor = link.executor()
    for tenant in "away", "back":
        link.is_up = True
        link.cut_at_commit(gets_through=True)
        with pytest.raises(JournalError):
            Agent(ScriptedModel([[refund(5)]]), executor).run("Refund.", run_id=tenant, tenant=tenant, deps=link.deps)
    deps = {"away": link.deps, "back": link.shop.executor().deps}
    with pytest.raises(JournalError):
        recover(executor, deps=lambda caller, tenant: deps[tenant], max_runs=1)
    assert [link.shop.journal.run(run_id).status for run_id in deps] == ["running", "completed"]


@pytest.mark.parametrize("gets_through", [True, False])
def test_a_call_outside_a_run_is_settled_once_its_database_is_back(link, clock, gets_through):
    executor = link.executor()
    link.cut_at_commit(gets_through=gets_through)
    assert executor.execute(refund(5), key="k").error.outcome_unknown
    recover(executor)
    assert executor.pending() == []
    clock.now += 3600
    assert [call.call_key for call in executor.pending()] == ["k"]
    link.is_up = True
    recover(executor)
    assert (executor.pending(), settled(link.shop)) == ([], [("receipt", gets_through)])
    assert link.shop.refunds == [5] * gets_through  # A worker runs nothing that is outside a run.
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert link.shop.refunds == [5]


@pytest.mark.parametrize("gets_through", [True, False])
def test_a_cancelled_runs_call_is_settled_and_never_runs(link, gets_through):
    executor = link.executor()
    agent = Agent(ScriptedModel([[refund(5)]]), executor)
    link.cut_at_commit(gets_through=gets_through)
    with pytest.raises(JournalError):
        agent.run("Refund.", run_id="run")
    assert agent.cancel("run").results[0].error.outcome_unknown
    link.is_up = True
    recover(executor)
    (record,) = link.shop.journal.calls(run_id="run")
    assert (record.state, record.has_succeeded, link.shop.refunds) == ("done", gets_through, [5] * gets_through)


def test_a_worker_that_starts_hours_after_a_crash_tells_nobody(shop, unreported, clock):
    with unreported():
        shop.executor().execute(refund(5), key="k")
    clock.now += 7200
    recover(shop.executor())
    assert settled(shop) == [("receipt", True)]
    assert (shop.executor().pending(), shop.journal.notices.upcoming(["refund"], 1)) == ([], [])


def test_a_worker_does_not_look_for_a_receipt_in_another_database(link, unreported, tmp_path):
    other = sa.create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=sa.NullPool)
    executor = link.executor(deps={"db": PerCall(other.begin)})
    with unreported():
        executor.execute(refund(5), key="k", tenant="acme", deps=link.deps)
    recover(executor)
    assert settled(link.shop) == []
    recover(executor, deps=lambda caller, tenant: {"acme": link.deps}[tenant])
    assert settled(link.shop) == [("receipt", True)]


def test_a_worker_prunes_the_receipts_in_another_database(shop, clock, monkeypatch):
    monkeypatch.setattr(runner, "PAGE", 2)
    monkeypatch.setattr("toolrail.execution.transactions.receipts.PAGE", 2)
    executor = shop.executor()
    for cents in range(5):
        executor.execute(refund(cents), tenant="acme")
    clock.now += 100
    executor.execute(refund(9), key="new")
    shop.journal.prune(10)
    recover(executor)
    assert shop.receipts("call_key") == ["new"]


def test_the_service_settles_a_call_too(tmp_path, journal, unreported, monkeypatch):
    from starlette.testclient import TestClient

    from toolrail.service import create_app

    shop = Shop("sqlalchemy", f"sqlite:///{tmp_path}/shop.db", journal).create()
    with unreported():
        shop.executor().execute(refund(5), key="k")
    stored, apply = threading.Event(), journal.apply
    monkeypatch.setattr(journal, "apply", lambda *change: (apply(*change), stored.set())[0])
    with TestClient(create_app(shop.executor(), auth=False)):
        stored.wait()
    assert settled(shop) == [("receipt", True)]


def after_a_deploy(link):
    """Give an executor whose tool has gained a required parameter, so that the stored call no longer fits."""

    @tool(effect="transaction")
    def refund(cents: int, reason: str, db: Injected[object]): ...

    return ToolExecutor([refund], deps=link.deps, journal=link.shop.journal)


@pytest.mark.parametrize("has_committed", [True, False])
def test_the_receipt_answers_for_a_call_that_no_longer_fits_its_tool(link, unreported, has_committed):
    link.shop.after_insert = raising() if has_committed else raising(KeyError())
    with unreported():
        link.executor().execute(refund(5), key="k")
    told = after_a_deploy(link).execute(refund(5), key="k")
    assert told.output == {"paid": 5} if has_committed else told.error.type == "validation"
    assert settled(link.shop) == [("receipt", has_committed)]


def test_a_call_that_no_longer_fits_does_not_repeat_a_persons_wrong_answer(link, wrongly_released):
    wrongly_released(link.executor())
    assert after_a_deploy(link).execute(refund(5), key="k").output == {"paid": 5}


def test_a_try_whose_commit_failed_gives_the_result_of_the_try_that_overtook_it(plain_shop, clock):
    ids, tries = iter(["rolled back", "committed"]), []

    @tool(effect="transaction")
    def refund(db: Injected[object]):
        return next(ids)

    @contextmanager
    def transaction():
        tries.append(1)
        is_first = len(tries) == 1
        with sessionmaker(plain_shop.engine).begin() as db:
            yield db
            if is_first:
                db.rollback()
                clock.now += 3600
                assert executor.execute(call("refund"), key="k").output == "committed"
                raise ConnectionError

    executor = ToolExecutor([refund], deps={"db": PerCall(transaction)}, journal=plain_shop.journal)
    assert executor.execute(call("refund"), key="k").output == "committed"


def test_a_denial_after_a_persons_wrong_answer_does_not_hide_the_write(link, wrongly_released):
    executor = link.executor()
    wrongly_released(executor)
    executor.deny("k", by="bob")
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert link.shop.refunds == [5]


@pytest.fixture
def closed_by_hand(link, clock):
    """Give a function that has a person close a run's refund of 5 cents while its database is away."""

    def close(later_turns, policy=None, *, gets_through=True):
        agent = Agent(ScriptedModel([[refund(5)], *later_turns]), link.executor(policy))
        link.cut_at_commit(gets_through=gets_through)
        with pytest.raises(JournalError):
            agent.run("Refund.", run_id="run", conversation="chat")
        clock.now += 3600
        agent.executor.settle(agent.executor.pending()[0], NotHappened(run=False), by="bob")
        link.is_up = True
        return agent

    return close


@pytest.mark.parametrize("gets_through", [True, False])
def test_a_call_that_a_person_has_closed_is_made_once_when_the_model_asks_anew(link, closed_by_hand, gets_through):
    agent = closed_by_hand(["It failed.", [refund(5)], "Done.", [refund(5)], "Done again."], gets_through=gets_through)
    agent.resume("run")
    assert agent.run("Try again.", conversation="chat").results[0].output == {"paid": 5}
    assert link.shop.refunds == [5]
    agent.run("Refund as much again.", conversation="chat")
    assert link.shop.refunds == [5, 5]


@pytest.mark.parametrize("is_converted", [False, True])
def test_nor_is_it_made_twice_when_the_conversation_goes_on_from_a_history(link, closed_by_hand, is_converted):
    agent = closed_by_hand(["It failed.", [refund(5)], "Done."])
    run = agent.resume("run")
    agent.run("Try again.", history=run.to_messages("openai-chat") if is_converted else run.messages)
    assert link.shop.refunds == [5]


def test_a_persons_wrong_answer_is_corrected_in_the_audit_and_the_budget(link, closed_by_hand):
    agent = closed_by_hand([[refund(5)], [refund(4)], "Done."], {"budget": Budget("cents", 8)})
    link.shop.journal.prune(10)
    link.executor().execute(refund(1))  # It prunes old receipts, and must leave the result in this run's.
    run = agent.resume("run")
    assert (run.results[1].output, link.shop.refunds) == ({"paid": 5}, [1, 5])
    assert "budget" in run.results[2].content
    assert settled(link.shop) == [("bob", False), ("receipt", True)]


def test_an_identical_call_does_not_run_until_that_receipt_can_be_read(link, closed_by_hand, monkeypatch):
    agent = closed_by_hand([[refund(5)], "Done."])
    monkeypatch.setattr(runner.Receipts, "fence", lambda *_, **__: raising(KeyError())())
    assert "Nothing was changed" in agent.resume("run").results[1].content
    assert link.shop.refunds == [5]


def test_another_callers_call_does_not_look_for_the_receipt_of_a_closed_one(link, closed_by_hand):
    """Its dependencies may lead to another database."""
    closed_by_hand([])
    link.executor().execute(refund(5), key="k", caller="cem")
    assert (link.shop.refunds, settled(link.shop)) == ([5, 5], [("bob", False)])
