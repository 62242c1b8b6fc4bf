"""Transactions for each call, and exceptions that mean "nothing happened"."""

import asyncio
import json
import sqlite3
from collections import namedtuple
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from operator import attrgetter, itemgetter
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from tests.support import call
from toolrail import Agent, Injected, PerCall, ToolExecutor, UsageError, tool
from toolrail.testing import ScriptedModel


class Base(DeclarativeBase):
    pass


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def sessions(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(engine)
    yield sessionmaker(engine)
    engine.dispose()


def refund(id: int, db: Injected[Session]):
    db.add(row := Refund(id=id))
    if id < 0:
        raise ValueError("No such order.")
    return row


async def arefund(id: int, db: Injected[Session]):
    await asyncio.sleep(0)
    return refund(id, db)


@wraps(arefund)
def wrapped(**arguments):
    return arefund(**arguments)


@pytest.mark.parametrize(
    ("function", "is_async"), [(refund, False), (arefund, False), (arefund, True), (wrapped, False)]
)
def test_a_call_is_done_only_once_it_has_committed(execute_all, sessions, tmp_path, function, is_async):
    @asynccontextmanager
    async def abegin():
        with sessions.begin() as session:
            yield session

    deps = {"db": PerCall(abegin if is_async else sessions.begin)}
    executor = ToolExecutor({"refund": function}, deps=deps, journal=tmp_path / "j.db", refusals=ValueError)
    made, again, refused = (execute_all(executor, [call("refund", id=id)])[0] for id in (1, 1, -1))
    assert made.content == '{"id":1}'
    assert ("IntegrityError" in again.content, again.error.outcome_unknown) == (True, True)
    assert (refused.content, refused.error.outcome_unknown) == ("Error (execution): No such order.", False)
    ends = [event.type for event in executor.journal.events() if event.type != "started"]
    with sessions() as session:
        assert (ends, session.scalars(sa.select(Refund.id)).all()) == (["succeeded", "unknown", "failed"], [1])


def test_a_dependency_that_cannot_be_entered_means_that_nothing_ran():
    def away():
        raise ConnectionError

    for factory in away, object:
        error = ToolExecutor([refund], deps={"db": PerCall(factory)}).execute(call("refund", id=1)).error
        assert (bool(error.reference), error.outcome_unknown) == (True, False)


def test_a_swallowed_failure_is_still_a_failure():
    executor = ToolExecutor([refund], deps={"db": PerCall(lambda: suppress(Exception))})
    assert executor.execute(call("refund", id=1)).error.outcome_unknown


def test_a_tools_own_refusals():
    @tool(refusals=KeyError)
    def pay(how: str):
        raise KeyError("No such account") if how == "refuse" else ValueError("secret")

    refused, crashed = (ToolExecutor([pay]).execute(call("pay", how=how)) for how in ("refuse", "crash"))
    assert ("No such account" in refused.content, refused.error.outcome_unknown) == (True, False)
    assert ("secret" in crashed.content, crashed.error.outcome_unknown) == (False, True)


@pytest.mark.parametrize("mistake", [lambda: PerCall(5), lambda: ToolExecutor([], deps=["db"])])
def test_mistakes_are_named(mistake):
    with pytest.raises(UsageError, match="takes a"):
        mistake()


@pytest.mark.parametrize("function", [refund, arefund])
def test_a_bare_session_is_committed_and_not_just_closed(sessions, function):
    executor = ToolExecutor({"refund": function}, deps={"db": PerCall(sessions)})
    assert [executor.execute(call("refund", id=id)).error is None for id in (1, -1)] == [True, False]
    with sessions() as session:
        assert session.scalars(sa.select(Refund.id)).all() == [1]


@dataclass(slots=True)
class Repository:
    db: object

    def commit(self): ...


class Lazy:
    def __init__(self, db):
        self._get = lambda: db

    @cached_property
    def db(self):
        return self._get()


@pytest.mark.parametrize(
    ("hold", "reach"),
    [
        (Repository, attrgetter("db")),
        (Lazy, attrgetter("db")),
        (namedtuple("Pair", "db"), attrgetter("db")),
        (lambda db: {"db": db}, itemgetter("db")),
        (lambda db: SimpleNamespace(refunds=Repository(db)), attrgetter("refunds.db")),
    ],
)
def test_a_session_is_committed_however_it_is_held(sessions, hold, reach):
    @contextmanager
    def get_holder():
        with sessions() as session:
            yield hold(session)

    def pay(holder: Injected[object]):
        reach(holder).add(Refund(id=1))

    assert ToolExecutor([pay], deps={"holder": PerCall(get_holder)}).execute(call("pay")).error is None
    with sessions() as session:
        assert session.scalars(sa.select(Refund.id)).all() == [1]


def test_a_tool_that_closes_its_connection_before_the_commit_has_not_succeeded():
    def pay(db: Injected[object]):
        db.close()

    connect = PerCall(lambda: closing(sqlite3.connect(":memory:")))
    assert ToolExecutor([pay], deps={"db": connect}).execute(call("pay")).error


def test_neither_the_applications_shared_connection_is_committed_nor_a_unit_of_work_that_has_closed(tmp_path):
    def pay(request: Injected[object]):
        request.own.close()

    with closing(sqlite3.connect(tmp_path / "shop.db", check_same_thread=False)) as shared:
        shared.execute("BEGIN")
        own = sqlite3.connect(":memory:", check_same_thread=False)
        request = SimpleNamespace(app=SimpleNamespace(db=shared), own=own, commit=own.commit)
        result = ToolExecutor([pay], deps={"request": PerCall(lambda: nullcontext(request))}).execute(call("pay"))
        assert (result.error, shared.in_transaction) == (None, True)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", ["session", "session in use", "connection", "driver", "cursor", "repository"])
def test_what_a_manager_only_closes_is_committed(sessions, tmp_path, kind, is_async):
    insert = "INSERT INTO refunds VALUES (1)"

    @contextmanager
    def get_db():
        engine = sessions.kw["bind"]
        with (
            sessions() as session,
            engine.connect() as connection,
            closing(sqlite3.connect(engine.url.database)) as raw,
        ):
            if kind == "session in use":
                session.execute(sa.text("SELECT 1"))
            others = {"connection": connection, "driver": raw, "cursor": raw.cursor()}
            yield (others | {"repository": SimpleNamespace(db=session)}).get(kind, session)

    @asynccontextmanager
    async def aget_db():
        with get_db() as db:
            yield db

    def pay(db: Injected[object]):
        getattr(db, "db", db).execute(insert if kind in ("driver", "cursor") else sa.text(insert))

    async def apay(db: Injected[object]):
        pay(db)

    executor = ToolExecutor({"pay": apay if is_async else pay}, deps={"db": PerCall(aget_db if is_async else get_db)})
    assert executor.execute(call("pay")).error is None
    with sessions() as session:
        assert session.scalars(sa.select(Refund.id)).all() == [1]


def test_a_transaction_block_is_left_to_end_itself(sessions):
    @contextmanager
    def checked():
        with sessions.begin() as session:
            yield session
            if session.get(Refund, 13):
                raise ValueError("That order is frozen.")

    executor = ToolExecutor([refund], deps={"db": PerCall(checked)})
    assert [executor.execute(call("refund", id=id)).error is None for id in (1, 13)] == [True, False]
    with sessions() as session:
        assert session.scalars(sa.select(Refund.id)).all() == [1]


@pytest.mark.parametrize(("refusals", "is_unknown"), [(ValueError, True), (json.JSONDecodeError, False)])
def test_a_reply_that_cannot_be_read_is_no_refusal_unless_it_is_named(refusals, is_unknown):
    executor = ToolExecutor({"pay": lambda: json.loads("<html>")}, refusals=refusals)
    assert executor.execute(call("pay")).error.outcome_unknown is is_unknown


def test_a_function_tells_namesakes_of_two_tenants_apart():
    def look(db: Injected[str]):
        return db

    executor = ToolExecutor([look], deps=lambda caller, tenant: {"db": f"{tenant}/{caller}"})
    assert [executor.execute(call("look"), caller="ann", tenant=name).output for name in "ab"] == ["a/ann", "b/ann"]


def test_an_inner_agent_keeps_its_own_dependencies_unless_the_run_gives_others():
    paid = []

    def pay(account: Injected[str]):
        paid.append(account)

    for given in None, {"account": "acme"}:
        inner = Agent(ScriptedModel([[call("pay")], "ok"]), ToolExecutor([pay], deps={"account": "petty cash"}))
        outer = ToolExecutor([inner.as_tool("ask", "Ask.")], deps={"account": "treasury"})
        outer.execute(call("ask", request="go"), deps=given)
    assert paid == ["petty cash", "acme"]
