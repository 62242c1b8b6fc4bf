"""Works out the forms that a value may take under a JSON Schema.

A validator says only whether a value fits. To repair a value, or to mask the secrets in it, we must know what belongs
at each place in it. A `Shape` is the schema of one such place, and its `Form`s are the alternatives that are left once
references and unions are worked out. Forms only guide: they may allow more than the schema does, and the validator has
the last word.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from types import NoneType
from typing import Any

from toolrail.schema.flat import KINDS, Schema, constants, flatten, takes_other_keys, type_names
from toolrail.schema.marks import ENUM_VALUES, SECRET_DEFAULT, is_secret
from toolrail.schema.names import aliased_names, property_aliases
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK

MAX_FORMS = 1000
"""Past this many combinations a value is left to the validator, unrepaired."""

TIME_EXAMPLES = {"date-time": "2030-01-31T09:30:00Z", "date": "2030-01-31", "time": "09:30:00", "duration": "PT1H30M"}
ScalarTests = dict[type, Callable[[Any], object]]
"""For each Python type that may fit, a test of whether a value of that type does."""

_ANY = type  # Always true, and cheaper to call than a lambda.
_FITS_A_FLOAT = range(-int(sys.float_info.max), int(sys.float_info.max) + 1).__contains__
_NUMERIC = re.compile(r"\s*[-+]?[\d_]*\.?\d*([eE][-+]?\d+)?\s*")
_NEAR_TIMES = {"date-time": re.compile(r"\d{4}-\d\d-\d\d"), "date": re.compile(r"\d{4}-\d\d-\d\d.+")}
_ALL_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]


@dataclass(eq=False)
class Shape:
    """A shape is one subschema. Its forms are worked out on first use, which is what ends a recursive one."""

    node: Any
    root: JsonObject
    known: dict[int, "Shape"] = field(default_factory=dict)

    def child(self, node: Any) -> "Shape":
        """Give the one shape of a subschema."""
        return self.known.get(id(node)) or self.known.setdefault(id(node), Shape(node, self.root, self.known))

    @cached_property
    def forms(self) -> list["Form"]:
        alternatives = list(islice(_alternatives(self.node, self.root), MAX_FORMS + 1))
        return [Form(node, self) for node in (alternatives if len(alternatives) <= MAX_FORMS else [{}])]

    @cached_property
    def scalars(self) -> ScalarTests:
        """Tests for the scalars that fit some form just as they are."""
        tests = {}
        for kind in KINDS:
            each = [form.scalars[kind] for form in self.forms if kind in form.scalars]
            if each:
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
        return any(form.is_secret or form.secret_defaults for shape in self.within() for form in shape.forms)

    def within(self) -> Iterator["Shape"]:
        """Yield this shape, and that of each part of its values, once each."""
        reached, todo = {self}, [self]
        while todo:
            shape = todo.pop()
            yield shape
            for form in shape.forms:
                children = (*form.properties.values(), *form.prefix, form.items, form.extra, form.content)
                new = {child for child in children if child} - reached
                todo += new
                reached |= new


def _alternatives(node: Schema, root: JsonObject, inside: tuple[int, ...] = ()) -> Iterator[JsonObject]:
    """Yield one flat node for each way through a node's unions. `inside` holds the unions on the way here."""
    flat = flatten(node, root)
    if flat.get("enum") == []:
        return
    options = flat.pop("anyOf", None) or flat.pop("oneOf", None)
    if options is None:
        yield flat
    elif id(options) in inside:  # A member extends its own union, as `Cat` does `Pet`. It has been chosen already.
        yield from _alternatives(flat, root, inside)
    else:
        for option in options:
            yield from _alternatives({"allOf": [flat, option]}, root, (*inside, id(options)))


class Form:
    """A form is one alternative of a shape, with the shape of each of its parts."""

    def __init__(self, node: JsonObject, shape: Shape) -> None:
        self.types = type_names(node.get("type", _ALL_TYPES))
        self.choices = constants(node)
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
        extra = _extra(node, shape)
        self.extra = None if extra is False else shape.child(extra)
        if self.extra is None:
            self.properties |= {name: shape.child(True) for name in self.required if name not in self.properties}
        self.prefix = [shape.child(item) for item in node.get("prefixItems", ())]
        self.items = shape.child(node.get("items", True))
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
        """Tell whether a date stands where a date and time is asked for, or the reverse. pydantic assumes midnight."""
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


def _extra(node: JsonObject, shape: Shape) -> Any:
    """Give the schema of the keys that `properties` does not list, or False if there may be none."""
    patterns = node.get("patternProperties")
    if patterns:
        is_map = len(patterns) == 1 and not node.get("additionalProperties") and not node.get("properties")
        return next(iter(patterns.values())) if is_map else True
    return takes_other_keys(node, is_root=shape.node is shape.root) and node.get("additionalProperties", True)


def member_shapes(forms: list[Form], key: str) -> list[Shape]:
    """Give the shapes that an object's member may have: those of its name, or else those of any other key."""
    named = [form.properties[key] for form in forms if key in form.properties]
    return named or [form.extra for form in forms if form.extra]


def item_shapes(forms: list[Form], index: int) -> list[Shape]:
    """Give the shapes that an array's item may have."""
    return [form.prefix[index] if index < len(form.prefix) else form.items for form in forms]


def mask(value: Any, shapes: list[Shape]) -> Any:
    """Copy a value with `MASK` wherever one of `shapes` has a secret.

    The value need not be valid. A part that has no place in a shape with secrets may be a misplaced one, and is masked.
    """
    forms = [form for shape in shapes if shape.holds_secret for form in shape.forms]
    if not forms or value is None:
        return value
    if any(form.is_secret or value in form.secret_defaults for form in forms):
        return MASK
    objects = [form for form in forms if "object" in form.types]
    arrays = [form for form in forms if "array" in form.types]
    if isinstance(value, dict) and objects:
        real_names = aliased_names(shapes[0].root) if any(form.has_aliases for form in forms) else {}
        return {key: _mask_member(item, real_names.get(key) or key, objects) for key, item in value.items()}
    if isinstance(value, list) and arrays:
        return [mask(item, item_shapes(arrays, index)) for index, item in enumerate(value)]
    return value if any(type(value) in form.scalars for form in forms) else MASK


def _mask_member(value: Any, name: str, forms: list[Form]) -> Any:
    places = (form.properties.get(name, form.extra) for form in forms)
    shapes = [shape for shape in places if shape]
    return mask(value, shapes) if shapes else MASK
