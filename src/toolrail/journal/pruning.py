"""Deleting what ended long ago, and nothing that could still be resumed, answered or repeated."""

import sqlalchemy as sa

from toolrail.journal import conversations
from toolrail.journal.budgets import span_of
from toolrail.journal.database import no_time_limit
from toolrail.journal.keys import CALLERS_DAY, EXPENDABLE, callers_scope
from toolrail.journal.marks import LASTING
from toolrail.journal.sql import chunks
from toolrail.journal.tables import calls, marks, runs, spending


def prune(connection: sa.Connection, cutoff: float, now: float) -> tuple[int, int]:
    """Delete the runs and keys that ended before `cutoff`, and count each."""
    no_time_limit(connection)
    other_run, other = runs.alias(), calls.alias()
    # A batch stays whole: were a part forgotten, sending the batch again for the rest would repeat that part.
    kept_batches = sa.select(other.c.batch).where(
        other.c.run_id.is_(None), other.c.batch.is_not(None), _is_live(other, cutoff, "ready", "delegated")
    )
    kept_calls = sa.select(other.c.key).where(other.c.run_id.is_(None), _is_live(other, cutoff, "ready", "delegated"))
    serves_kept_call = (runs.c.root == runs.c.id) & (
        kept_batches.where(runs.c.id.startswith(other.c.batch)).exists()
        | kept_calls.where(runs.c.id.startswith(other.c.key + ":")).exists()
    )
    ended = runs.c.status.not_in(["running", "paused", "failed"]) & (runs.c.updated < cutoff)
    busy = sa.exists().where(other.c.run_id == runs.c.id, _is_live(other, cutoff)) | serves_kept_call
    is_outermost = runs.c.root.is_(None) | (runs.c.root == runs.c.id)
    is_over = is_outermost & ended & ~busy
    # With `NOT IN`, PostgreSQL would read through all the needed runs once for each run.
    unneeded = sa.select(other_run.c.id).except_(conversations.linked_to(~is_over).subquery().select())
    run_count = connection.execute(runs.delete().where(is_over, runs.c.id.in_(unneeded))).rowcount
    connection.execute(runs.delete().where(runs.c.root.is_not(None), ~sa.exists().where(other_run.c.id == runs.c.root)))

    def is_free(table: sa.Table) -> sa.ColumnElement[bool]:
        return table.c.batch.is_(None) | (table.c.batch.not_in(kept_batches) & table.c.batch.not_in(kept_calls))

    is_old_mark = marks.c.updated < cutoff, ~marks.c.key.startswith(LASTING)
    connection.execute(marks.delete().where(*is_old_mark, is_free(marks), marks.c.scope.is_(None)))
    over = calls.c.run_id.is_(None), ~_is_live(calls, cutoff, "ready", "delegated"), calls.c.key.not_in(kept_batches)
    key_count = connection.execute(calls.delete().where(*over, is_free(calls))).rowcount
    _prune_scopes(connection, cutoff, now)
    _prune_spending(connection, cutoff)
    return run_count, key_count


def _prune_spending(connection: sa.Connection, cutoff: float) -> None:
    """Delete the sums of periods that are over, and those of runs and batches that have no record left."""
    is_old = spending.c.ends < cutoff, ~sa.exists().where(runs.c.id == spending.c.run_id)
    accounts = set(connection.scalars(sa.select(spending.c.account).where(*is_old)))
    gone = set(map(span_of, accounts))
    outside_runs = sa.select(calls.c.key, calls.c.batch, calls.c.exchange).where(calls.c.run_id.is_(None))
    for names in connection.execute(outside_runs):
        gone.difference_update(names)
    for chunk in chunks([account for account in accounts if span_of(account) in gone]):
        connection.execute(spending.delete().where(spending.c.account.in_(chunk), *is_old))


def _prune_scopes(connection: sa.Connection, cutoff: float, now: float) -> None:
    """Delete what policies have kept. A caller may go on without any record, so its scope is in use for a day more."""
    is_old, is_callers = marks.c.updated < cutoff, marks.c.scope.startswith(callers_scope(""))
    is_recent = marks.c.updated >= min(cutoff, now - CALLERS_DAY)
    recent_callers = sa.select(marks.c.scope).where(is_callers, is_recent).correlate(None)
    is_in_use = sa.exists().where(calls.c.scope == marks.c.scope) | sa.exists().where(runs.c.id == marks.c.scope)
    is_over = marks.c.scope.is_not(None), ~is_in_use, marks.c.scope.not_in(recent_callers)
    connection.execute(marks.delete().where(is_old, *is_over))
    # A busy caller's scope never ends, and these would grow with all that it has ever read.
    connection.execute(marks.delete().where(is_old, is_callers, sa.or_(*map(marks.c.key.startswith, EXPENDABLE))))


def _is_live(table: sa.FromClause, cutoff: float, *also: str) -> sa.ColumnElement[bool]:
    """It changed lately, is under way or in doubt, or waits for approval and has not long expired."""
    may_expire = table.c.state.in_(["waiting", "ready"])
    has_expired = may_expire & table.c.expires_at.is_not(None) & (table.c.expires_at < cutoff)
    is_open = table.c.state.in_(["waiting", "running", "deferred", "unknown", *also])
    has_lapsed = (table.c.state == "expired") & (table.c.pending > 0)
    return (table.c.updated >= cutoff) | (is_open & ~has_expired) | has_lapsed
