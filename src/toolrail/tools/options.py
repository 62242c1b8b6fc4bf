"""A tool's options."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from toolrail.calls import PendingCall, Settlement
from toolrail.errors import DefinitionError, UsageError
from toolrail.schema.signatures.signature import Signature
from toolrail.schema.walk import nodes
from toolrail.spec import Effect, JsonObject
from toolrail.tools.policies import Approval, Arguments, Budget, Known, Predicate
from toolrail.tools.undo import check_undo
from toolrail.utils.checks import (
    exception_classes,
    nearest,
    require,
    require_count,
    require_name,
    require_positive,
    require_rate,
    require_sync,
    takes,
)

if TYPE_CHECKING:
    from toolrail.tools.conditions import Conditions

RunIn = Literal["thread", "inline", "process"]
Reconcile = Callable[[PendingCall], Settlement | Awaitable[Settlement | None] | None]
AfterUntrusted = Literal["ask", "allow"] | Known | Predicate
Exceptions = type[BaseException] | tuple[type[BaseException], ...]


class Inherit(Enum):
    """Tells "as the executor says" from None, which switches a thing off."""

    INHERIT = "inherit"


INHERIT = Inherit.INHERIT


class ToolOptions(TypedDict, total=False):
    """The options of `tool`.

    Args:
        effect: `"read"` changes nothing, `"idempotent"` is harmless to repeat, and `"write"` (the default) is neither.
            `"transaction"` is a write whose effects are all in its `PerCall` SQLAlchemy session, or in Django's
            default database. It is made exactly once, and an exception or a timeout rolls it back.
        timeout: Seconds for each try, or None for no limit. By default it is the executor's.
        max_retries: Further tries after a failure, as far as the effect allows. By default it is the executor's.
        retry_on: Exception classes to retry, besides timeouts and connection errors. A write is never retried for one.
        refusals: Exception classes which mean that nothing happened. The model sees their text.
        approve: True, a function of the arguments, or an `Approval`. A call then waits for a person.
        deny: True, or a reason for the model, to refuse every call.
        allow: A JSON Schema for each of some arguments. A call that does not fit them all is refused.
        describe: A function of the arguments that sums the call up for whoever approves it.
        budget: A `Budget`, or several, that caps what the calls add up to.
        repeatable: An identical call is meant to run again, as for a shell command or a click.
        rate_limit: How many calls may start in a time, such as `"10/minute"`.
        rate_limit_by: `"caller"` or a dependency's name, to give each of its values a rate of its own.
        cache: For how many seconds a read's result is used again.
        max_concurrency: How many calls may run at once.
        run_in: `"thread"`, `"inline"` for the caller's own thread, or `"process"` for one that can be killed.
        reconcile: A function of the `PendingCall` that finds out, after a crash, whether the write took effect.
        undo: A function of the arguments and the output that takes a finished write back.
        untrusted: True if outsiders write the result, or a list of the fields of it that they write. If a result lacks
            one of those, none of it is trusted, unless the return type declares that field and all that it has.
        after_untrusted: What lets a call run unasked once the conversation has held untrusted text: `"ask"` (nothing),
            `"allow"`, `Known(...)`, or a function of the arguments and the context that returns True.
    """

    effect: Effect
    timeout: float | None
    max_retries: int
    retry_on: Exceptions
    refusals: Exceptions
    approve: bool | Predicate | Approval
    deny: bool | str
    allow: Mapping[str, Any] | Sequence[Mapping[str, Any]] | Literal[False]
    describe: Callable[[Arguments], str] | None
    budget: Budget | Sequence[Budget] | None
    repeatable: bool
    rate_limit: str | None
    rate_limit_by: str | None
    cache: float | None
    max_concurrency: int | None
    run_in: RunIn | None
    reconcile: Reconcile | None
    undo: Callable[..., object] | None
    untrusted: bool | Sequence[str]
    after_untrusted: AfterUntrusted | None


@dataclass(frozen=True, slots=True)
class Options:
    """A checked `ToolOptions`, with its defaults."""

    effect: Effect = "write"
    effect_declared: bool = False
    timeout: float | Inherit | None = INHERIT
    max_retries: int | None = None
    retry_on: tuple[type[BaseException], ...] = ()
    refusals: tuple[type[BaseException], ...] = ()
    approve: Approval | None = None
    deny: bool | str = False
    allow: "tuple[Conditions, ...]" = ()
    describe: Callable[[Arguments], str] | None = None
    budget: tuple[Budget, ...] = ()
    repeatable: bool = False
    rate_limit: str | None = None
    rate_limit_by: str | None = None
    cache: float | None = None
    max_concurrency: int | None = None
    run_in: RunIn | None = None
    reconcile: Reconcile | None = None
    undo: Callable[..., object] | None = None
    untrusted: bool | Sequence[str] = False
    after_untrusted: AfterUntrusted | None = None

    @classmethod
    def of(cls, policy: ToolOptions) -> "Options":
        known = ToolOptions.__annotations__.keys()
        unknown = policy.keys() - known
        if unknown:
            raise UsageError(f"Unknown option {min(unknown)!r}. The options are: {', '.join(known)}.")
        given: dict[str, Any] = {
            **policy,
            "retry_on": exception_classes("retry_on", policy.get("retry_on", ())),
            "refusals": exception_classes("refusals", policy.get("refusals", ())),
            "approve": as_approval(policy.get("approve", False)),
            "budget": as_budgets(policy.get("budget")),
        }
        if "allow" in policy:
            from toolrail.tools.conditions import as_conditions

            given["allow"] = as_conditions(policy["allow"])
        return cls(effect_declared="effect" in policy, **given)

    def __post_init__(self) -> None:
        require(self.effect in get_args(Effect), 'effect must be "read", "idempotent", "write" or "transaction"')
        require(self.run_in in (None, *get_args(RunIn)), 'run_in must be "thread", "inline" or "process"')
        for name, hook in ("reconcile", self.reconcile), ("describe", self.describe), ("undo", self.undo):
            require(hook is None or callable(hook), f"{name} must be a function")
        require_sync("describe", self.describe)
        require(isinstance(self.deny, bool | str) and self.deny != "", "deny must be True, False or a reason")
        require(isinstance(self.repeatable, bool), "repeatable must be True or False")
        timeout = None if self.timeout is INHERIT else self.timeout
        for name, number in ("timeout", timeout), ("cache", self.cache), ("max_concurrency", self.max_concurrency):
            require_positive(name, number)
        require_count("max_retries", self.max_retries or 0)
        require(not self.cache or self.effect == "read", 'cache needs effect="read": any other call must really run')
        require(not self.undo or self.effect != "read", "A read has nothing to undo")
        require(not timeout or self.run_in != "inline", 'A timeout cannot be enforced with run_in="inline"')
        is_list = isinstance(self.untrusted, list | tuple) and all(isinstance(name, str) for name in self.untrusted)
        require(
            isinstance(self.untrusted, bool) or (is_list and self.untrusted), "untrusted takes True, or field names"
        )
        rule = self.after_untrusted
        is_rule = rule in (None, "ask", "allow") or isinstance(rule, Known) or takes(rule, 1) or takes(rule, 2)
        require(
            is_rule and not isinstance(rule, type), 'after_untrusted takes "ask", "allow", Known("to") or a function'
        )
        if self.effect == "transaction":
            require(self.run_in != "process", 'A transaction cannot have run_in="process". Its timeout rolls it back')
            require(not self.reconcile, "A transaction needs no reconcile, since its receipt says whether it happened")
        if self.rate_limit is not None:
            require_rate(self.rate_limit)
        if self.rate_limit_by is not None:
            require_name("rate_limit_by", self.rate_limit_by)
            require(self.rate_limit, "rate_limit_by needs a rate_limit")

    @property
    def must_not_repeat(self) -> bool:
        """Whether a second run of one call would have a second effect."""
        return self.effect in ("write", "transaction")

    @property
    def safeguard(self) -> str:
        """What settles a try that was cut off, short of a person or a receipt: `"rerun"`, `"reconcile"` or nothing."""
        if not self.must_not_repeat:
            return "rerun"
        return "reconcile" if self.reconcile else ""

    def attach(self, name: str, signature: Signature) -> None:
        """Check the options against the tool that is given them, and enter that tool in its budgets."""
        named = [budget.amount for budget in self.budget if isinstance(budget.amount, str)]
        named += [name for conditions in self.allow for name in conditions.schemas]
        named += self.after_untrusted.names if isinstance(self.after_untrusted, Known) else ()
        known = list(signature.validator.schema.get("properties", ()))
        for parameter in (*named, *(self.approve.editable if self.approve else ())):
            if parameter not in known:
                raise DefinitionError(f"{name} has no parameter {parameter!r}. {nearest(parameter, known)}")
        if not isinstance(self.untrusted, bool):
            _require_fields(name, self.untrusted, signature.output_schema)
        if self.undo:
            check_undo(name, self.undo)
        for budget in self.budget:
            budget.tools.add(name)


def _require_fields(name: str, fields: Sequence[str], schema: JsonObject | None) -> None:
    """Refuse a misspelt field, which would be trusted. That can be told only if the result's type names all of them."""
    parts = list(nodes(schema)) if schema else []
    is_open = any(not part or part.get("additionalProperties") for part in parts)
    known = [field for part in parts for field in part.get("properties", ())]
    for field in fields:
        if parts and not is_open and field not in known:
            raise DefinitionError(f"What {name} returns has no field {field!r}. {nearest(field, known)}")


def as_approval(given: object) -> Approval | None:
    if isinstance(given, bool):
        return Approval() if given else None
    if isinstance(given, Approval):
        return given
    if not callable(given) or isinstance(given, type):
        raise UsageError("approve must be True, a predicate or Approval(...).")
    return Approval(when=given)


def as_budgets(given: object) -> tuple[Budget, ...]:
    budgets = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    require(all(isinstance(budget, Budget) for budget in budgets), 'budget takes Budget("cents", 5000), or a list')
    amounts = {budget.unit: budget.amount for budget in budgets}  # The journal knows an amount only by its name.
    are_distinct = all(amounts[budget.unit] == budget.amount for budget in budgets)
    require(are_distinct, "Two budgets count different amounts under one name. Give each function its own, with def")
    return budgets
