"""A shop's support desk: orders and refunds in a SQLite database.

    toolrail chat examples/support_desk.py --model anthropic:MODEL "Where is order 1042?"
    toolrail serve examples/support_desk.py

The database is made on first use, as support_desk.db or at SUPPORT_DESK_DB.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolrail import Happened, Injected, NotHappened, PendingCall, ToolContext, ToolError, ToolExecutor, tool

Status = Literal["packing", "shipped", "delivered"]

SETUP = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, status TEXT, paid_cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER REFERENCES orders, cents INTEGER);
CREATE VIEW IF NOT EXISTS order_totals AS
    SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = id) AS refunded_cents FROM orders;
INSERT OR IGNORE INTO orders VALUES
    (1041, 'Desk lamp', 'delivered', 3400),
    (1042, 'Espresso machine', 'shipped', 24900),
    (1043, 'Hiking boots', 'packing', 12950);
"""


class Order(BaseModel):
    id: int
    item: str
    status: Status
    paid_cents: int
    refunded_cents: int


class Database:
    def __init__(self, path: str) -> None:
        self.path = path

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use, since tools run in worker threads."""
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.row_factory = sqlite3.Row
            if not connection.execute("PRAGMA user_version").fetchone()[0]:
                connection.executescript(f"BEGIN IMMEDIATE; {SETUP} PRAGMA user_version = 1; COMMIT;")
            yield connection


database = Database(os.environ.get("SUPPORT_DESK_DB", "support_desk.db"))


@tool(effect="read")
def get_order(
    order_id: Annotated[int, Field(ge=1, le=999_999)],  # Number on the receipt
    db: Injected[Database],
) -> Order:
    """Look up an order: its item, its status and what was paid."""
    with db.transaction() as connection:
        row = connection.execute("SELECT * FROM order_totals WHERE id = ?", [order_id]).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order_id}.")
    return Order(**row)


@tool(effect="read")
def list_orders(
    status: Status,  # Only the orders that are this far along
    db: Injected[Database],
) -> list[Order]:
    """List the orders that have a status."""
    with db.transaction() as connection:
        return [Order(**row) for row in connection.execute("SELECT * FROM order_totals WHERE status = ?", [status])]


def find_refund(call: PendingCall) -> Happened | NotHappened:
    """After a crash, the refunds table knows whether the money went out."""
    with database.transaction() as connection:
        row = connection.execute("SELECT * FROM refunds WHERE key = ?", [call.key]).fetchone()
    return Happened(f"Refunded {row['cents']} cents on order {row['order_id']}.") if row else NotHappened()


@tool(effect="write", approve=True, reconcile=find_refund)
def refund(
    order_id: Annotated[int, Field(ge=1, le=999_999)],  # Number on the receipt
    cents: Annotated[int, Field(ge=1, le=1_000_000)],  # How much to pay back
    db: Injected[Database],
    context: ToolContext,
) -> str:
    """Pay money back to the customer."""
    with db.transaction() as connection:
        connection.execute("BEGIN IMMEDIATE")  # No other refund can slip in between the check and the payment.
        order = get_order(order_id, db)
        if cents > (left := order.paid_cents - order.refunded_cents):
            raise ToolError(f"Only {left} cents of order {order_id} can be refunded.")
        connection.execute("INSERT INTO refunds VALUES (?, ?, ?)", [context.key, order_id, cents])
    return f"Refunded {cents} cents on order {order_id}."


executor = ToolExecutor([get_order, list_orders, refund], deps={"db": database})
