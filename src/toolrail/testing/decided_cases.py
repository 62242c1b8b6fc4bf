"""Cases for an eval, from what people have decided about a model's calls in real runs.

An approved call is the right answer, an edit is the corrected one, and a denial is a `never`. Only the calls that the
model made itself count: those of a script or an inner agent are not its next turn. Nor has anybody judged a
call that ran under a standing approval.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from toolrail.agent.agent import Agent
from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.state.run_state import RunState
from toolrail.agent.state.steps import Turn
from toolrail.agent.state.storage import load_state
from toolrail.execution.executor import ToolExecutor
from toolrail.formats.wire import without_nulls
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, RunRecord
from toolrail.journal.store import Journal
from toolrail.rendering import as_json
from toolrail.spec import JsonObject
from toolrail.testing.scripted import ScriptedModel
from toolrail.utils.sensitive import MASK


def cases_from_journal(
    journal: Journal, target: Agent[Any] | ToolExecutor, *, tenant: str | None, limit: int
) -> list[JsonObject]:
    """Make a case of each turn on whose calls a person has decided, from the latest runs. Secrets are left out."""
    agent = target if isinstance(target, Agent) else Agent(ScriptedModel([]), target)  # No model is asked.
    catalog = ToolCatalog(agent.settings, None, ())
    cases = (case for run in _runs(journal, tenant) for case in _cases_of(journal, run.id, catalog))
    return list(islice(cases, limit))


def _runs(journal: Journal, tenant: str | None) -> Iterator[RunRecord]:
    page = journal.runs(tenant=tenant)
    while page:
        yield from page
        page = journal.runs(tenant=tenant, after=page[-1])


def _cases_of(journal: Journal, run_id: str, catalog: ToolCatalog) -> Iterator[JsonObject]:
    records = {record.key: record for record in journal.calls(run_id=run_id)}
    if not any(_verdict(record) for record in records.values() if not record.subject.is_erased):
        return
    for key, decisions in journal.search.decisions(records).items():
        if "under" in decisions[-1].details:  # It ran under a standing approval.
            records[CallKey(key)] = records[CallKey(key)]._replace(verdicts=())
    stored = load_state(journal, run_id)
    tools = {tool.name for tool in catalog.tools}
    state = RunState(run_id, stored.start, stored.past)
    for step in stored.steps[1:]:
        messages_before = len(state.messages)
        state.apply(step)
        if isinstance(step, Turn):
            calls = [
                (call.name, records.get(state.key_of(position)))
                for position, call in enumerate(step.calls)
                if position not in step.copies
            ]
            answer = _right_answer(calls, tools)
            if answer:
                messages = list(map(catalog.without_secrets, state.messages[:messages_before]))
                question = _question(messages, stored.start.added_prompt)
                yield {"name": f"{run_id}, turn {state.turns}", **question, **answer}


def _question(messages: Sequence[Any], added_prompt: str | None) -> JsonObject:
    history = [{"role": "system", "content": added_prompt}] if added_prompt else []
    history += (without_nulls(message, "native", "in_doubt") for message in messages)
    has_prompt = history[-1]["role"] == "user" and isinstance(history[-1]["content"], str)
    prompt = history.pop()["content"] if has_prompt else None
    return without_nulls({"history": history or None, "prompt": prompt})


def _right_answer(calls: Sequence[tuple[str, CallRecord | None]], tools: Container[str]) -> JsonObject:
    """Return a turn's `calls` and `never`. Beside approved calls, those that nobody judged are expected by name."""
    by_verdict: Mapping[str | None, list[JsonObject]] = {"approved": [], "denied": [], None: []}
    for sent_name, record in calls:
        name = record.name if record else sent_name
        verdict = _verdict(record) if record else None
        if name in tools:
            arguments = {"arguments": _public_arguments(record)} if record and verdict else {}
            by_verdict[verdict].append({"name": name, **arguments})
    expected = by_verdict["approved"] + by_verdict[None] if by_verdict["approved"] else None
    return without_nulls({"calls": expected, "never": by_verdict["denied"] or None})


def _verdict(record: CallRecord) -> str | None:
    """Return the last word on a call. One that still needs another's approval, or ran out of time, has none."""
    answers = [verdict.type for verdict in record.verdicts if verdict.type in ("approved", "denied")]
    return answers[-1] if answers and record.state not in ("waiting", "expired") else None


def _public_arguments(record: CallRecord) -> JsonObject:
    subject = record.subject
    arguments = subject.masked(subject.sent | subject.edits)
    return {name: value for name, value in arguments.items() if MASK not in as_json(value)}
