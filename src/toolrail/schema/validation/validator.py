"""One tool's check of its arguments: parse, conform, validate."""

from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Self

from jiter import from_json
from pydantic_core import ValidationError, to_json

from toolrail.errors import DefinitionError, ToolError
from toolrail.schema.shapes import Shape
from toolrail.schema.validation.conform import MAX_PROBLEMS, Note, conform, describe
from toolrail.schema.validation.defaults import (
    GeneratedDefaults,
    WireNames,
    completed,
    generated_defaults,
    may_make_defaults,
)
from toolrail.schema.validation.parse import (
    MAX_BYTES,
    TOO_DEEP,
    brief,
    canonical,
    check_depth,
    invalid,
    parse_arguments,
)
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

Values = dict[str, Any]

_SHORT = MAX_BYTES // 4
"""Text of this many characters is within the limit, whatever they are."""


class Validator:
    """Checks arguments against `schema`.

    `build` makes the declared types from JSON text; without it the values stay JSON. `shortcut` is for signatures of
    plain scalars, where a strict validator alone can accept a call, and only a refused one needs the full pass.
    `hidden` names are refused even where the schema takes any key.
    """

    def __init__(
        self,
        schema: JsonObject,
        build: Callable[[bytes], Values] | None = None,
        shortcut: Callable[[JsonObject], Values] | None = None,
        hidden: Collection[str] = (),
        wire_names: WireNames | None = None,
    ) -> None:
        self.schema = schema
        self._build = build
        self._shortcut = shortcut
        self._hidden = frozenset(hidden)
        self._wire_names = wire_names or {}
        self._shape = Shape(schema, schema)
        self._decimals = bool(build and not shortcut and any(node.get("format") == "decimal" for node in nodes(schema)))

    def hiding(self, names: Collection[str]) -> Self:
        """A copy that refuses these names too."""
        twin = copy(self)
        twin._hidden = self._hidden.union(names)
        return twin

    def check(self, raw: object, repairs: list[str]) -> tuple[JsonObject, Values]:
        """The arguments as plain JSON, which is what gets stored, and as values. Raises `ToolError`."""
        if self._shortcut and type(raw) is str and len(raw) < _SHORT:
            try:
                data = from_json(raw.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
                return data, self._shortcut(data)
            except ValueError:
                pass
        data = parse_arguments(raw, repairs, self._decimals)
        if self._shortcut:
            with suppress(ValidationError):
                return data, self._shortcut(data)
        try:
            fit = conform(data, self._shape, self._decimals)
        except RecursionError:
            raise invalid(TOO_DEEP) from None
        if fit.problems:
            raise _refusal(fit.problems)
        if fit.repairs:
            check_depth(fit.value)  # A decoded string may have added levels.
            repairs += map(describe, fit.repairs)
        return fit.value, self._validate(fit.value)

    @cached_property
    def makes_defaults(self) -> bool:
        return bool(self._build and not self._shortcut and may_make_defaults(self.schema))

    def values(self, data: JsonObject) -> Values:
        """Of arguments that have been checked, validated anew."""
        return self.check(data, [])[1]

    def generated_defaults(self, data: JsonObject, values: Values) -> GeneratedDefaults:
        """The defaults that factories made for `values`."""
        return (
            generated_defaults(self.schema, self._wire_names, self.values, data, values) if self.makes_defaults else ()
        )

    def same(self, ours: JsonObject, theirs: JsonObject) -> bool:
        """Whether both give equal values, leaving aside what a factory makes for both."""
        if canonical(ours) == canonical(theirs):
            return True
        try:
            values = self.values(ours)
            return values == self.values(completed(theirs, self.generated_defaults(ours, values)))
        except ToolError:
            return False

    def _validate(self, data: JsonObject) -> Values:
        text = to_json(data)
        try:
            values = self._build(text) if self._build else parse_arguments(text.decode(), [])
        except ValidationError as error:
            faults = error.errors(include_url=False)[:MAX_PROBLEMS]
            raise _refusal(
                [(fault["loc"], f"{fault['msg'][:200]}; got {brief(fault['input'])}") for fault in faults]
            ) from error
        if taken := self._hidden.intersection(values):
            raise invalid(f"Invalid arguments: {min(taken)} cannot be set.")
        if self.by_schema and not self.by_schema.is_valid(data):
            errors = zip(range(MAX_PROBLEMS), self.by_schema.iter_errors(data), strict=False)
            raise _refusal([(tuple(e.instance_path), f"{e.message[:200]}; got {brief(e.instance)}") for _, e in errors])
        return values

    @cached_property
    def by_schema(self) -> Any:
        """A JSON Schema validator, where pydantic is absent or not enough."""
        if self._build and not any(map(_pydantic_is_looser, nodes(self.schema))):
            return None
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(self.schema, offline=True, validate_formats=not self._build, mask="it")
        except ValueError as error:
            if self._build:
                return None  # A pattern in Python's own dialect, say. pydantic still enforces it.
            raise DefinitionError(
                f"The parameters are not a valid JSON Schema: {str(error).splitlines()[0]}"
            ) from error


def _pydantic_is_looser(node: JsonObject) -> bool:
    """Where one member of a union refuses a value, pydantic lets the next drop keys or convert it. And "01" is 1."""
    members = [
        option for option in node.get("anyOf", ()) if option.get("type") != "null" and option.get("format") != "decimal"
    ]
    return len(members) > 1 or not {"pattern", "enum"}.isdisjoint(node.get("propertyNames", ()))


def _refusal(problems: list[Note]) -> ToolError:
    lines = (describe(problem).rstrip(".") for problem in problems[:MAX_PROBLEMS])
    return invalid("Invalid arguments, so the call did not run.\n" + "\n".join(f"- {line}" for line in lines))
