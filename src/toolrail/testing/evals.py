"""Evals: does the model make the right calls?

Each trial asks the model for one turn, as the agent would, and runs no tool. Calls are compared as the tool would
receive them, so `"5"` equals `5` for an integer, and a default equals its absence. Comparing JSON would fail those.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import unified_diff
from itertools import product
from math import sqrt
from typing import Any

from pydantic import BaseModel, ValidationError

from toolrail.agent.agent import Agent
from toolrail.agent.builtin_tools import final_answer
from toolrail.agent.builtin_tools.tool_catalog import Route, ToolCatalog
from toolrail.agent.conversations.given_history import read_history
from toolrail.agent.conversations.prompts import user_message
from toolrail.agent.settings import AgentSettings
from toolrail.calls import ToolCall
from toolrail.errors import ProviderError, ToolError, UsageError
from toolrail.formats import read_text_calls
from toolrail.formats.attachments import text_of
from toolrail.messages import Reply
from toolrail.models.prices import cost_of
from toolrail.rendering import as_json
from toolrail.runtime.backends import THREAD, run_sync
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, Usage
from toolrail.utils.checks import first_fault, nearest, require

_Z = 1.96  # For an interval of 95%.
_FAULTS_OF_A_CASE = ("request", "context_length", "refused")
"""A provider's other errors, such as an outage or a bad key, say nothing about the model, and end the eval."""


class _ExpectedCall(BaseModel, extra="forbid"):
    name: str
    arguments: JsonObject = {}


class _Case(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    name: str = ""
    prompt: Any = None
    history: list[JsonObject] = []
    calls: list[_ExpectedCall] | None = None
    never: list[_ExpectedCall] = []


@dataclass(frozen=True, slots=True)
class EvalFailure:
    """One trial that failed."""

    case: str
    """The case's name, or else its number and its prompt."""
    trial: int
    reason: str
    diff: str = ""
    """A line for each call or argument: `-` was expected, and `+` was sent. Secrets are masked."""


@dataclass(frozen=True, slots=True)
class EvalReport:
    """What `evaluate` found. `passed` and `total` count trials."""

    passed: int
    total: int
    failures: Sequence[EvalFailure] = field(repr=False)
    interval: tuple[float, float]
    """Wilson's 95% interval for the pass rate. Trials of one case are alike, so its sample size is the cases."""
    usage: Usage = field(repr=False)
    cost: Decimal | None
    """The cost in US dollars, or None if a price is unknown."""

    @property
    def pass_rate(self) -> float:
        return self.passed / self.total


def evaluate(
    agent: Agent[Any],
    cases: Iterable[Mapping[str, Any]],
    *,
    trials: int = 1,
    concurrency: int = 4,
    on_trial: Callable[[], object] | None = None,
) -> EvalReport:
    """Ask the agent's model for its next turn in each case, and compare its calls with the right ones. No tool runs.

    A case's `name` is what the report calls it, and its `history` may end with a tool's result. Arguments are validated
    before they are compared, so `"7"` equals `7` for an integer. An agent that searches its tools usually calls
    `search_tools` first, so put that step in the history.

    Args:
        cases: Each has a `prompt`, a `history` or both, and `calls`, `never` or both. The turn must make exactly
            `calls`, in any order, and none of `never`. A call is `{"name", "arguments"}`, and only the arguments that
            it names are compared.
        trials: How often each case is asked.
        concurrency: How many requests may be under way at once.
        on_trial: This is called as each trial ends, for a display of progress.
    """
    require(type(trials) is int and trials >= 1, "trials must be a whole number, 1 or more")
    require(type(concurrency) is int and concurrency >= 1, "concurrency must be a whole number, 1 or more")
    require(isinstance(cases, Iterable) and not isinstance(cases, str | Mapping), "cases must be a list of cases")
    questions = [_Question(agent.settings, case, number) for number, case in enumerate(cases, 1)]
    require(questions, "There are no cases")
    plan = list(product(questions, range(1, trials + 1)))
    replies = run_sync(THREAD.on_loop(lambda _: _ask_all([question for question, _ in plan], concurrency, on_trial)))
    verdicts = [question.judge(reply, trial) for (question, trial), reply in zip(plan, replies, strict=True)]
    failures = [failure for failure in verdicts if failure]
    passed = len(plan) - len(failures)
    charges = [(reply.source, reply.usage) for reply in replies if isinstance(reply, Reply)]
    usage = sum((usage for _, usage in charges), NO_USAGE)
    interval = _wilson_interval(passed / len(plan), len(questions))
    return EvalReport(passed, len(plan), failures, interval, usage, cost_of(charges))


class _Question:
    """A case, checked against the agent's tools before any request is paid for."""

    def __init__(self, settings: AgentSettings, given: Mapping[str, Any], number: int) -> None:
        try:
            require(isinstance(given, Mapping), "the whole case must be a mapping, with a prompt and its calls")
            self._case = case = _Case.model_validate(given)
            require(case.prompt is not None or case.history, "It needs a prompt or a history")
            require(case.calls is not None or case.never, "It needs calls or never. To expect no call, write calls: []")
            system_prompts, messages = read_history(case.history)
            messages += [] if case.prompt is None else [user_message(case.prompt)]
            require(messages and messages[-1]["role"] != "assistant", "Its history must end with the user or a result")
            self._catalog = ToolCatalog(settings, None, messages)
            for expected in (*(case.calls or ()), *case.never):
                self._require_known(expected)
        except (ValidationError, UsageError) as error:
            raise UsageError(f"Case {number}: {first_fault(error)}") from None
        system_prompt = "\n\n".join(dict.fromkeys(filter(None, [settings.system_prompt, *system_prompts])))
        has_called = messages[-1]["role"] == "tool"
        self._settings = settings
        self._request = settings.request(messages, self._catalog.specs, system_prompt or None, has_called)
        asked = next((text_of(message["content"]) for message in reversed(messages) if message["role"] == "user"), "")
        self._name = case.name or f"{number}. {asked[:80]}"

    def _require_known(self, expected: _ExpectedCall) -> None:
        """A misspelt name under `never` would pass for ever."""
        specs = {spec.name: spec for spec in (*(tool.spec for tool in self._catalog.tools), *self._catalog.specs)}
        if expected.name not in specs:
            raise UsageError(f"There is no tool {expected.name!r}. {nearest(expected.name, list(specs))}")
        schema = specs[expected.name].parameters
        known = list(schema.get("properties", ()))
        for name in expected.arguments:
            if name not in known and not schema.get("additionalProperties"):
                raise UsageError(f"{expected.name} has no argument {name!r}. {nearest(name, known)}")

    async def ask(self) -> Reply | ProviderError:
        try:
            reply = await self._settings.model.respond(self._request)
        except ProviderError as error:
            if error.kind not in _FAULTS_OF_A_CASE:
                raise
            return error
        if self._settings.text_calls:
            return read_text_calls(reply, (tool.spec for tool in self._catalog.tools))
        return reply

    def judge(self, reply: Reply | ProviderError, trial: int) -> EvalFailure | None:
        if isinstance(reply, ProviderError):
            return EvalFailure(self._name, trial, str(reply))
        if reply.stop not in ("end", "pause"):
            return EvalFailure(self._name, trial, f"The turn ended as {reply.stop}, so none of its calls would run.")
        is_typed = self._settings.typed is not None
        calls = [call for call in reply.calls if not (is_typed and call.name == final_answer.NAME)]
        sent = [_SentCall(self._catalog.route(call)) for call in calls]
        forbidden = [call for call in sent if any(map(call.is_forbidden_by, self._case.never))]
        if forbidden:
            lines = [f"+{line}" for call in forbidden for line in call.lines()]
            return EvalFailure(self._name, trial, "It made a call that it never should.", "\n".join(lines))
        if self._case.calls is None:
            return None
        missing, extra = _unpaired(self._case.calls, sent)
        if not (missing or extra):
            return None
        reason = "Its calls are not the expected ones." if sent else f"It made no call, and said: {reply.text[:200]}"
        problems = [call.problem for call in extra if call.problem]
        return EvalFailure(self._name, trial, " ".join([reason, *problems]), self._diff(missing, extra))

    def _diff(self, missing: Sequence[_ExpectedCall], extra: Sequence["_SentCall"]) -> str:
        wanted = []
        for expected in missing:
            # The arguments that a case leaves open, or that are right, are taken from the model's call of that tool.
            near = next((call for call in extra if call.name == expected.name), None)
            wrong = {name: value for name, value in expected.arguments.items() if not (near and near.has(name, value))}
            validator = self._catalog.route(ToolCall("", expected.name)).tool.validator
            wanted += _lines(expected.name, (near.shown if near else {}) | validator.masked(wrong))
        made = [line for call in extra for line in call.lines()]
        return "\n".join(list(unified_diff(wanted, made, n=len(wanted), lineterm=""))[3:])  # The rest is a header.


class _SentCall:
    """A call of the model's, validated as it would be before it ran."""

    def __init__(self, route: Route) -> None:
        self.name = route.tool.name if route.tool.is_known else route.request.name
        self._validator = route.tool.validator
        self._arguments: JsonObject = {}
        self.problem = ""
        try:
            if not route.tool.is_known:
                raise ToolError("There is no such tool.")
            self._arguments, _ = self._validator.check(route.request.arguments, [])
        except ToolError as error:
            self.problem = f"{self.name} would be refused: {error.message}"
        self.shown = self._validator.masked(self._arguments)

    def has(self, name: str, value: Any) -> bool:
        return self.matches(_ExpectedCall(name=self.name, arguments={name: value}))

    def matches(self, expected: _ExpectedCall) -> bool:
        if self.name != expected.name or self.problem:
            return False
        return self._validator.same(self._arguments, self._arguments | expected.arguments)

    def is_forbidden_by(self, never: _ExpectedCall) -> bool:
        """Where a whole tool is forbidden, a call of it counts even if its arguments are wrong."""
        return self.matches(never) if never.arguments else self.name == never.name

    def lines(self) -> list[str]:
        return _lines(f"{self.name} (refused)" if self.problem else self.name, self.shown)


def _lines(name: str, arguments: JsonObject) -> list[str]:
    return [name, *(f"  {key}: {as_json(value)}" for key, value in arguments.items())]


def _unpaired(
    expected: Sequence[_ExpectedCall], sent: Sequence[_SentCall]
) -> tuple[list[_ExpectedCall], list[_SentCall]]:
    """Pair as many expected calls with sent ones as possible, and return those of each kind that are left over."""
    partners: dict[_SentCall, int] = {}

    def pair(position: int, tried: set[_SentCall]) -> bool:
        # A loose expectation may hold the only call that fits a strict one. It is then asked to take another.
        for call in sent:
            if call not in tried and call.matches(expected[position]):
                tried.add(call)
                if call not in partners or pair(partners[call], tried):
                    partners[call] = position
                    return True
        return False

    missing = [wanted for position, wanted in enumerate(expected) if not pair(position, set())]
    return missing, [call for call in sent if call not in partners]


async def _ask_all(
    questions: Sequence[_Question], concurrency: int, on_trial: Callable[[], object] | None
) -> list[Reply | ProviderError]:
    slots = asyncio.Semaphore(concurrency)

    async def ask(question: _Question) -> Reply | ProviderError:
        async with slots:
            reply = await question.ask()
        if on_trial:
            on_trial()
        return reply

    tasks = [asyncio.create_task(ask(question)) for question in questions]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _wilson_interval(rate: float, size: int) -> tuple[float, float]:
    weight = _Z**2 / size
    centre = (rate + weight / 2) / (1 + weight)
    margin = sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)
