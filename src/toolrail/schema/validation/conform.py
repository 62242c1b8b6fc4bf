"""Fit parsed arguments to their schema's shape.

One pass refuses wrong types and unknown keys, repairs what has one possible meaning, and undoes what a dialect
rewrote. Constraints, such as bounds and patterns, are the validator's.
"""

import math
import re
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from toolrail.checks import nearest
from toolrail.errors import ToolError
from toolrail.schema.names import schema_aliases
from toolrail.schema.shapes import Form, Shape
from toolrail.schema.validation.parse import brief, parse_json
from toolrail.spec import JsonObject

MAX_PROBLEMS = 5

Path = tuple[str | int, ...]
Note = tuple[Path, str]

_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", type(None): "null"}
_TIME_EXAMPLES = {"date-time": "2030-01-31T09:30:00Z", "date": "2030-01-31", "time": "09:30:00", "duration": "PT1H30M"}
_MAX_FLOAT = sys.float_info.max
_NUMERIC = re.compile(r"\s*[-+]?[\d_]*\.?\d*([eE][-+]?\d+)?\s*")


@dataclass(slots=True)
class Fit:
    """How a value fits a shape. Paths are relative to that value."""

    value: Any
    problems: list[Note] = field(default_factory=list)
    repairs: list[Note] = field(default_factory=list)
    unwrapped: bool = False
    """A dialect's wire form was undone."""

    def adopt(self, step: str | int, child: "Fit") -> Any:
        if child.problems or child.repairs:
            self.problems += [((step, *path), text) for path, text in child.problems[:MAX_PROBLEMS]]
            self.repairs += [((step, *path), text) for path, text in child.repairs]
        self.unwrapped |= child.unwrapped
        return child.value


def conform(value: JsonObject, shape: Shape, decimals: bool) -> Fit:
    return _Pass(shape.root, decimals).fit(value, shape)


def describe(note: Note) -> str:
    path, text = note
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path).removeprefix(".")
    return f"{place}: {text}" if place else text


class _Pass:
    def __init__(self, root: JsonObject, decimals: bool) -> None:
        self.root = root
        self.decimals = decimals
        # Without this, each level of a recursive union would multiply the work. Values are kept so ids stay theirs.
        self.seen: dict[tuple[int, Shape], tuple[Any, Fit]] = {}

    @cached_property
    def real_names(self) -> dict[str, str]:
        return {alias: name for name, alias in schema_aliases(self.root).items()}

    def fit(self, value: Any, shape: Shape) -> Fit:
        if len(shape.forms) == 1 or not isinstance(value, dict | list):
            return self._choose(value, shape)
        if (key := (id(value), shape)) not in self.seen:
            self.seen[key] = value, self._choose(value, shape)
        return self.seen[key][1]

    def _choose(self, value: Any, shape: Shape) -> Fit:
        if isinstance(value, Decimal) and any(
            form.format == "decimal" and "string" in form.types for form in shape.forms
        ):
            return Fit(str(value))
        if isinstance(value, str) and len(shape.forms) > 1 and _is_text_or_timestamp(value, shape):
            return _problem(f"{brief(value)} could be text or a time; send a full date, or more than digits")
        fits = []
        for form in shape.forms:
            if fit := self._as(value, form):
                if not (fit.problems or fit.repairs or fit.unwrapped):
                    return fit
                fits.append(fit)
        if not fits:
            return self._decode(value, shape) or _problem(f"expected {_expected(shape)}, got {_shown(value)}")
        good = [fit for fit in fits if not fit.problems]
        if not good:
            return min(fits, key=lambda fit: (_misses_a_tag(fit), len(fit.problems)))
        good = [fit for fit in good if not fit.repairs] or good
        if any(fit.value != good[0].value for fit in good[1:]):
            return _problem(f"could mean more than one thing; send exactly {_expected(shape)}")
        return good[0]

    def _as(self, value: Any, form: Form) -> Fit | None:
        """None if the value is not of this form's kind at all."""
        kind = _KINDS.get(type(value), "number")
        if kind == "object" and "object" not in form.types and form.prefix:
            return self._unwrap_tuple(value, form)
        if kind == "array" and "array" not in form.types and "object" in form.types:
            return self._unwrap_map(value, form)
        if kind == "number":
            value = float(value)
            if not math.isfinite(value):
                return None
            if "number" not in form.types and value.is_integer() and abs(value) < 2**53:
                kind, value = "integer", int(value)
        if kind not in form.types and not (kind == "integer" and "number" in form.types and abs(value) <= _MAX_FLOAT):
            return None
        if kind == "object":
            return self._object(value, form)
        if kind == "array":
            return self._array(value, form)
        if form.choices is not None:
            return _choice(value, form.choices)
        if kind == "string" and form.format in _TIME_EXAMPLES and _NUMERIC.fullmatch(value[:100]):
            return None  # pydantic would read it as seconds since 1970.
        return self._content(value, form.content) if kind == "string" and form.content else Fit(value)

    def _content(self, text: str, shape: Shape) -> Fit:
        """A string that is declared to hold JSON. It is checked as closely as the rest, but never changed."""
        try:
            fit = self.fit(parse_json(text.encode(), [], self.decimals, repair=False), shape)
        except ToolError:
            return _problem(f"expected a string that holds valid JSON, got {brief(text)}")
        if not fit.problems and (fit.repairs or fit.unwrapped):
            return _problem(f"expected a string whose JSON fits its schema exactly, got {brief(text)}")
        return Fit(text, fit.problems)

    def _object(self, value: JsonObject, form: Form) -> Fit:
        fit = Fit({})
        for key, item in value.items():
            name = self.real_names[key] if form.has_aliases and self.real_names.get(key) in form.properties else key
            if name != key and name in value:
                fit.problems.append(((name,), "given twice"))
            elif (shape := form.properties.get(name, form.extra)) is None:
                fit.problems.append(((name,), f"unknown name. {nearest(name, list(form.properties))}"))
            elif item is None and not shape.takes_null and name in form.properties and name not in form.required:
                fit.repairs.append(((name,), "left out a null, so the default applies"))
            elif form.keys and _is_timestamp(name, form.keys):
                fit.problems.append(((name,), f"expected a key that is {_expected(form.keys)}"))
            else:
                fit.value[name] = fit.adopt(name, self.fit(item, shape))
            if len(fit.problems) >= MAX_PROBLEMS:
                return fit
        fit.problems += [((name,), "required, but missing") for name in form.required if name not in fit.value]
        return fit

    def _array(self, value: list[Any], form: Form) -> Fit:
        fit = Fit([])
        for index, item in enumerate(value):
            shape = form.prefix[index] if index < len(form.prefix) else form.items
            fit.value.append(fit.adopt(index, self.fit(item, shape)))
            if len(fit.problems) >= MAX_PROBLEMS:
                break
        return fit

    def _unwrap_tuple(self, value: JsonObject, form: Form) -> Fit | None:
        names = [f"item_{index}" for index in range(len(value))]
        if not value or value.keys() != set(names):
            return None
        fit = self._array([value[name] for name in names], form)
        fit.unwrapped = True
        return fit

    def _unwrap_map(self, pairs: list[Any], form: Form) -> Fit | None:
        if form.extra is None or form.properties:
            return None
        if not all(isinstance(pair, dict) and pair.keys() == {"key", "value"} for pair in pairs):
            return None
        keys = [pair["key"] for pair in pairs]
        if any(key is None or isinstance(key, dict | list) for key in keys):
            return None
        names = [str(key).lower() if isinstance(key, bool) else str(key) for key in keys]
        if len(set(names)) < len(names):
            return _problem("a key is given twice")
        fit = self._object({name: pair["value"] for name, pair in zip(names, pairs, strict=True)}, form)
        fit.unwrapped = True
        return fit

    def _decode(self, value: Any, shape: Shape) -> Fit | None:
        """A value that was sent as a string which holds its JSON: `"7"`, `"true"`, `"[1, 2]"`."""
        if not isinstance(value, str):
            return None
        try:
            decoded = parse_json(value.encode(), [], self.decimals)
        except ToolError:
            return None
        if isinstance(decoded, str) or (decoded is None and value != "null"):
            return None
        fit = self.fit(decoded, shape)
        if fit.problems and not isinstance(decoded, dict | list):
            return None
        repair = ((), f"read a string as the {_KINDS.get(type(decoded), 'number')} that it holds")
        return Fit(fit.value, fit.problems, [repair, *fit.repairs], fit.unwrapped)


def _choice(value: Any, choices: list[Any]) -> Fit | None:
    if any(value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in choices):
        return Fit(value)
    if isinstance(value, str):
        alike = [choice for choice in choices if isinstance(choice, str) and choice.lower() == value.lower()]
        if len(alike) == 1:
            return Fit(alike[0], repairs=[((), "corrected the letter case")])
    return None


def _is_timestamp(key: str, keys: Shape) -> bool:
    return all(form.format in _TIME_EXAMPLES for form in keys.forms) and bool(_NUMERIC.fullmatch(key[:100]))


def _is_text_or_timestamp(value: str, shape: Shape) -> bool:
    """For `datetime | str`, pydantic would make "2024" a moment in 1970."""
    is_time = [form.format in _TIME_EXAMPLES for form in shape.forms if "string" in form.types and not form.choices]
    return any(is_time) and not all(is_time) and bool(value.strip() and _NUMERIC.fullmatch(value[:100]))


def _misses_a_tag(fit: Fit) -> bool:
    """In a union of objects, the member whose tag matches is the one to complain about."""
    return any(len(path) == 1 and text.startswith("expected exactly") for path, text in fit.problems)


def _problem(text: str) -> Fit:
    return Fit(None, [((), text)])


def _shown(value: Any) -> str:
    return str(value)[:50] if isinstance(value, Decimal) else brief(value)


def _expected(shape: Shape) -> str:
    def name(form: Form) -> str:
        if form.choices is not None:
            listed = ", ".join(to_json(choice).decode()[:50] for choice in form.choices[:20])
            return (
                f"exactly {listed}"
                if len(form.choices) == 1
                else f"one of {listed}{', ...' * (len(form.choices) > 20)}"
            )
        if form.format in _TIME_EXAMPLES:
            return f"a {form.format} such as {_TIME_EXAMPLES[form.format]}"
        return " or ".join(form.types)

    return " or ".join(list(dict.fromkeys(map(name, shape.forms)))[:20]) or "no value"
