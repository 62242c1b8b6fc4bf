"""A key names one call, whatever characters users put in theirs."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support import call
from toolrail import Agent, ToolExecutor, tool
from toolrail.journal.keys import CallKey
from toolrail.testing import ScriptedModel

KEYS = st.text("k~:@/%12", min_size=1, max_size=6)
NAMES = st.none() | KEYS


@given(KEYS, st.integers(1, 12))
def test_a_ticket_leads_back_to_its_call(key, round):
    assert CallKey.of_ticket(CallKey(key).ticket(round)) == key


@given(st.sets(st.tuples(KEYS, KEYS, NAMES), min_size=2, max_size=30))
def test_callers_and_tenants_never_share_a_key(parts):
    keys = [CallKey.given(*each) for each in parts]
    assert len(set(keys)) == len(parts)
    assert [key.as_given(*each[1:]) for key, each in zip(keys, parts, strict=True)] == [each[0] for each in parts]


def test_approving_a_second_round_does_not_reach_a_key_that_spells_the_same(journal_url):
    paid = []

    def release(text):
        refund = tool(lambda cents=0: paid.append(cents), name="refund", description=text, approve=True)
        return ToolExecutor([refund], journal=journal_url)

    release("old").execute(call("refund", cents=5), key="k")
    executor = release("new")
    (asked,) = executor.execute(call("refund", cents=5), key="k").pending
    (other,) = executor.execute(call("refund", cents=999), key=asked.key).pending
    assert other.key != asked.key
    executor.approve(asked)
    executor.execute(call("refund", cents=999), key=asked.key)
    executor.execute(call("refund", cents=5), key="k")
    assert paid == [5]


def test_a_key_never_gets_the_result_of_a_batch_or_a_run_that_spells_the_same(journal_url):
    executor = ToolExecutor({"pay": lambda: "paid"}, journal=journal_url)
    executor.execute_all([call("pay")], key="order")
    executor.execute(call("pay"), key="single")
    Agent(ScriptedModel([[call("pay")], "ok"]), executor).run("go", run_id="run")
    results = [executor.execute(call("pay"), key=key) for key in ("order", "order:0", "run:1:0")]
    results += executor.execute_all([call("pay")], key="single")
    assert all("different call" in result.content for result in results)
    assert executor.journal.prune(0) == (1, 2)  # The batch's fingerprint is not a key.
