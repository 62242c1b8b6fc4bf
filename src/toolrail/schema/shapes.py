"""The forms that a value may take under a JSON Schema, with references and combinators worked out."""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import NoneType
from typing import Any

from toolrail.schema.marks import ENUM_VALUES, SECRET_DEFAULT, is_secret
from toolrail.schema.names import property_aliases
from toolrail.schema.walk import resolve
from toolrail.spec import JsonObject

MAX_FORMS = 1000
"""Past this many combinations a value is left to the validator, unrepaired."""

TIME_EXAMPLES = {"date-time": "2030-01-31T09:30:00Z", "date": "2030-01-31", "time": "09:30:00", "duration": "PT1H30M"}
KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    NoneType: "null",
}

ScalarTests = dict[type, Callable[[Any], object]]
"""For each Python type that may fit, a test of whether a value of that type does."""

_ANY = type  # Always true, and cheaper to call than a lambda.
_FITS_A_FLOAT = range(-int(sys.float_info.max), int(sys.float_info.max) + 1).__contains__
_NUMERIC = re.compile(r"\s*[-+]?[\d_]*\.?\d*([eE][-+]?\d+)?\s*")
_NEAR_TIMES = {"date-time": re.compile(r"\d{4}-\d\d-\d\d"), "date": re.compile(r"\d{4}-\d\d-\d\d.+")}
_ALL_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_ADDS_PROPERTIES = ("unevaluatedProperties", "dependentSchemas", "then", "else")


@dataclass(eq=False)
class Shape:
    """A subschema. Its forms are worked out on first use, which is what ends a recursive one."""

    node: Any
    root: JsonObject
    known: dict[int, "Shape"] = field(default_factory=dict)

    def child(self, node: Any) -> "Shape":
        return self.known.get(id(node)) or self.known.setdefault(id(node), Shape(node, self.root, self.known))

    @cached_property
    def forms(self) -> list["Form"]:
        return [Form(node, self) for node in self._expand(self.node, ())]

    @cached_property
    def scalars(self) -> ScalarTests:
        """Tests for the scalars that fit some form just as they are."""
        tests = {}
        for kind in KINDS:
            if each := [form.scalars[kind] for form in self.forms if kind in form.scalars]:
                tests[kind] = each[0] if len(each) == 1 else partial(_passes_any, each)
        if self.mixes_text_and_time:
            text = tests[str]
            tests[str] = lambda value: not (value.strip() and is_numeric(value)) and text(value)
        return tests

    @cached_property
    def containers(self) -> dict[type, "Form"]:
        """The form for a dict or a list, where only one takes containers and so there is no choice to make."""
        forms = [form for form in self.forms if "object" in form.types or "array" in form.types]
        return {kind: forms[0] for kind in (dict, list) if len(forms) == 1 and KINDS[kind] in forms[0].types}

    @cached_property
    def mixes_text_and_time(self) -> bool:
        """For `datetime | str`, pydantic would make "2024" a moment in 1970."""
        is_time = {form.format in TIME_EXAMPLES for form in self.forms if str in form.scalars and not form.choices}
        return len(is_time) == 2

    @cached_property
    def holds_secret(self) -> bool:
        """Whether a secret can be anywhere in a value of this shape."""
        reached, todo = {self}, [self]
        while todo:
            for form in todo.pop().forms:
                if form.is_secret or form.secret_defaults:
                    return True
                children = (*form.properties.values(), *form.prefix, form.items, form.extra, form.content)
                todo += (new := {child for child in children if child} - reached)
                reached |= new
        return False

    def _expand(self, node: Any, following: tuple[str, ...]) -> list[JsonObject]:
        if not isinstance(node, dict):
            return [] if node is False else [{}]
        factors = [self._expand(part, following) for part in node.get("allOf", ())]
        if isinstance(reference := node.get("$ref"), str) and reference not in following:
            factors.append(self._expand(resolve(reference, self.root), (*following, reference)))
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                factors.append([form for option in node[keyword] for form in self._expand(option, following)])
        forms = [node]
        for factor in factors:
            if len(forms) * len(factor) > MAX_FORMS:
                return [{}]
            forms = [_both(left, right) for left in forms for right in factor]
        return forms


class Form:
    """One alternative of a shape."""

    def __init__(self, node: JsonObject, shape: Shape) -> None:
        self.types = _types(node)
        self.choices: list[Any] | None = [node["const"]] if "const" in node else node.get("enum")
        self.enum_values: list[Any] = node.get(ENUM_VALUES, [])
        self.format: str | None = node.get("format")
        self.is_secret = is_secret(node)
        self.secret_defaults = [node["default"]] if SECRET_DEFAULT in node else []
        self.required: list[str] = node.get("required", [])
        self.properties = {name: shape.child(child) for name, child in node.get("properties", {}).items()}
        self.has_aliases = bool(property_aliases(self.properties))
        self.keys = shape.child(node["propertyNames"]) if "propertyNames" in node else None
        holds_json = node.get("contentMediaType") == "application/json" and "contentEncoding" not in node
        self.content = shape.child(node["contentSchema"]) if holds_json and "contentSchema" in node else None
        self.is_closed_by_default = "additionalProperties" not in node
        self.extra = None if (extra := _extra(node, shape)) is False else shape.child(extra)
        if self.extra is None:
            self.properties |= {name: shape.child(True) for name in self.required if name not in self.properties}
        items = node.get("items", True)
        self.prefix = [
            shape.child(item) for item in (items if isinstance(items, list) else node.get("prefixItems", ()))
        ]
        self.items = shape.child(True if isinstance(items, list) else items)
        self.is_set = node.get("uniqueItems") is True
        self.required_names = frozenset(self.required)
        self.full_size = len(self.properties) if self.extra is None else None
        """An object that has this many known keys lacks none."""
        self.has_special_keys = self.has_aliases or self.keys is not None
        self.scalars = self._scalar_tests()
        self.member_tests: dict[str, ScalarTests] = {}

    def find_member_tests(self) -> dict[str, ScalarTests]:
        """Fill in each property's `scalars`. It waits for the first object, as a property may be this very shape."""
        self.member_tests = {name: shape.scalars for name, shape in self.properties.items()}
        return self.member_tests

    def converts_time(self, text: str) -> bool:
        """Whether it is a date where a date and time is asked for, or the reverse. pydantic takes it for midnight."""
        return self.format in _NEAR_TIMES and _NEAR_TIMES[self.format].fullmatch(text) is not None

    def _scalar_tests(self) -> ScalarTests:
        tests: ScalarTests = {kind: _ANY for kind in (str, bool, int, NoneType) if KINDS[kind] in self.types}
        if "number" in self.types:
            tests = {int: _FITS_A_FLOAT, float: math.isfinite} | tests
        if self.choices is not None:
            # In Python True equals 1, and in JSON it does not.
            plain = [choice for choice in self.choices if not isinstance(choice, dict | list)]
            return {
                kind: {choice for choice in plain if isinstance(choice, bool) == (kind is bool)}.__contains__
                for kind in tests
            }
        if str in tests and self.format in TIME_EXAMPLES:
            # pydantic would read digits as seconds since 1970.
            tests[str] = lambda text: not (is_numeric(text) or self.converts_time(text))
        if self.content:
            tests.pop(str, None)
        return tests


def is_numeric(text: str) -> bool:
    return _NUMERIC.fullmatch(text[:100]) is not None


def _passes_any(tests: list[Callable[[Any], object]], value: Any) -> bool:
    return any(test(value) for test in tests)


def _types(node: JsonObject) -> tuple[str, ...]:
    declared = node.get("type", _ALL_TYPES)
    return (declared,) if isinstance(declared, str) else tuple(declared)


def takes_other_keys(node: JsonObject, *, is_root: bool = False) -> bool:
    """Whether an object may have keys that it does not list. One that lists some has to say so, or they are typos.

    At the root, an empty list of properties means a tool that takes nothing.
    """
    lists_properties = node.get("properties") or (is_root and "properties" in node)
    unsaid = not lists_properties or any(node.get(keyword) for keyword in _ADDS_PROPERTIES)
    return node.get("additionalProperties", unsaid) is not False or bool(node.get("patternProperties"))


def _extra(node: JsonObject, shape: Shape) -> Any:
    """The schema of keys that `properties` does not list, or False."""
    if patterns := node.get("patternProperties"):
        is_map = len(patterns) == 1 and not node.get("additionalProperties") and not node.get("properties")
        return next(iter(patterns.values())) if is_map else True
    return takes_other_keys(node, is_root=shape.node is shape.root) and node.get("additionalProperties", True)


def _both(left: JsonObject, right: JsonObject) -> JsonObject:
    """Enough of "both hold" to guide repairs. The validator has the last word."""
    merged = left | right
    if "properties" in left and "properties" in right:
        ours, theirs = left["properties"], right["properties"]
        merged["properties"] = (
            ours | theirs | {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        )
    if "required" in left and "required" in right:
        merged["required"] = list(dict.fromkeys(left["required"] + right["required"]))
    if "type" in left and "type" in right:
        ours, theirs = ({*_types(node), *["integer"] * ("number" in _types(node))} for node in (left, right))
        merged["type"] = [name for name in _ALL_TYPES if name in ours & theirs]
    return merged
