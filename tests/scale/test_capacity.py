"""The capacity benchmark, in small."""

from benchmarks.journal_capacity import costs


def test_a_step_takes_the_commits_that_the_docs_give(postgres):
    commits = {step: cost["commits"] for step, cost in costs(postgres).items()}
    assert commits == {"start and answer": 2, "read": 2, "write": 4, "approved": 7}
