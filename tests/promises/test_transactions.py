"""Transactions."""

from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.orm import Session, sessionmaker

from tests.promises.needs import Need
from tests.promises.table import promise
from toolrail import Injected, PerCall, tool

BOOK = "book", {"cents": 50}


class Ledger:
    """It offers the transaction `book`, whose next try raises `crash`, or whose next commit raises `lost_reply`."""

    def __init__(self, desk):
        self.crash = self.lost_reply = None
        path = desk.request.getfixturevalue("tmp_path") / "ledger.db"
        self._sessions = sessionmaker(sa.create_engine(f"sqlite:///{path}", poolclass=sa.NullPool))
        with self._sessions.begin() as db:
            db.execute(sa.text("CREATE TABLE entries (cents INTEGER)"))

        @tool(effect="transaction")
        def book(cents: int, db: Injected[Session]) -> str:
            db.execute(sa.text("INSERT INTO entries VALUES (:cents)"), {"cents": cents})
            self._raise_once("crash")
            return "booked"

        desk.bank.tools["book"] = book
        desk.open({"book": {}}, deps={"db": PerCall(self._transaction)})

    @property
    def entries(self):
        with self._sessions() as db:
            return db.scalars(sa.text("SELECT cents FROM entries")).all()

    @contextmanager
    def _transaction(self):
        with self._sessions.begin() as db:
            yield db
        self._raise_once("lost_reply")

    def _raise_once(self, name):
        error = getattr(self, name)
        setattr(self, name, None)
        if error:
            raise error


@promise(Need.OWN_CODE)
def test_rolled_back(desk):
    """A transaction that raises is rolled back. The model is told so, and nobody is asked."""
    ledger = Ledger(desk)
    ledger.crash = KeyError()
    job = desk.ask([BOOK])
    assert "Nothing was changed" in job.told[0]
    assert (ledger.entries, desk.executor.pending()) == ([], [])


@promise(Need.OWN_CODE, Need.RECEIPT)
def test_settled_by_its_receipt(desk):
    """A transaction whose commit is not confirmed is made exactly once, and nobody is asked."""
    ledger = Ledger(desk)
    ledger.lost_reply = ConnectionError()
    job = desk.ask([BOOK])
    assert "booked" in job.told[0]
    assert (ledger.entries, desk.executor.pending()) == ([50], [])


@promise(Need.OWN_CODE, Need.RUN)
def test_transaction_is_a_declared_write(desk):
    """A transaction that the model sends again is not made twice."""
    ledger = Ledger(desk)
    job = desk.ask([BOOK], [BOOK])
    assert "booked" in job.told[1]
    assert ledger.entries == [50]
