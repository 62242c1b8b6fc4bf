"""The journal's tables, as the current format has them."""

import sqlalchemy as sa

from toolrail.journal.keys import callers_scope

metadata = sa.MetaData()

meta = sa.Table("toolrail_meta", metadata, sa.Column("version", sa.Integer, nullable=False))


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    """Most rows are left out of it, so it costs the usual write nothing."""
    return sa.Index(name, *columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


IS_CALLERS_RUN_UNDER_WAY = "status = 'running' AND caller IS NOT NULL"

runs = sa.Table(
    "toolrail_runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("caller", sa.Text),
    sa.Column("root", sa.Text),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("tenant", sa.Text),
    sa.Column("answers", sa.Integer, nullable=False, server_default="0"),
    sa.Column("answers_seen", sa.Integer, nullable=False, server_default="0"),
    sa.Column("wake_at", sa.Double),
    sa.Index("toolrail_runs_by_age", "created", "id"),
    sa.Index("toolrail_runs_by_caller", "caller", "created", "id"),
    sa.Index("toolrail_runs_by_status", "status", "created", "id"),
    _partial_index("toolrail_runs_under_way", "caller", "title", where=IS_CALLERS_RUN_UNDER_WAY),
)

steps = sa.Table(
    "toolrail_steps",
    metadata,
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

links = sa.Table(  # Which run follows which.
    "toolrail_links",
    metadata,
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("previous", sa.Text, sa.ForeignKey(runs.c.id, deferrable=True, initially="DEFERRED")),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("conversation", sa.Text),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Index("toolrail_links_in_order", "owner", "conversation", "number", unique=True),
    sa.Index("toolrail_links_by_previous", "previous"),
)


IS_PENDING = "pending > 0"
_IS_CALLERS_WRITE = f"ordinal IS NOT NULL AND substr(scope, 1, {len(callers_scope(''))}) = '{callers_scope('')}'"

calls = sa.Table(
    "toolrail_calls",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE")),
    sa.Column("caller", sa.Text),
    sa.Column("batch", sa.Text),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False, server_default=""),
    sa.Column("tenant", sa.Text),
    sa.Column("parent", sa.Text),
    sa.Column("expires", sa.Double, key="expires_at"),
    sa.Column("pending", sa.Double, nullable=False, server_default="0"),  # Until when it waits for an answer, or 0.
    sa.Column("scope", sa.Text),
    sa.Column("exchange", sa.Text),
    sa.Column("request_digest", sa.Text),
    sa.Column("action", sa.Text),  # Of its identity. A record from before identities has its tool's name here.
    sa.Column("edited_action", sa.Text),
    sa.Column("doubted", sa.Integer, nullable=False, server_default="0"),
    sa.Column("ordinal", sa.Integer),
    sa.Column("standing", sa.Text),
    _partial_index("toolrail_calls_by_standing", "standing", "scope", where="standing IS NOT NULL"),
    _partial_index(
        "toolrail_calls_by_ordinal", "exchange", "action", "ordinal", where="ordinal IS NOT NULL", unique=True
    ),
    _partial_index(
        "toolrail_calls_by_callers_ordinal", "scope", "action", "ordinal", where=_IS_CALLERS_WRITE, unique=True
    ),
    _partial_index("toolrail_calls_by_scope", "scope", "action", where="scope IS NOT NULL"),
    _partial_index("toolrail_calls_by_action", "action", where="action IS NOT NULL"),
    _partial_index("toolrail_calls_by_edited_action", "edited_action", where="edited_action IS NOT NULL"),
    _partial_index("toolrail_calls_by_request", "request_digest", where="request_digest IS NOT NULL"),
    sa.Index("toolrail_calls_by_run", "run_id", "created"),
    sa.Index("toolrail_calls_by_state", "state", "created"),
    _partial_index("toolrail_calls_by_parent", "parent", where="parent IS NOT NULL"),
    _partial_index("toolrail_calls_pending", "created", "key", "pending", "tenant", "caller", "name", where=IS_PENDING),
    _partial_index(
        "toolrail_calls_pending_by_tenant", "tenant", "created", "key", "pending", "caller", "name", where=IS_PENDING
    ),
    _partial_index("toolrail_calls_pending_until", "pending", where=IS_PENDING),
)

IS_DECISION = "type IN ('voted', 'approved', 'edited', 'denied', 'settled', 'answered')"

events = sa.Table(  # It only grows, and outlives the calls and runs that it tells of.
    "toolrail_events",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("actor", sa.Text),
    sa.Column("caller", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("run_id", sa.Text),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("toolrail_events_by_key", "key"),
    sa.Index("toolrail_events_by_age", "at"),
    _partial_index("toolrail_events_by_decider", "actor", "key", where=IS_DECISION),
)

leases = sa.Table(  # Which replica works on a run.
    "toolrail_leases",
    metadata,
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("process", sa.Text, nullable=False),
    sa.Column("until", sa.Double, nullable=False),
)

texts = sa.Table(  # The long texts of results, each once, however many records and steps have it.
    "toolrail_texts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, sa.ForeignKey(runs.c.id, ondelete="CASCADE")),
    sa.Column("call_key", sa.Text, sa.ForeignKey(calls.c.key, ondelete="CASCADE")),
    sa.Column("data", sa.LargeBinary, nullable=False),  # UTF-8. PostgreSQL's text cannot hold a NUL.
    _partial_index("toolrail_texts_by_run", "run_id", where="run_id IS NOT NULL"),
    _partial_index("toolrail_texts_by_call", "call_key", where="call_key IS NOT NULL"),
)

marks = sa.Table(  # Small facts that are not calls.
    "toolrail_marks",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("batch", sa.Text),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("scope", sa.Text),
)

notices = sa.Table(  # The waits that `on_pending` has yet to be told of.
    "toolrail_notices",
    metadata,
    sa.Column("key", sa.Text, sa.ForeignKey(calls.c.key, ondelete="CASCADE"), primary_key=True),
    sa.Column("ticket", sa.Text, primary_key=True),
    sa.Column("waits_for", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("due", sa.Double, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Index("toolrail_notices_by_due", "due"),
)

spending = sa.Table(  # What each tool has spent of each budget.
    "toolrail_spending",
    metadata,
    sa.Column("account", sa.Text, primary_key=True),
    sa.Column("tool", sa.Text, primary_key=True),
    sa.Column("spent", sa.Text, nullable=False),  # A decimal. SQLite has no exact type for one.
    sa.Column("run_id", sa.Text),
    sa.Column("ends", sa.Double, nullable=False),
    sa.Column("budgets", sa.Text, nullable=False, server_default="{}"),  # Those that it was spent under, as JSON.
)
