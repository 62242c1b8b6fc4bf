"""The options of `Agent.run` and `Agent.resume`."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypedDict

from toolrail.calls import PendingCall, Settlement
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.review.decisions import Answer, Approve, Deny, GiveResult, Key, Settle, key_of
from toolrail.utils.checks import require


class RunOptions(TypedDict, total=False):
    system_prompt: str | None
    """Added to the agent's."""
    history: Iterable[Mapping[str, Any]] | None
    """An earlier run's `messages`, or Chat Completions messages."""
    conversation: str | None
    """Continue the caller's conversation of this name, which the journal keeps; or begin it."""
    previous_run_id: str | None
    """Continue from the end of this stored run."""
    run_id: str | None
    """An id of your own for the run."""
    deps: DepsSource | None
    """Values for `Injected` parameters, which override the executor's."""
    caller: str | None
    """Who asks. The audit names them."""
    tenant: str | None
    """Keeps the run, its keys and its budgets apart from those of other tenants."""
    allowed_tools: Iterable[str] | None
    """Keep the run to these tools, whoever resumes it."""


class Answers(TypedDict, total=False):
    """What people have decided. Each key may also be its `PendingCall`."""

    approve: Iterable[Key]
    """The keys of the calls to approve, such as `run.pending`."""
    deny: Mapping[Any, str] | Iterable[Key]
    """Keys, and the reasons that the model is given."""
    settle: Mapping[Any, Settlement]
    """For each call of unknown outcome, `Happened(output)` or `NotHappened()`."""
    results: Mapping[Any, Any]
    """The results of calls whose tools returned `Later`."""
    by: str | None
    """Who has decided, for the audit."""


class ResumeOptions(Answers, total=False):
    deps: DepsSource | None
    """The run's dependencies, which are not stored and so must be given again."""
    max_iterations: int | None
    """The run's limit from now on. It counts from the run's start, as do the budgets."""
    token_budget: int | None
    """The run's limit in tokens from now on."""
    cost_budget: float | Decimal | None
    """The run's limit in US dollars from now on."""


def replies_of(answers: Answers) -> list[Answer]:
    """Read what people have decided. Anything that is not plainly a yes raises `UsageError`."""
    approve, deny = answers.get("approve") or (), answers.get("deny") or {}
    settle, results = answers.get("settle") or {}, answers.get("results") or {}
    how = "To refuse a call use deny=, and to change one use executor.approve(key, arguments=...)"
    require(not isinstance(approve, Mapping), f"approve takes a list of keys, not a mapping. {how}")
    require(_is_collection(approve), "approve takes a list of keys, such as run.pending")
    require(_is_collection(deny), "deny takes a mapping of keys to reasons")
    require(isinstance(settle, Mapping), "settle takes a mapping of keys to Happened(output) or NotHappened()")
    require(isinstance(results, Mapping), "results takes a mapping of keys to values")
    approved = [key_of(key) for key in approve]
    denied = {key_of(key): deny[key] if isinstance(deny, Mapping) else None for key in deny}
    require(denied.keys().isdisjoint(approved), "A call cannot be both approved and denied")
    return [
        *(Deny(key, reason) for key, reason in denied.items()),
        *(Settle(key_of(key), outcome) for key, outcome in settle.items()),
        *(GiveResult(key_of(key), value) for key, value in results.items()),
        *map(Approve, approved),
    ]


def _is_collection(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | PendingCall)
