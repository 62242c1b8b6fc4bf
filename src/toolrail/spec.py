"""What a model is told of a tool, in no provider's format."""

from dataclasses import dataclass, field
from typing import Any, Literal

JsonObject = dict[str, Any]
Effect = Literal["read", "idempotent", "write", "transaction"]


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """A tool's name, description and JSON Schema (2020-12, with an object at the root). Never mutated."""

    name: str
    description: str
    parameters: JsonObject
    effect: Effect = "write"
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """Room for what is derived from this spec, such as a provider's definition, so that it is built once."""
