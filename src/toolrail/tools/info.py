"""Defines `FuncInfo`, which shows what a model is told of one function."""

import json
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from toolrail.errors import UsageError
from toolrail.formats import definition
from toolrail.spec import JsonObject, ToolSpec
from toolrail.tools.tool import as_tool


@dataclass(frozen=True, repr=False)
class FuncInfo:
    """This is what a model is told of one function. Make it with `FuncInfo.from_func`.

    Calling it gives the definition, and its `repr` is that as indented JSON.
    """

    spec: ToolSpec

    @classmethod
    def from_func(cls, func: Callable[..., Any] | str) -> Self:
        """Describe a callable, or the one that has this name in the caller's scope."""
        if not isinstance(func, str):
            return cls(as_tool(func).spec)
        caller = sys._getframe(1)
        first, *attributes = func.split(".")
        try:
            found = reduce(getattr, attributes, {**caller.f_globals, **caller.f_locals}[first])
        except (KeyError, AttributeError):
            raise UsageError(f"Nothing is named {func!r} where from_func was called.") from None
        return cls(as_tool(found).spec)

    @property
    def name(self) -> str:
        """What a model calls the function by."""
        return self.spec.name

    @property
    def description(self) -> str:
        """What a model is told that the function does."""
        return self.spec.description

    @property
    def parameters(self) -> JsonObject:
        """A copy of the JSON Schema of its arguments."""
        return deepcopy(self.spec.parameters)

    def to_tool_dict(self, format: str = "openai-chat", strict: bool | None = None) -> JsonObject:
        """Give the definition for one provider. `format` and `strict` are as for `get_tool_defs`."""
        return deepcopy(definition(self.spec, format, strict))

    __call__ = to_tool_dict

    def __repr__(self) -> str:
        return json.dumps(self(), indent=2, ensure_ascii=False)
