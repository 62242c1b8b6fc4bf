"""The policy file: what `from_mcp`, `from_openapi` and `tool` take, as TOML."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from toolrail.errors import UsageError
from toolrail.integrations.imported.config_files import expand
from toolrail.schema.validation.aliases import by_schema_name
from toolrail.spec import Effect
from toolrail.tools.conditions import Conditions
from toolrail.tools.options import ToolOptions
from toolrail.tools.policies import Approval, Budget, Known, exact_amount
from toolrail.tools.registry import ToolRegistry
from toolrail.utils.checks import nearest, require

_CONDITION = re.compile(r"\.(allow|unless)\.")
_UNION_MEMBER = re.compile(r"_Approval|_Budget|_Known|bool|float|int|str|(dict|list|literal)\[.*")
_Text = Annotated[str, AfterValidator(lambda text: expand(text))]  # pydantic would fill in a second parameter.


class _Table(BaseModel):
    """A table is read strictly, since `approve = "no"` or a misspelt key must not pass for a policy."""

    model_config = ConfigDict(strict=True, extra="forbid")

    def given(self, *names: str) -> dict[str, Any]:
        """Give the settings that the file has, among these or among all."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set) if name in names or not names}


class _Approval(_Table):
    above: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    unless: dict[str, dict[str, Any]] = {}
    people: int = 1
    not_caller: bool = False
    expires: float | None = None
    editable: list[str] = []
    standing: bool = False

    def build(self) -> Approval:
        terms = self.given("people", "not_caller", "expires", "editable", "standing")
        when = partial(self._is_needed, Conditions(self.unless)) if self.above or self.unless else None
        return Approval(when=when, **terms)

    def _is_needed(self, unless: Conditions, arguments: Mapping[str, Any]) -> bool:
        """A value that is missing, negative or not a number is not known to be small."""
        amounts = {name: exact_amount(by_schema_name(arguments).get(name)) for name in self.above}
        is_large = any(amount is None or amount > Decimal(str(self.above[name])) for name, amount in amounts.items())
        return is_large or unless.unmet_by(arguments) is not None


class _Budget(_Table):
    amount: str | None = None
    limit: int | float
    per: Literal["hour", "day", "month"] = "day"  # A client's calls belong to no run.
    by: str | None = None

    def build(self) -> Budget:
        return Budget(self.amount or calls, self.limit, per=self.per, by=self.by)


def calls(_: Mapping[str, Any]) -> int:
    """Give the amount of a budget that counts calls. This function's name is the unit that messages show."""
    return 1


class _Known(_Table):
    known: list[str]


class _Tool(_Table):
    effect: Effect = "write"
    approve: bool | _Approval = False
    budget: Annotated[list[str | _Budget], BeforeValidator(lambda one: one if type(one) is list else [one])] = []
    deny: bool | str = False
    allow: Literal[False] | dict[str, dict[str, Any]] = False
    untrusted: bool | list[str] = False
    after_untrusted: Literal["ask", "allow"] | _Known = "ask"
    repeatable: bool = False
    rate_limit_by: str = ""
    timeout: float = 0
    max_retries: int = 0
    rate_limit: str = ""
    max_concurrency: int = 0
    cache: float = 0

    def build(self, shared: Mapping[str, Budget]) -> ToolOptions:
        options = self.given()
        # In quotes, either word would be a reason, and so would deny.
        require(str(self.deny) not in ("true", "false"), "deny takes true or false without quotes, or a reason")
        if isinstance(self.approve, _Approval):
            options["approve"] = self.approve.build()
        if isinstance(self.after_untrusted, _Known):
            options["after_untrusted"] = Known(*self.after_untrusted.known)
        if "budget" in options:
            options["budget"] = [shared[each] if isinstance(each, str) else each.build() for each in self.budget]
        return cast(ToolOptions, options)


class OpenApiSettings(_Table):
    base_url: _Text = ""
    headers: dict[str, _Text] = {}
    include: list[str] | None = None
    fixed: dict[str, Annotated[Any, AfterValidator(lambda value: expand(value) if type(value) is str else value)]] = {}
    hidden: list[str] = []
    slashes: dict[str, Literal["keep", "encode"]] = {}


class PolicyFile(_Table):
    lock: str | None = None
    prefix: str = ""
    trust_hints: bool = False
    auth: Literal["oauth"] | None = None
    connect_timeout: float = 20  # A desktop client gives the whole gateway about a minute to start.
    max_content: int = 0
    tools: dict[str, _Tool] = {}
    budgets: dict[str, _Budget] = {}
    openapi: OpenApiSettings = OpenApiSettings()
    _source: tuple[Path, bytes] | None = None

    def policies(self) -> dict[str, ToolOptions]:
        """Give the options of `tool`, by pattern."""
        shared = {name: budget.build() for name, budget in self.budgets.items()}
        named = {name for table in self.tools.values() for name in table.budget if isinstance(name, str)}
        missing = min(named - shared.keys(), default=None)
        if missing:
            raise UsageError(f"The policy has no [budgets.{missing}]. {nearest(missing, list(shared))}")
        unused = min(shared.keys() - named, default=None)
        if unused:
            raise UsageError(f'No tool has the budget {unused!r}. Give it to one with budget = "{unused}".')
        return {pattern: table.build(shared) for pattern, table in self.tools.items()}

    def check_thresholds(self, tools: ToolRegistry) -> None:
        """Refuse an approval's condition on a parameter that its tool lacks. A pattern's may suit only some tools."""
        for name, table in self.tools.items():
            if name in tools and isinstance(table.approve, _Approval):
                known = list(tools[name].signature.validator.schema.get("properties", ()))
                odd = min({*table.approve.above, *table.approve.unless}.difference(known), default=None)
                if odd:
                    raise UsageError(f"{name} has no parameter {odd!r} for its approval. {nearest(odd, known)}")

    def require_unedited(self) -> None:
        """Whoever accepts a new tool may first have given it a policy, which a running program has not read."""
        if self._source:
            path, content = self._source
            with suppress(OSError):
                if path.read_bytes() == content:
                    return
            raise UsageError(f"The policy in {path} has changed. Restart, so that it applies.")


def read_policy(path: Path) -> PolicyFile:
    """Read and check a policy file. Its `lock` is relative to the file."""
    try:
        content = path.read_bytes()
        policy = PolicyFile.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:  # Not chained: pydantic's text shows the values, and some are secrets.
        raise UsageError(f"The policy in {path} is wrong at {_explain(error)}") from None
    except (OSError, ValueError) as error:
        is_bad_name = "table declaration" in str(error)
        hint = ' A name with a * or a dot goes in quotes: [tools."files__*"].' if is_bad_name else ""
        raise UsageError(f"The policy in {path} cannot be read: {error}.{hint}") from error
    if not policy.model_fields_set:  # Most likely it failed to be written, and nothing would be guarded.
        raise UsageError(f"The policy in {path} is empty.")
    if policy.lock is not None:
        policy.lock = str(path.parent / Path(policy.lock).expanduser())
    policy._source = path.absolute(), content
    return policy


def _explain(error: ValidationError) -> str:
    # Of a union's members, the one that got furthest. A misspelt key explains a missing one.
    fault = max(error.errors(), key=lambda fault: (len(fault["loc"]), fault["type"] == "extra_forbidden"))
    place = ".".join(step for step in fault["loc"] if isinstance(step, str) and not _UNION_MEMBER.fullmatch(step))
    if fault["type"] == "model_type":
        return f"{place}: it must be a table of settings."
    if place.endswith(".budget"):
        return f'{place}: a budget is a table, such as {{ amount = "cents", limit = 5000 }}, or the name of one.'
    if fault["type"] == "dict_type" and _CONDITION.search(place):
        return f'{place}: a condition is a table of JSON Schema, such as {{ maximum = 100 }} or {{ enum = ["main"] }}.'
    if fault["type"] != "extra_forbidden":
        return f"{place}: {fault['msg'].removeprefix('Value error, ')}."
    key = str(fault["loc"][-1])
    if key in PolicyFile.model_fields:
        return f"{place}: {key} goes at the top of the file, before the first table."
    if key in _Approval.model_fields and place.startswith("tools.") and len(fault["loc"]) == 3:
        return f"{place}: {key} is a setting of approve, so write approve.{key}."
    if isinstance(fault["input"], dict) and fault["input"].keys() & _Tool.model_fields and len(fault["loc"]) == 3:
        return f"{place}: a server's tool is named SERVER__TOOL, and a name with a dot goes in quotes."
    known = {name for table in _Table.__subclasses__() for name in table.model_fields} - {key}
    return f"{place}: there is no such setting. {nearest(key, sorted(known))}"
