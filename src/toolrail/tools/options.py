"""A tool's policy."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, TypedDict, get_args

from toolrail.calls import Outcome, PendingCall
from toolrail.checks import exception_classes, require, require_positive, require_rate
from toolrail.errors import UsageError
from toolrail.spec import Effect

RunIn = Literal["thread", "inline", "process"]
Predicate = Callable[[Mapping[str, Any]], bool | Awaitable[bool]]
Reconcile = Callable[[PendingCall], Outcome | Awaitable[Outcome | None] | None]
Exceptions = type[BaseException] | tuple[type[BaseException], ...]


class Inherit(Enum):
    """Tells "as the executor says" from None, which switches a thing off."""

    INHERIT = "inherit"


INHERIT = Inherit.INHERIT


class Policy(TypedDict, total=False):
    """The options of `tool`."""

    effect: Effect
    timeout: float | None
    max_retries: int
    retry_on: Exceptions
    approve: bool | Predicate
    rate_limit: str | None
    cache: float | None
    max_concurrency: int | None
    run_in: RunIn | None
    reconcile: Reconcile | None


@dataclass(frozen=True, slots=True)
class Options:
    """A checked `Policy`, with its defaults."""

    effect: Effect = "write"
    effect_declared: bool = False
    timeout: float | Inherit | None = INHERIT
    max_retries: int | None = None
    retry_on: Exceptions = ()
    approve: bool | Predicate = False
    rate_limit: str | None = None
    cache: float | None = None
    max_concurrency: int | None = None
    run_in: RunIn | None = None
    reconcile: Reconcile | None = None

    @classmethod
    def of(cls, policy: Policy) -> "Options":
        if unknown := policy.keys() - Policy.__annotations__.keys():
            raise UsageError(f"Unknown option {min(unknown)!r}. The options are: {', '.join(Policy.__annotations__)}.")
        given = policy | {"retry_on": exception_classes("retry_on", policy.get("retry_on", ()))}
        return cls(effect_declared="effect" in policy, **given)

    def __post_init__(self) -> None:
        require(self.effect in get_args(Effect), 'effect must be "read", "idempotent" or "write"')
        require(self.run_in in (None, *get_args(RunIn)), 'run_in must be "thread", "inline" or "process"')
        require(isinstance(self.approve, bool) or callable(self.approve), "approve must be True or a predicate")
        require(self.reconcile is None or callable(self.reconcile), "reconcile must be a function")
        timeout = None if self.timeout is INHERIT else self.timeout
        for name, number in ("timeout", timeout), ("cache", self.cache), ("max_concurrency", self.max_concurrency):
            require_positive(name, number)
        require(self.max_retries is None or self.max_retries >= 0, "max_retries must be 0 or more")
        require(not self.cache or self.effect == "read", 'cache needs effect="read": any other call must really run')
        require(not timeout or self.run_in != "inline", 'A timeout cannot be kept with run_in="inline"')
        if self.rate_limit is not None:
            require_rate(self.rate_limit)
