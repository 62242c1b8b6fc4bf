"""Fits parsed arguments to their schema's shape.

A wrong call must never run, and pydantic alone would let some through: it drops unknown keys, and turns `true` into 1
and `"2024"` into 1970. So this pass refuses wrong types and unknown keys, repairs what has one possible meaning, and
undoes what a dialect rewrote. Constraints, such as bounds and patterns, are the validator's. Nearly all values fit as
they are, and for those the pass builds nothing: its functions return None.
"""

import json
import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from toolrail.errors import ToolError
from toolrail.schema.flat import KINDS
from toolrail.schema.names import aliased_names
from toolrail.schema.shapes import TIME_EXAMPLES, Form, Shape, is_numeric
from toolrail.schema.validation.parse import MAX_DEPTH, TOO_DEEP, invalid, parse_json
from toolrail.schema.validation.problems import MAX_PROBLEMS, Note, brief, expected, likely_choice
from toolrail.spec import JsonObject
from toolrail.utils.checks import nearest


@dataclass(slots=True)
class Fit:
    """A fit says how a value can be made to fit, or why it cannot. Its paths are relative to that value."""

    value: Any
    problems: list[Note] = field(default_factory=list)
    repairs: list[Note] = field(default_factory=list)
    conversions: list[Note] = field(default_factory=list)
    """Another valid way to write the value was undone. In a union, that counts for more than a repair."""

    def adopt(self, step: str | int, child: "Fit") -> Any:
        """Take over the notes of the member at `step`, and give that member's new value."""
        self.problems += [((step, *path), text) for path, text in child.problems[:MAX_PROBLEMS]]
        self.repairs += [((step, *path), text) for path, text in child.repairs]
        self.conversions += [((step, *path), text) for path, text in child.conversions]
        return child.value


UnionFits = dict[tuple[int, Shape], tuple[Any, Fit | None]]
"""What each union made of each value in one call. Without it, each level of a recursive union multiplies the work."""

_OTHER_KIND = Fit(None)
"""The value is not of a form's kind at all, or has no place in it."""


class Conformer:
    """Fits values to the shapes of one schema. `show` writes a refused value for the model."""

    def __init__(self, root: JsonObject, decimals: bool, show: Callable[[Any], str]) -> None:
        self._root = root
        self._decimals = decimals
        self._show = show

    @cached_property
    def _real_names(self) -> dict[str, str]:
        return aliased_names(self._root)

    def fit(self, value: Any, shape: Shape, depth: int, seen: UnionFits) -> Fit | None:
        """Give None for a value that fits as it is, or else its `Fit`. One that is too deep raises `ToolError`."""
        kind = type(value)
        form = shape.containers.get(kind)
        if form:
            return self._object(value, form, depth, seen) if kind is dict else self._array(value, form, depth, seen)
        if kind is not dict and kind is not list:
            fits = shape.scalars.get(kind)
            return None if fits and fits(value) else self._choose(value, shape, depth, seen)
        key = (id(value), shape)
        if key not in seen:
            seen[key] = value, self._choose(value, shape, depth, seen)  # The value is kept, so its id stays its own.
        return seen[key][1]

    def _object(self, value: JsonObject, form: Form, depth: int, seen: UnionFits) -> Fit | None:
        if depth > MAX_DEPTH:
            raise invalid(TOO_DEEP)
        fit = self._keys(value, form) if form.has_special_keys else None
        members = fit.value if fit else value
        tests, changes = form.member_tests or form.find_member_tests(), None
        for name, item in members.items():
            fits = tests[name].get(type(item)) if name in tests else None
            if fits and fits(item):
                continue
            shape = form.properties.get(name, form.extra)
            change = self.fit(item, shape, depth + 1, seen) if shape else _OTHER_KIND
            if change:
                changes = changes or {}
                changes[name] = change
        if changes or not (len(members) == form.full_size or members.keys() >= form.required_names):
            return _apply(changes or {}, fit or Fit(dict(value)), form)
        return fit

    def _keys(self, value: JsonObject, form: Form) -> Fit | None:
        """Check an object's keys, and give each its real name."""
        fit = Fit({})
        is_by_time = form.keys and all(each.format in TIME_EXAMPLES for each in form.keys.forms)
        for key, item in value.items():
            name = self._name(key, form)
            if name in fit.value:
                fit.problems.append(((name,), "given twice"))
            elif form.keys and is_by_time and is_numeric(name):
                fit.problems.append(((name,), f"expected a key that is {expected(form.keys)}"))
            elif name != key:
                fit.conversions.append(((name,), f"read the key {key!r} as this name"))
            fit.value[name] = item
        return fit if fit.problems or fit.conversions else None

    def _name(self, key: str, form: Form) -> str:
        """Give the property that a provider's stand-in means, or the name of the enum member whose value `key` is."""
        if form.has_aliases and self._real_names.get(key) in form.properties:
            return self._real_names[key]
        for keys in form.keys.forms if form.keys else ():
            for name, member in zip(keys.choices or (), keys.enum_values, strict=False):
                if key == json.dumps(member):
                    return str(name)
        return key

    def _array(self, value: list[Any], form: Form, depth: int, seen: UnionFits) -> Fit | None:
        if depth > MAX_DEPTH:
            raise invalid(TOO_DEEP)
        fit, prefix, items = None, form.prefix, form.items
        row = None if prefix else items.containers.get(dict)
        for index, item in enumerate(value):
            if row and type(item) is dict:  # Long lists are mostly of objects, and this spares each a call.
                change = self._object(item, row, depth + 1, seen)
            else:
                change = self.fit(item, prefix[index] if index < len(prefix) else items, depth + 1, seen)
            if change:
                fit = fit or Fit(list(value))
                fit.value[index] = fit.adopt(index, change)
                if len(fit.problems) >= MAX_PROBLEMS:
                    break
        if form.is_set and len(set(map(repr, value))) < len(value):  # pydantic would drop one in silence.
            return _problem("has an item twice; send each once")
        return fit

    def _choose(self, value: Any, shape: Shape, depth: int, seen: UnionFits) -> Fit | None:
        """Find the one form that the value means."""
        if isinstance(value, Decimal):
            if any(form.format == "decimal" and "string" in form.types for form in shape.forms):
                return Fit(str(value))
            return self.fit(float(value), shape, depth, seen) or Fit(float(value))
        if isinstance(value, str) and shape.mixes_text_and_time and value.strip() and is_numeric(value):
            return _problem(f"{self._show(value)} could be text or a time; send a full date, or more than digits")
        fits = []
        for form in shape.forms:
            fit = self._as(value, form, depth, seen)
            if fit is not _OTHER_KIND:
                if fit is None or not (fit.problems or fit.repairs or fit.conversions):
                    return fit
                fits.append(fit)
        if not fits:
            decoded = self._decode(value, shape, depth, seen) if isinstance(value, str) else None
            choice = likely_choice(value, shape)
            hint = f". Did you mean {brief(choice)}?" if choice else ""
            return decoded or _problem(f"expected {expected(shape)}, got {self._show(value)}{hint}")
        good = [fit for fit in fits if not fit.problems]
        if not good:
            joined = self._across_branches(value, shape, depth, seen) if isinstance(value, dict) else None
            return joined or min(fits, key=lambda fit: (_misses_a_tag(fit), len(fit.problems)))
        good = [fit for fit in good if not fit.repairs] or good
        if any(fit.value != good[0].value for fit in good[1:]):
            return _problem(f"could mean more than one thing; send exactly {expected(shape)}")
        return good[0]

    def _as(self, value: Any, form: Form, depth: int, seen: UnionFits) -> Fit | None:
        """Fit a container to one form, or convert a scalar that fits none as it is."""
        if isinstance(value, dict):
            if "object" in form.types:
                return self._object(value, form, depth, seen)
            return self._unwrap_tuple(value, form, depth, seen)
        if isinstance(value, list):
            if "array" in form.types:
                return self._array(value, form, depth, seen)
            return self._unwrap_map(value, form, depth, seen)
        if isinstance(value, str) and form.content and "string" in form.types:
            return self._content(value, form.content, depth, seen)
        return _convert(value, form)

    def _across_branches(self, value: JsonObject, shape: Shape, depth: int, seen: UnionFits) -> Fit | None:
        """Fit an object that satisfies several branches at once, each of which lists only some of its keys."""
        fitting = []
        for form in shape.forms:
            if "object" in form.types and form.extra is None and form.is_closed_by_default:
                part = {key: item for key, item in value.items() if self._name(key, form) in form.properties}
                fit = self._object(part, form, depth, seen)
                if not fit or not fit.problems:
                    fitting.append(form)
        if len(fitting) < 2:
            return None
        joined = copy(fitting[0])
        joined.properties = {name: child for form in reversed(fitting) for name, child in form.properties.items()}
        joined.has_aliases = joined.has_special_keys = any(form.has_aliases for form in fitting)
        joined.full_size = None
        return self._object(value, joined, depth, seen) or Fit(value)

    def _content(self, text: str, shape: Shape, depth: int, seen: UnionFits) -> Fit | None:
        """Check a string that is declared to hold JSON as closely as the rest, but never change it."""
        try:
            fit = self.fit(parse_json(text.encode(), [], self._decimals, repair=False)[0], shape, depth, seen)
        except ToolError:
            return _problem(f"expected a string that holds valid JSON, got {self._show(text)}")
        if fit and not fit.problems and (fit.repairs or fit.conversions):
            return _problem(f"expected a string whose JSON fits its schema exactly, got {self._show(text)}")
        return fit and Fit(text, fit.problems)

    def _unwrap_tuple(self, value: JsonObject, form: Form, depth: int, seen: UnionFits) -> Fit:
        """Read `{"item_0": a, "item_1": b}`, which is a tuple in a strict dialect."""
        names = [f"item_{index}" for index in range(len(value))]
        if not (form.prefix and value and value.keys() == set(names)):
            return _OTHER_KIND
        items = [value[name] for name in names]
        return _converted(self._array(items, form, depth, seen) or Fit(items), "read numbered items as an array")

    def _unwrap_map(self, pairs: list[Any], form: Form, depth: int, seen: UnionFits) -> Fit:
        """Read `[{"key": k, "value": v}]`, which is a map in a strict dialect."""
        if "object" not in form.types or form.extra is None or form.properties:
            return _OTHER_KIND
        if not all(isinstance(pair, dict) and pair.keys() == {"key", "value"} for pair in pairs):
            return _OTHER_KIND
        keys = [pair["key"] for pair in pairs]
        if any(key is None or isinstance(key, dict | list) for key in keys):
            return _OTHER_KIND
        names = [str(key).lower() if isinstance(key, bool) else str(key) for key in keys]
        if len(set(names)) < len(names):
            return _problem("a key is given twice")
        entries = {name: pair["value"] for name, pair in zip(names, pairs, strict=True)}
        return _converted(self._object(entries, form, depth, seen) or Fit(entries), "read key-value pairs as an object")

    def _decode(self, text: str, shape: Shape, depth: int, seen: UnionFits) -> Fit | None:
        """Fit a value that was sent as a string which holds its JSON: `"7"`, `"true"`, `"[1, 2]"`."""
        try:
            decoded, _ = parse_json(text.encode(), [], self._decimals)
        except ToolError:
            return None
        if isinstance(decoded, str) or (decoded is None and text != "null"):
            return None
        if is_numeric(text) and any(form.format in TIME_EXAMPLES for form in shape.forms):
            return None  # "20300131" may be meant as the date.
        fit = self.fit(decoded, shape, depth, seen) or Fit(decoded)
        if fit.problems and not isinstance(decoded, dict | list):
            return None
        repair = ((), f"read a string as the {KINDS.get(type(decoded), 'number')} that it holds")
        return Fit(fit.value, fit.problems, [repair, *fit.repairs], fit.conversions)


def _apply(changes: dict[str, Fit], fit: Fit, form: Form) -> Fit:
    """Lay its members' changes over an object, and note what it lacks."""
    for name, change in changes.items():
        if len(fit.problems) >= MAX_PROBLEMS:
            return fit
        if change is _OTHER_KIND:
            fit.problems.append(((name,), f"unknown name. {nearest(name, list(form.properties))}"))
        elif fit.value[name] is None and name in form.properties and name not in form.required_names:
            fit.repairs.append(((name,), "left out a null, so the default applies"))
            del fit.value[name]
        else:
            fit.value[name] = fit.adopt(name, change)
    fit.problems += [((name,), "required, but missing") for name in form.required if name not in fit.value]
    return fit


def _convert(value: Any, form: Form) -> Fit:
    """Turn a scalar into the one value of `form` that it can mean."""
    for name, member in zip(form.choices or (), form.enum_values, strict=False):
        if value == member and isinstance(value, bool) == isinstance(member, bool):
            return _converted(Fit(name), "read an enum's value as its name")
    if isinstance(value, float) and math.isfinite(value) and value.is_integer() and abs(value) < 2**53:
        fits = form.scalars.get(int)
        if fits and fits(int(value)):
            return _converted(Fit(int(value)), "read a whole number as an integer")
    elif isinstance(value, str) and "string" in form.types:
        if form.converts_time(value):
            return _converted(Fit(value), "took a date and its midnight for the same")
        alike = [choice for choice in form.choices or () if isinstance(choice, str) and choice.lower() == value.lower()]
        if len(alike) == 1:
            return Fit(alike[0], repairs=[((), "corrected the letter case")])
    return _OTHER_KIND


def _converted(fit: Fit, how: str) -> Fit:
    fit.conversions.append(((), how))
    return fit


def _misses_a_tag(fit: Fit) -> bool:
    """In a union of objects, the member whose tag matches is the one to complain about."""
    return any(len(path) == 1 and text.startswith("expected exactly") for path, text in fit.problems)


def _problem(text: str) -> Fit:
    return Fit(None, [((), text)])
