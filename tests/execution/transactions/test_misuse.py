"""Where the tool's effects and its receipt would not be one transaction, nothing commits, and the error says why."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session, sessionmaker

from tests.execution.transactions.shop import INSERT, Shop, django_settings, refund
from toolrail import Injected, Later, PerCall, ToolExecutor, UsageError, tool


def run(shop, factory, then=lambda db: None, **deps):
    @tool("refund", effect="transaction")
    def pay(cents: int, db: Injected[object], other: Injected[object] = None):
        db = getattr(db, "session", db)
        db.execute(sa.text(INSERT.format(cents)))
        return then(db)

    return ToolExecutor([pay], deps={"db": PerCall(factory), **deps}, journal=shop.journal).execute(refund(5), key="k")


def assert_refused(shop, result, why):
    assert why in result.content
    assert (result.error.outcome_unknown, shop.refunds) == (False, [])


@pytest.fixture(params=["Sessions", "Sessions.begin", "engine.connect", "engine.begin", "repository", "always commits"])
def factory(request, plain_shop):
    engine, sessions = plain_shop.engine, sessionmaker(plain_shop.engine)

    @contextmanager
    def repository():
        with sessions() as session:
            yield SimpleNamespace(session=session)

    @contextmanager
    def always_commits():
        with sessions() as session:
            try:
                yield session
            finally:
                session.commit()

    factories = sessions, sessions.begin, engine.connect, engine.begin, repository, always_commits
    names = "Sessions", "Sessions.begin", "engine.connect", "engine.begin", "repository", "always commits"
    return factories[names.index(request.param)]


def test_any_kind_of_session_commits_and_may_use_savepoints(plain_shop, factory):
    def with_savepoint(db):
        with db.begin_nested():
            db.execute(sa.text(INSERT.format(6)))

    assert run(plain_shop, factory, with_savepoint).error is None
    assert (plain_shop.refunds, plain_shop.receipts("call_key")) == ([5, 6], ["k"])


def test_any_kind_of_session_rolls_back(plain_shop, factory):
    assert_refused(plain_shop, run(plain_shop, factory, lambda db: 1 / 0), "ZeroDivisionError")


def test_the_tool_cannot_commit(plain_shop, factory):
    assert_refused(plain_shop, run(plain_shop, factory, lambda db: db.commit()), "must not commit")


@pytest.mark.parametrize("goes_on", [False, True])
def test_the_tool_cannot_roll_back_and_succeed(plain_shop, factory, goes_on):
    def roll_back(db):
        db.rollback()
        if goes_on:
            db.execute(sa.text(INSERT.format(6)))

    assert_refused(plain_shop, run(plain_shop, factory, roll_back), "Nothing was changed")


def test_a_tool_that_commits_with_sql_and_is_cut_off_is_never_run_again(plain_shop):
    def commit_and_fail(db):
        db.execute(sa.text("COMMIT"))
        raise ConnectionError

    assert run(plain_shop, sessionmaker(plain_shop.engine), commit_and_fail).error.outcome_unknown
    assert plain_shop.refunds == [5]


def test_autocommit(plain_shop):
    engine = plain_shop.engine.execution_options(isolation_level="AUTOCOMMIT")
    assert_refused(plain_shop, run(plain_shop, sessionmaker(engine).begin), "autocommit")


def test_two_sessions(plain_shop):
    sessions = sessionmaker(plain_shop.engine)
    assert_refused(plain_shop, run(plain_shop, sessions, other=PerCall(sessions)), "only one session")


def test_a_session_that_is_not_per_call(plain_shop):
    assert_refused(plain_shop, run(plain_shop, Session, db=Session(plain_shop.engine)), "PerCall(Sessions.begin)")


def test_a_result_that_comes_later(plain_shop):
    assert_refused(plain_shop, run(plain_shop, plain_shop.engine.begin, lambda db: Later()), "Later")


def test_no_database():
    ran = []
    result = ToolExecutor([tool("refund", effect="transaction")(lambda cents=0: ran.append(cents))]).execute(refund(5))
    assert "needs an Injected SQLAlchemy session" in result.content
    assert ran == []


def test_inside_a_django_views_transaction(url, journal):
    from django.db import transaction

    shop = Shop("django", url, journal).create()
    executor = shop.executor({"run_in": "inline"})
    with transaction.atomic():
        result = executor.execute(refund(5), key="k")
    assert_refused(shop, result, "must not run inside")
    assert executor.execute(refund(6), key="outside").output == {"paid": 6}


@pytest.mark.parametrize(("statement", "is_allowed"), [("SELECT 1", True), ("CREATE TABLE ledger (a INT)", False)])
def test_djangos_other_databases_can_only_be_read(url, journal, tmp_path, statement, is_allowed):
    from django.conf import settings
    from django.db import connections

    shop = Shop("django", url, journal).create()
    executor = shop.executor()
    settings.DATABASES["other"] = django_settings(f"sqlite:///{tmp_path}/other.db")
    connections.configure_settings(settings.DATABASES)
    shop.after_insert = lambda: connections["other"].cursor().execute(statement)
    result = executor.execute(refund(5), key="k")
    assert shop.refunds == [5] * is_allowed
    assert is_allowed or "only to Django's default database" in result.content


@pytest.mark.parametrize("option", [{"run_in": "process"}, {"reconcile": print}])
def test_options_that_make_no_sense(option):
    with pytest.raises(UsageError, match="A transaction"):
        tool("refund", effect="transaction", **option)(lambda: None)


def test_a_program_with_no_transaction_does_not_load_them():
    program = """
import sys
from toolrail import Journal, ToolCall, ToolExecutor
assert ToolExecutor({"pay": lambda: 1}, journal=Journal(None)).execute(ToolCall("1", "pay"), key="k").output == 1
assert not [name for name in sys.modules if ".transactions" in name or name in ("sqlalchemy.orm", "django")]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
