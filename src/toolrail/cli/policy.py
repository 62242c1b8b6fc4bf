"""The policy file: what `from_mcp`, `from_openapi` and `tool` take, as TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from toolrail.checks import nearest
from toolrail.errors import UsageError
from toolrail.integrations.variables import expand
from toolrail.spec import Effect
from toolrail.tools.options import Policy

_Text = Annotated[str, AfterValidator(lambda text: expand(text))]


class _Table(BaseModel):
    """Strict, since `approve = "no"` or a misspelt key must not pass for a policy."""

    model_config = ConfigDict(strict=True, extra="forbid")

    def given(self, *names: str) -> dict[str, Any]:
        """The settings that the file has, of these or of all."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set) if name in names or not names}


class _Tool(_Table):
    effect: Effect = "write"
    approve: bool = False
    timeout: float = 0
    max_retries: int = 0
    rate_limit: str = ""
    max_concurrency: int = 0
    cache: float = 0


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
    openapi: OpenApiSettings = OpenApiSettings()

    def policies(self) -> dict[str, Policy]:
        return {pattern: cast(Policy, table.given()) for pattern, table in self.tools.items()}


def read_policy(path: Path) -> PolicyFile:
    """Read and check a policy file. Its `lock` is relative to the file."""
    try:
        policy = PolicyFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:  # Not chained: pydantic's text shows the values, and some are secrets.
        raise UsageError(f"The policy in {path} is wrong at {_explain(error)}") from None
    except (OSError, ValueError) as error:
        hint = ' A name with a * or a dot goes in quotes: [tools."files__*"].' * ("table declaration" in str(error))
        raise UsageError(f"The policy in {path} cannot be read: {error}.{hint}") from error
    if not policy.model_fields_set:  # Most likely it failed to be written, and nothing would be guarded.
        raise UsageError(f"The policy in {path} is empty.")
    if policy.lock is not None:
        policy.lock = str(path.parent / Path(policy.lock).expanduser())
    return policy


def _explain(error: ValidationError) -> str:
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        return f"{place}: {fault['msg'].removeprefix('Value error, ')}."
    known = [name for table in _Table.__subclasses__() for name in table.model_fields]
    return f"{place}: there is no such setting. {nearest(str(fault['loc'][-1]), known)}"
