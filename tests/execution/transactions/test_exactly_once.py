import asyncio
import threading
from dataclasses import replace

import pytest
from pydantic import SecretStr
from sqlalchemy.orm import sessionmaker

from tests.execution.transactions.shop import Shop, refund
from tests.support import raising
from toolrail import Agent, Budget, Injected, Journal, JournalError, NotHappened, PerCall, ToolCall, ToolExecutor, tool
from toolrail.execution.durability.outbox import Report
from toolrail.execution.transactions import runner
from toolrail.testing import ScriptedModel


def test_it_commits_with_its_receipt_and_a_key_gives_the_first_result(shop):
    executor = shop.executor()
    assert [executor.execute(refund(5), key="k").output for _ in range(2)] == [{"paid": 5}] * 2
    assert (shop.refunds, shop.receipts("call_key")) == ([5], ["k"])


def test_an_exception_rolls_back_and_frees_the_budget(shop):
    executor = shop.executor({"budget": Budget("cents", 5)})
    shop.after_insert = raising(KeyError("card 4242-4242"))
    failed = executor.execute(refund(5), key="first")
    assert not failed.error.outcome_unknown
    assert "Nothing was changed" in failed.content and "4242-4242" not in failed.content
    assert (shop.refunds, shop.tries, executor.pending()) == ([], 1, [])
    assert executor.execute(refund(5), key="second").output == {"paid": 5}


def test_a_failure_that_may_pass_is_retried(shop):
    shop.after_insert = raising(ConnectionError(), KeyError())
    assert shop.executor({"retry_on": KeyError}).execute(refund(5), key="k").output == {"paid": 5}
    assert (shop.refunds, shop.tries) == ([5], 3)


def test_a_try_that_has_timed_out_never_commits(shop, hang):
    executor = shop.executor(max_retries=0)
    shop.after_insert = hang
    late = executor.execute(refund(5), key="first")
    assert (late.error.type, late.error.outcome_unknown, executor.pending()) == ("timeout", False, [])
    shop.after_insert = lambda: None
    hang.release()
    assert executor.execute(refund(5), key="first").output == {"paid": 5}  # It waits for the first try's lock.
    assert (shop.refunds, shop.tries) == ([5], 2)


def test_a_cancelled_call_rolls_back_and_can_be_sent_again(shop):
    executor, inserted, released = shop.executor(), threading.Event(), threading.Event()
    shop.after_insert = lambda: inserted.set() or released.wait()

    async def cancel():
        task = asyncio.create_task(executor.aexecute(refund(5), key="k"))
        await asyncio.to_thread(inserted.wait)
        task.cancel()
        await asyncio.wait([task])
        released.set()

    asyncio.run(cancel())
    assert executor.pending() == []
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert (shop.refunds, shop.tries) == ([5], 2)


def test_a_commit_whose_reply_is_lost_is_a_success(shop):
    shop.after_commit = raising(ConnectionError())
    assert shop.executor().execute(refund(5), key="k").output == {"paid": 5}
    assert (shop.refunds, shop.tries) == ([5], 1)


def test_a_timeout_during_the_commit_is_a_success(plain_shop, hang):
    plain_shop.after_commit = hang
    assert plain_shop.executor().execute(refund(5), key="k").output == {"paid": 5}
    assert (plain_shop.refunds, plain_shop.tries) == ([5], 1)


@pytest.mark.parametrize("has_committed", [True, False])
def test_a_try_that_was_never_reported_is_settled_with_nobody_asked(shop, unreported, has_committed):
    executor = shop.executor({"budget": Budget("cents", 5)})
    shop.after_insert = raising() if has_committed else raising(KeyError())
    with unreported():
        executor.execute(refund(5), key="k")
    assert executor.pending() == []
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert (shop.refunds, shop.tries) == ([5], 1 if has_committed else 2)
    assert [event.by for event in shop.journal.events() if event.type == "settled"] == ["receipt"]


def test_one_that_nobody_comes_back_for_is_listed_and_a_wrong_answer_does_not_repeat_it(plain_shop, unreported, clock):
    executor = plain_shop.executor()
    with unreported():
        executor.execute(refund(5), key="k")
    clock.now += 3600
    (in_doubt,) = executor.pending()
    executor.settle(in_doubt, NotHappened(), by="bob")
    assert executor.execute(refund(5), key="k").output == {"paid": 5}
    assert (plain_shop.refunds, plain_shop.tries) == ([5], 1)


def test_a_try_that_finds_a_receipt_and_then_loses_its_connection_is_a_success(plain_shop, unreported, clock):
    executor = plain_shop.executor()
    with unreported():
        executor.execute(refund(5), key="k")
    clock.now += 3600
    executor.settle(executor.pending()[0], NotHappened(), by="bob")
    lose = raising(ConnectionError())
    plain_shop._after = lambda session: lose()
    assert plain_shop.executor({"max_retries": 0}).execute(refund(5), key="k").output == {"paid": 5}
    assert (plain_shop.refunds, plain_shop.tries) == ([5], 1)


def test_a_try_from_before_the_tool_was_a_transaction_stays_in_doubt(plain_shop, unreported):
    executor = plain_shop.executor()
    (transaction,) = executor
    with unreported():
        old = ToolExecutor([transaction.replace(effect="write")], deps=executor.deps, journal=plain_shop.journal)
        old.execute(refund(5), key="k")
    assert executor.execute(refund(5), key="k").error.outcome_unknown
    assert plain_shop.refunds == [5]


@pytest.mark.parametrize("second_fails", [False, True])
def test_a_slow_first_try_cannot_commit_once_a_second_worker_has_taken_over(plain_shop, clock, second_fails):
    claimed, overtaken = threading.Event(), threading.Event()
    second = plain_shop.executor()

    def slow_session():
        claimed.set()
        overtaken.wait()
        return sessionmaker(plain_shop.engine).begin()

    first = ToolExecutor(second.registry, deps={"db": PerCall(slow_session)}, journal=plain_shop.journal)
    told = []
    worker = threading.Thread(target=lambda: told.append(first.execute(refund(5), key="k")))
    worker.start()
    claimed.wait()
    clock.now += 60
    plain_shop.after_insert = raising(KeyError()) if second_fails else raising()
    result = second.execute(refund(5), key="k")
    overtaken.set()
    worker.join()
    assert (plain_shop.refunds, plain_shop.tries) == ([] if second_fails else [5], 1)
    assert told[0].content == result.content


def test_a_second_worker_waits_for_a_first_try_that_is_inside_its_transaction(shop, clock, monkeypatch):
    inside, asked = threading.Event(), threading.Event()
    shop.after_insert = lambda: inside.set() or asked.wait()
    fence = runner._fence
    monkeypatch.setattr(runner, "_fence", lambda *arguments: asked.set() or fence(*arguments))
    worker = threading.Thread(target=shop.executor().execute, args=[refund(5)], kwargs={"key": "k"})
    worker.start()
    inside.wait()
    clock.now += 60
    assert shop.executor().execute(refund(5), key="k").output == {"paid": 5}
    worker.join()
    assert (shop.refunds, shop.tries) == ([5], 1)


def test_postgresql_takes_the_locks_of_a_try_that_hangs(postgres, journal):
    shop, released = Shop("sqlalchemy", postgres.new_database(), journal).create(), threading.Event()
    shop.after_insert = lambda: shop.tries == 1 and released.wait()
    try:
        assert shop.executor(timeout=1, max_retries=4).execute(refund(5), key="k").output == {"paid": 5}
    finally:
        released.set()
    assert shop.refunds == [5]


def test_a_run_stays_resumable_while_the_receipt_cannot_be_read(plain_shop, clock, monkeypatch):
    executor = plain_shop.executor()
    with monkeypatch.context() as patch, pytest.raises(JournalError):
        patch.setattr(Report, "send", lambda report: raising(JournalError("away"))())
        Agent(ScriptedModel([[refund(5)]]), executor).run("Refund.", run_id="run")
    clock.now += 60
    model = ScriptedModel(["Done."])
    away = ToolExecutor(executor.registry, deps={"db": PerCall(raising(ConnectionError()))}, journal=plain_shop.journal)
    with pytest.raises(JournalError, match="database of refund is unavailable"):
        Agent(model, away).resume("run")
    assert executor.pending() == []
    assert Agent(model, executor).resume("run").results[0].output == {"paid": 5}
    assert plain_shop.refunds == [5]


def test_a_receipt_holds_no_argument_and_nothing_that_middleware_might_take_out(plain_shop, unreported):
    @tool(effect="transaction")
    def issue_card(pin: SecretStr, owner: str, db: Injected[object]) -> str:
        return "card 4242-4242"

    def mask(call, context, proceed):
        return replace(proceed(call), content="card ****")

    executor = ToolExecutor(
        [issue_card], deps=plain_shop.executor().deps, journal=plain_shop.journal, middleware=[mask]
    )
    call = ToolCall("1", "issue_card", {"pin": "pin-1234", "owner": "annabel"})
    with unreported():
        executor.execute(call, key="k")
    (stored,) = plain_shop.receipts("result")
    assert not any(text in stored for text in ("4242-4242", "pin-1234", "annabel"))
    assert executor.execute(call, key="k").error is None


def test_receipts_go_with_their_keys(shop, clock, unreported):
    executor = shop.executor()
    executor.execute(refund(1), key="old")
    with unreported():
        executor.execute(refund(2), key="in doubt")
    shop.executor(journal=Journal(None, clock=clock)).execute(refund(3), key="of another journal")
    clock.now += 100
    assert shop.journal.prune(10) == (0, 1)
    assert executor.execute(refund(4), key="old").output == {"paid": 4}  # The key is free again.
    assert sorted(shop.receipts("call_key")) == ["in doubt", "of another journal", "old"]
    assert executor.execute(refund(2), key="in doubt").output == {"paid": 2}
    assert shop.refunds == [1, 2, 3, 4]


def test_pruning_deletes_receipts_at_once_from_the_journals_own_postgresql(postgres):
    url = postgres.new_database()
    shop = Shop("sqlalchemy", url, Journal(url)).create()
    shop.executor().execute(refund(5), key="k")
    shop.journal.prune(0)
    assert (shop.refunds, shop.receipts("id")) == ([5], [])


@pytest.mark.parametrize("shares_database", [False, True])
def test_a_receipt_whose_key_is_kept_loses_its_result_once_the_journal_has_that(url, tmp_path, shares_database):
    journal = Journal(url if shares_database and url.startswith("postgresql") else tmp_path / "own.db")
    shop = Shop("sqlalchemy", url, journal).create()
    executor = shop.executor({"approve": lambda arguments: arguments["cents"] > 5})
    executor.execute_all([refund(5), refund(6)], key="k")  # A batch is kept for as long as a part of it waits.
    journal.prune(0)
    executor.execute(refund(1), key="next")
    assert shop.receipts("call_key || ' ' || CAST(result IS NULL AS INTEGER)") == ["k:0 1", "next 0"]
    assert executor.execute_all([refund(5), refund(6)], key="k")[0].output == {"paid": 5}
    assert shop.refunds == [1, 5]


def test_the_applications_tables_may_be_in_the_journals_own_sqlite_file(tmp_path, clock, unreported):
    shop = Shop("sqlalchemy", f"sqlite:///{tmp_path}/both.db", Journal(tmp_path / "both.db", clock=clock)).create()
    with unreported():
        shop.executor().execute(refund(5), key="k")
    assert shop.executor().execute(refund(5), key="k").output == {"paid": 5}
    assert (shop.refunds, shop.tries) == ([5], 1)


def test_a_commit_that_postgresql_refuses_has_changed_nothing(postgres, journal):
    shop = Shop("async", postgres.new_database(), journal)
    shop.sql("CREATE TABLE refunds (cents INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    executor = shop.executor()
    _, second = (executor.execute(refund(5), key=key) for key in ("first", "second"))
    assert "IntegrityError" in second.content
    assert (second.error.outcome_unknown, shop.refunds, executor.pending()) == (False, [5], [])


def test_without_a_journal_it_still_rolls_back(shop):
    executor = shop.executor(journal=None)
    shop.after_insert = raising(KeyError())
    failed, paid = executor.execute_all([refund(5)]) + executor.execute_all([refund(6)])
    assert (failed.error.outcome_unknown, paid.output, shop.refunds) == (False, {"paid": 6}, [6])


def test_a_try_that_has_no_deadline_is_settled_by_its_receipt_once_it_was_waited_for(
    plain_shop, unreported, monkeypatch
):
    executor = plain_shop.executor(timeout=None)
    with unreported():
        executor.execute(refund(5), key="k")
    monkeypatch.setattr("toolrail.execution.durability.recovery.OPEN_ENDED_WAIT", 0)
    assert (executor.execute(refund(5), key="k").output, plain_shop.refunds) == ({"paid": 5}, [5])
