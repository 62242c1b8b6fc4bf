"""A receipt holds its call's result, so erasure reaches it where it can, and says where it cannot."""

from contextlib import closing

from tests.execution.transactions.shop import Shop, refund
from toolrail import Journal


def test_a_receipt_is_blanked_in_the_journals_database_and_reported_in_another(url, tmp_path):
    is_apart = url.startswith("sqlite")
    with closing(Journal(tmp_path / "journal.db" if is_apart else url)) as journal:
        shop = Shop("sqlalchemy", url, journal).create()
        executor = shop.executor()
        for caller, cents in ("ann", 4141), ("cem", 5252):
            executor.execute(refund(cents), key="k", caller=caller)
        assert journal.erase(caller="ann", by="dpo").receipts_left == is_apart
        results = " ".join(shop.receipts("result"))
        assert (":4141}" in results, ":5252}" in results) == (is_apart, True)
        assert "has been erased" in executor.execute(refund(4141), key="k", caller="ann").content
        assert shop.refunds == [4141, 5252]
