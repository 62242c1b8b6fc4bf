"""Checks one tool's arguments.

The text is parsed first. A sound call is then accepted by the fast path. Any other gets the full check: `conform`
repairs or refuses it, the builder makes the declared types, and a JSON Schema validator enforces what pydantic cannot.
What is stored of a call is its JSON, and checking that again must give the same values.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from functools import cached_property
from itertools import islice
from secrets import token_hex
from typing import Any, Self

from jiter import from_json
from pydantic_core import ValidationError, to_json

from toolrail.errors import DefinitionError, ToolError
from toolrail.schema.foreign import compile_schema
from toolrail.schema.marks import MARKS, SECRET_DEFAULT, is_secret, unmarked
from toolrail.schema.shapes import Shape, mask
from toolrail.schema.validation.builder import Builder, Values
from toolrail.schema.validation.conform import Conformer
from toolrail.schema.validation.defaults import (
    GeneratedDefaults,
    completed,
    generated_defaults,
)
from toolrail.schema.validation.fast_path import fast_path
from toolrail.schema.validation.normal_form import Detail, NormalForm, has_fields, normal_form
from toolrail.schema.validation.parse import TOO_DEEP, canonical, invalid, parse_arguments, parse_object
from toolrail.schema.validation.problems import (
    MAX_PROBLEMS,
    Note,
    after_broken_json,
    brief,
    kind_of,
    note_text,
    outline,
    refusal,
)
from toolrail.schema.walk import nodes, transform
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK, has_secret_name

__all__ = ["Validator", "Values"]


class Validator:
    """Checks arguments against `schema`, which may have the private keywords of `marks`.

    `builder` makes the declared types; without one, the values stay JSON. The names in `hidden` are refused even where
    the schema takes any key.
    """

    def __init__(self, schema: JsonObject, builder: Builder | None = None, hidden: Collection[str] = ()) -> None:
        self._marked = schema
        self._nodes = list(nodes(schema))
        self.schema = schema if all(map(MARKS.isdisjoint, self._nodes)) else unmarked(schema)
        """The schema as a model is told it."""
        self.factory_fields = frozenset(builder.factory_fields if builder else ())
        """The names of the fields for which a factory may make a new default at each validation, such as an id."""
        self.has_classes = bool(builder and any(map(has_fields, builder.classes)))
        """Whether an object among the arguments may become an instance of a class."""
        self._builder = builder
        self._hidden = frozenset(hidden)
        self._shape = Shape(schema, schema)

    def hiding(self, names: Collection[str]) -> Self:
        """Give a copy that refuses these names too."""
        twin = copy(self)
        twin._hidden = self._hidden.union(names)
        return twin

    def check(self, raw: object, repairs: list[str]) -> tuple[JsonObject, Values]:
        """Give the arguments as plain JSON, which is what gets stored, and as values.

        `raw` is JSON text or a mapping. Each repair is added to `repairs`. A wrong call raises `ToolError`.
        """
        try:
            data, text = parse_object(raw, repairs)
        except ToolError as error:
            raise after_broken_json(error, raw, self._is_secret) from None
        if self._builder and self._fast_path:
            try:
                return data, self._builder.finish(self._fast_path(text))
            except ValidationError:
                pass  # The full check repairs the call, or says what is wrong with it.
        return self._check_fully(data, text, repairs)

    def _check_fully(self, data: JsonObject, text: bytes, repairs: list[str]) -> tuple[JsonObject, Values]:
        if self._decimals:
            data, _ = parse_object(text.decode(), [], decimals=True)
        try:
            fit = self._conformer.fit(data, self._shape, 1, {})
        except RecursionError:
            raise invalid(TOO_DEEP) from None
        if fit:
            if fit.problems:
                raise self._refusal(fit.problems, data)
            repairs += map(note_text, fit.repairs + fit.conversions)
            data, text = fit.value, to_json(fit.value)
        return data, self._validate(data, text)

    def outline(self, raw: object) -> str | None:
        """Write arguments for the model to send again, without their secrets. Give None unless they are whole."""
        try:
            return outline(parse_arguments(raw, [], self._decimals), self._is_secret)
        except ToolError:
            return None

    def masked(self, data: JsonObject) -> JsonObject:
        """Give the arguments, checked or not, with asterisks for each secret. A tool with none gets `data` itself."""
        return mask(data, [self._shape]) if self.has_secrets else data

    def refuse_masks(self, data: JsonObject) -> None:
        """Raise `ToolError` for a mask in place of a secret. It may have been copied from something that was shown."""
        text = canonical(data)
        if MASK not in text:
            return
        marker = token_hex(8)
        marked = text.replace(MASK, marker)
        if canonical(self.masked(json.loads(marked))).count(marker) < marked.count(marker):
            raise invalid(
                f"Nothing ran: {MASK} stands for a secret that you were not shown. Send the real one, or ask."
            )

    @cached_property
    def has_secrets(self) -> bool:
        """Whether any argument is a secret, or has one for its default."""
        return any(is_secret(node) or SECRET_DEFAULT in node for node in self._nodes)

    def schema_for_forms(self) -> JsonObject:
        """Give the schema with `writeOnly` on every secret, by which a form knows to hide it and not to store it."""
        return unmarked(transform(self._marked, lambda node: node | {"writeOnly": True} if is_secret(node) else node))

    def values(self, data: JsonObject) -> Values:
        """Make new values from arguments that have been checked."""
        return self.check(data, [])[1]

    def generated_defaults(self, data: JsonObject, values: Values) -> GeneratedDefaults:
        """List the defaults that factories made for `values`."""
        if not (self._builder and self.factory_fields):
            return ()
        return generated_defaults(self._marked, self._builder.wire_names, self.values, data, values)

    def normal_form(self, data: JsonObject, values: Values, defaults: Mapping[str, Any], detail: Detail) -> NormalForm:
        """Write checked arguments as text that is equal for equal calls. `data` may have masks for its secrets."""
        return normal_form(data, values, defaults, self._builder, detail)

    def same(self, ours: JsonObject, theirs: JsonObject) -> bool:
        """Tell whether both give equal values, leaving aside what a factory makes for both."""
        if canonical(ours) == canonical(theirs):
            return True
        try:
            values = self.values(ours)
            return values == self.values(completed(theirs, self.generated_defaults(ours, values)))
        except ToolError:
            return False

    def _validate(self, data: JsonObject, text: bytes) -> Values:
        try:
            values: Values = self._builder.build(text) if self._builder else from_json(text)
        except ValidationError as error:
            faults = error.errors(include_url=False)[:MAX_PROBLEMS]
            problems = [self._problem(fault["loc"], fault["msg"], fault["input"]) for fault in faults]
            # pydantic's error quotes its input, and a cause ends up in logs.
            raise self._refusal(problems, data) from (None if self.has_secrets else error)
        # Where the schema takes any key, another spelling would set a parameter behind the back of its policies.
        respelt = self._builder.other_spellings.intersection(data) if self._builder else ()
        taken = self._hidden.intersection(values).union(respelt)
        if taken:
            raise invalid(f"Invalid arguments: {min(taken)} cannot be set.", " Send the whole call again without it.")
        if self.by_schema and not self.by_schema.is_valid(data):
            errors = islice(self.by_schema.iter_errors(data), MAX_PROBLEMS)
            raise self._refusal([self._problem(e.instance_path, e.message, e.instance) for e in errors], data)
        return values

    @cached_property
    def by_schema(self) -> Any:
        """A JSON Schema validator, where pydantic is absent or not enough."""
        if self._builder and not (self._builder.is_loose or any(map(_pydantic_is_looser, self._nodes))):
            return None
        try:
            return compile_schema(self.schema, formats=not self._builder)
        except DefinitionError:
            if self._builder:
                return None  # A pattern in Python's own dialect, say. pydantic still enforces it.
            raise

    @cached_property
    def _fast_path(self) -> Callable[[bytes], Any] | None:
        return fast_path(self._builder.core_schema, self._shape) if self._builder else None

    @cached_property
    def _decimals(self) -> bool:
        return bool(self._builder) and any(node.get("format") == "decimal" for node in self._nodes)

    @cached_property
    def _conformer(self) -> Conformer:
        return Conformer(self._marked, self._decimals, self._show)

    def _show(self, value: Any) -> str:
        return kind_of(value) if self.has_secrets else brief(value)

    def _problem(self, path: Iterable[str | int], message: str, value: Any) -> Note:
        return tuple(path), f"{message[:200]}; got {self._show(value)}"

    def _refusal(self, problems: list[Note], sent: JsonObject) -> ToolError:
        return refusal(problems, sent, self._is_secret, self._shape)

    def _is_secret(self, name: str, value: Any) -> bool:
        return has_secret_name(name, value) or self.masked({name: value}) != {name: value}


def _pydantic_is_looser(node: JsonObject) -> bool:
    """Tell whether pydantic takes more than a node allows.

    Where one member of a union refuses a value, pydantic lets the next drop keys or convert it. It also reads the key
    "01" as 1.
    """
    members = [
        option for option in node.get("anyOf", ()) if option.get("type") != "null" and option.get("format") != "decimal"
    ]
    return len(members) > 1 or not {"pattern", "enum"}.isdisjoint(node.get("propertyNames", ()))
