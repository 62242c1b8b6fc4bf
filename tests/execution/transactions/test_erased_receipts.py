"""A receipt holds its call's result, so erasure must reach it too."""

from contextlib import closing

from tests.execution.transactions.shop import Shop, refund
from toolrail import Journal
from toolrail.execution.transactions.receipts import Receipts


def test_a_receipt_is_emptied_at_once_in_the_journals_database_and_by_the_next_call_in_another(url, tmp_path):
    is_apart = url.startswith("sqlite")
    with closing(Journal(tmp_path / "journal.db" if is_apart else url)) as journal:
        shop = Shop("sqlalchemy", url, journal).create()
        executor = shop.executor()
        for caller, cents in ("ann", 4141), ("cem", 5252):
            executor.execute(refund(cents), key="k", caller=caller)
        assert journal.erase(caller="ann", by="dpo").receipts == 1
        assert (":4141}" in str(shop.receipts("result"))) == is_apart
        executor.execute(refund(6363), key="next")
        assert ":4141}" not in str(shop.receipts("result"))
        assert "has been erased" in executor.execute(refund(4141), key="k", caller="ann").content
        assert shop.refunds == [4141, 5252, 6363]


def test_a_receipt_that_could_not_be_emptied_is_emptied_by_a_later_call(tmp_path, monkeypatch):
    def locked(*_):
        raise TimeoutError("database is locked")

    with closing(Journal(tmp_path / "journal.db")) as journal:
        shop = Shop("sqlalchemy", f"sqlite:///{tmp_path}/shop.db", journal).create()
        executor = shop.executor()
        executor.execute(refund(4141), key="k", caller="ann")
        journal.erase(caller="ann", by="dpo")
        with monkeypatch.context() as patch:
            patch.setattr(Receipts, "prune", locked)
            executor.execute(refund(1))
        assert ":4141}" in str(shop.receipts("result"))
        executor.execute(refund(2))
        assert ":4141}" not in str(shop.receipts("result"))
