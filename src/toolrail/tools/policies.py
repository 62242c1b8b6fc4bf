"""The policies that a tool's options take as objects: who must approve a call, and how much it may spend."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, get_args

from toolrail.context import ToolContext
from toolrail.utils.checks import require, require_name, require_positive, require_sync, takes

Arguments = Mapping[str, Any]
Predicate = Callable[[Arguments], bool | Awaitable[bool]] | Callable[[Arguments, ToolContext], bool | Awaitable[bool]]
Amount = int | float | Decimal
Period = Literal["run", "hour", "day", "month"]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Says when a call needs approval, whose, and for how long an answer counts.

    `approve=function` is short for `Approval(when=function)`. The function gets the validated arguments.

    `people` and `not_caller` compare names, and ignore letter case. An executor's `approver` has no name, so it is not
    asked about such calls. With `not_caller`, a call that has no `caller=` is refused.

    Once a request has expired, the model is told that time ran out. A worker, the service or the next `resume` wakes
    the run. If a deploy changes who must approve, the request is made again under a new key.

    In an edit, a mask that is sent back stands for the value that was at its place. It is refused where there was
    none, and in a list that has lost an item.

    Defaults from a factory, such as a new id, keep the values that the person saw, unless JSON cannot carry them, as
    with a `SecretStr`.

    If later calls of the same turn need approval too, it is asked for at once. With middleware it is asked for later,
    since middleware could change their arguments.

    Args:
        when: A function of the arguments, and of the `ToolContext` if it takes one. Only `False` waives approval.
        people: How many different people must approve, each by name.
        not_caller: The caller may not approve their own call.
        expires: Seconds from the request, after which neither it nor an approval of it lets the call start.
        editable: The parameters that an approver may change.
        standing: An approver may approve the tool for the rest of the conversation, with `standing=True`.
            Over MCP, that is for the caller, for an hour.
    """

    when: Predicate | None = None
    people: int = 1
    not_caller: bool = False
    expires: float | None = None
    editable: Collection[str] = ()
    standing: bool = False

    def __post_init__(self) -> None:
        is_predicate = self.when is None or takes(self.when, 1) or takes(self.when, 2)
        require(is_predicate, "when must be a function of the arguments, as one mapping, and optionally of the context")
        require(type(self.people) is int and self.people >= 1, "people must be a whole number, 1 or more")
        require(isinstance(self.not_caller, bool), "not_caller must be True or False")
        require(isinstance(self.standing, bool), "standing must be True or False")
        require(not self.standing or self.people == 1, "A standing approval is one person's word, so people must be 1")
        require_positive("expires", self.expires)
        is_list = isinstance(self.editable, Collection) and not isinstance(self.editable, str)
        require(is_list and all(isinstance(name, str) for name in self.editable), "editable takes a list of names")

    @property
    def needs_names(self) -> bool:
        """Whether an approval with no name cannot satisfy it."""
        return self.people > 1 or self.not_caller

    @cached_property
    def takes_context(self) -> bool:
        """Whether `when` wants the context too. A second parameter with a default is the author's own."""
        assert self.when
        parameters = inspect.signature(self.when).parameters.values()
        return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1


@dataclass(frozen=True, eq=False)
class Budget:
    """Caps the sum of an amount over a period. Tools that are given the same `Budget` share it.

    Sums are exact. A call is refused if its amount is negative or missing, or if a `limit` function raises or gives no
    number. That function is asked at each call. Outside a run, `per="run"` means one batch. A dependency that `by`
    names must be a string, an integer, a UUID or an enum.

    The amount is reserved in the same commit that claims the call, and a retry counts once. A call of unknown outcome
    keeps its amount until it is settled. Without a journal, the calls under an hourly, daily or monthly budget are
    refused.

    Programs that share a journal share a budget too, even if each has only some of its tools. They take two budgets to
    be the same if the amount, period, `by` and limit are equal. If you change a limit, what its tools have spent in
    this period still counts.

    To share a budget between programs whose limits differ, give it a `name`, and keep the amount, period and `by` the
    same. A named budget counts only what was spent under that name, so a new name starts from zero.

    Args:
        amount: A parameter's name, or a function of the arguments, whose name then says what is counted.
        limit: The most that the amounts may add up to, or a function, sync or async, of the `by` value that says so.
        per: A run, or an hour, day or month of UTC.
        by: `"caller"` or a dependency's name, to give each of its values a budget of its own.
        name: Budgets of one name add up, in every program that shares the journal, and never with any other.
            Give them the same `amount`, `per` and `by`, or their calls are refused.
    """

    amount: str | Callable[[Arguments], Amount]
    limit: Amount | Callable[[Any], Amount | Awaitable[Amount]]
    per: Period = field(default="day", kw_only=True)
    by: str | None = field(default=None, kw_only=True)
    name: str | None = field(default=None, kw_only=True)
    tools: set[str] = field(default_factory=set, init=False, repr=False)
    """The names of the tools that have been given it."""

    def __post_init__(self) -> None:
        is_amount = isinstance(self.amount, str) or takes(self.amount, 1)
        require(is_amount, "amount must name a parameter, or be a function of the arguments, as one mapping")
        require_sync("amount", self.amount)
        if callable(self.limit):
            require(self.by and takes(self.limit, 1), 'A limit that is a function takes one value, as of by="tenant"')
        else:
            require(exact_amount(self.limit) is not None, "A budget's limit must be a number, 0 or more")
        require(self.per in get_args(Period), 'per must be "run", "hour", "day" or "month"')
        if self.by is not None:
            require_name("by", self.by)
        if self.name is not None:
            require_name("name", self.name)

    @property
    def label(self) -> str:
        return f"{self.unit} per {self.per}" + (f" ({self.name})" if self.name else "")

    @property
    def unit(self) -> str:
        """What is counted, as the journal and the model are told."""
        if isinstance(self.amount, str):
            return self.amount
        name = getattr(self.amount, "__name__", "")
        return name if name.isidentifier() else "units"


class Known:
    """As `after_untrusted=Known("to")`, it lets a call run unasked if each of these arguments is known.

    A value is known if the user, the system prompt or a trusted result has supplied it.

    It must be a whole word of the system prompt or of the user's own text, or a whole value in a trusted result or
    field. An argument that is left out is fine.
    """

    def __init__(self, *names: str) -> None:
        require(names and all(isinstance(name, str) for name in names), 'Known takes names, as in Known("to", "cc")')
        self.names = names

    def __repr__(self) -> str:
        return f"Known({', '.join(map(repr, self.names))})"


def exact_amount(value: object) -> Decimal | None:
    """Convert an amount to the decimal that it is written as. None unless it is a finite number, 0 or more."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    amount = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    is_sane = amount.is_finite() and amount >= 0 and abs(amount.adjusted()) < 100  # 1e999999 would fill the memory.
    return amount if is_sane else None
