"""Every state against every event. The table here is written out apart from the one in the source."""

from dataclasses import replace
from typing import get_args

import pytest

from toolrail.journal import lifecycle
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, CallState, Claim, Terms
from toolrail.journal.subjects import Subject

TABLE = """
           new        waiting  ready      failed     running   unknown   delegated  deferred  denied  expired  done
Requested  waiting    waiting  waiting    waiting    .         .         .          .         .       .        .
Voted      .          waiting  .          .          .         .         .          .         .       .        .
Edited     .          waiting  .          .          .         .         .          .         .       .        .
Approved   .          ready    .          .          .         .         .          .         .       .        .
Denied     .          denied   denied     denied     .         .         .          .         .       .        .
Expired    .          expired  expired    expired    .         .         .          expired   .       .        .
Withdrawn  .          new      new        .          .         .         .          .         .       .        .
Read       done       .        .          .          .         .         .          .         .       .        .
Progressed .          .        .          .          .         .         delegated  .         .       .        .
Skipped    done       done     done       done       .         .         .          .         .       .        .
Claimed    running    .        running    running    running   running   .          .         .       .        .
Delegated  delegated  .        delegated  delegated  .         .         .          .         .       .        .
Finished   done       done     done       done       done      done      done       .         done    done     .
Rejected   .          .        .          .          done      done      done       .         .       .        .
Failed     .          .        .          .          failed    failed    .          .         .       .        .
Lost       .          .        .          .          unknown   .         .          .         .       .        .
Deferred   .          .        .          .          deferred  deferred  .          .         .       .        .
Answered   .          .        .          .          running   .         .          done      .       done     .
Confirmed  .          .        .          .          done      done      .          .         .       done     .
Corrected  .          .        .          .          .         .         .          .         done    done     done
Released   .          .        .          .          ready     ready     .          .         .       .        .
Dropped    .          .        .          .          done      done      .          .         .       done     .
Doubted    .          .        .          .          running   .         .          deferred  .       .        done
Outdated   .          .        .          .          .         .         .          .         .       .        new
Undone     .          .        .          .          .         .         .          .         .       .        done
"""
STATES, *ROWS = (line.split() for line in TABLE.strip().splitlines())
FIELDS = {
    "subject": Subject(),
    "terms": Terms(),
    "by": "ann",
    "progress": {},
    "claim": Claim("c", "me", None),
    "result": {"error": None},
}


def event_named(name):
    kind = getattr(lifecycle, name)
    return kind(**{field: FIELDS[field] for field in getattr(kind, "__dataclass_fields__", ()) if field in FIELDS})


def test_the_table_has_every_state_and_event():
    assert set(STATES) == set(get_args(CallState)) == set(lifecycle.TRANSITIONS)
    assert {row[0] for row in ROWS} | {"Revoked"} == {
        kind.__name__ for row in lifecycle.TRANSITIONS.values() for kind in row
    }


@pytest.mark.parametrize("state", get_args(CallState))
def test_taking_back_a_standing_approval_leaves_the_state_as_it_is(state):
    record = lifecycle.advance(CallRecord(CallKey("k"), "pay", state=state), lifecycle.Revoked("ann"), 5.0)
    assert (record.state, record.standing) == (state, "revoked")


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_an_event_leads_where_the_table_says_and_is_refused_elsewhere(row):
    event, *expected = row
    for state, after in zip(STATES, expected, strict=True):
        record = CallRecord(CallKey("k"), "pay", state=state)
        if after == ".":
            with pytest.raises(lifecycle.IllegalTransition):
                lifecycle.advance(record, event_named(event), 5.0)
        else:
            assert lifecycle.advance(record, event_named(event), 5.0).state == after


def test_no_answer_overwrites_another():
    record = CallRecord(CallKey("k"), "pay")
    for event in "Requested", "Approved", "Claimed", "Lost":
        record = lifecycle.advance(record, event_named(event), 1.0)
    record = lifecycle.advance(record, replace(event_named("Confirmed"), by="bob"), 2.0)
    assert [(each.type, each.by, each.at) for each in record.verdicts] == [
        ("approved", "ann", 1),
        ("settled", "bob", 2),
    ]
