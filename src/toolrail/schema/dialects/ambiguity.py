"""Finds unions whose members could be taken for one another once they are in their wire forms.

A strict dialect sends a map as a list of pairs, a tuple as an object, and null for what is left out. In a union, one
member's wire form may then be another member's plain one, and the tool would get a value that the model did not mean.
"""

from itertools import permutations

from toolrail.schema.dialects.subsets import Subset
from toolrail.schema.flat import Schema, always_sent, branches, constants, flatten, is_map, map_values, takes_other_keys
from toolrail.spec import JsonObject

MAX_COMPARISONS = 200_000
MAX_DEPTH = 8


class Ambiguity:
    """Answers for the unions of one schema. Where it cannot prove that two members differ, it says they may not."""

    def __init__(self, root: JsonObject, subset: Subset) -> None:
        self._root = root
        self._subset = subset
        self._comparisons = 0

    def within(self, union: JsonObject) -> bool:
        """Tell whether the wire form of one member might be read back as another member."""
        if self._subset.free_forms:
            return False
        members = [shape for shape in self._branches(union) if shape.get("type") in ("object", "array")]
        if len(members) < 2 or self._are_tagged(members) or not any(map(self._is_rewritten, members)):
            return False
        return any(self._passes_for(sent, other, 0) for sent, other in permutations(members, 2))

    def _are_tagged(self, members: list[JsonObject]) -> bool:
        """Tell whether one property's constants tell all members apart. This spares the work on each pair."""
        for name in set.intersection(*(set(always_sent(member, self._root)) for member in members)):
            tags = [constants(flatten(member["properties"][name], self._root)) for member in members]
            values = [repr(value) for tag in tags for value in tag or ()]
            if all(tags) and len(set(values)) == len(values):
                return True
        return False

    def _is_rewritten(self, shape: JsonObject) -> bool:
        """Tell whether any value of this shape looks different on the wire."""
        todo, seen = [shape], {}
        while todo:
            shape = todo.pop()
            if is_map(shape) or "prefixItems" in shape or self._nulled(shape):
                return True
            for child in (*shape.get("properties", {}).values(), shape.get("items", True)):
                if id(child) not in seen:
                    seen[id(child)] = child
                    todo += self._branches(child)
        return False

    def _overlap(self, sent: Schema, other: Schema, depth: int, *, nullable: bool = False) -> bool:
        others = self._branches(other) + [{"type": "null"}] * nullable
        return any(self._passes_for(ours, theirs, depth + 1) for ours in self._branches(sent) for theirs in others)

    def _passes_for(self, sent: JsonObject, other: JsonObject, depth: int) -> bool:
        """Tell whether some value of `sent`, in its wire form, fits `other` in its wire form or its plain one."""
        self._comparisons += 1
        if depth > MAX_DEPTH or self._comparisons > MAX_COMPARISONS or "type" not in sent or "type" not in other:
            return True
        if is_map(sent):
            if is_map(other):
                return self._overlap(map_values(sent), map_values(other), depth)
            return other.get("type") == "array"
        if _has_object_form(sent):
            return _has_object_form(other) and self._object_passes_for(_as_object(sent), _as_object(other), depth)
        if sent["type"] == "array":
            if other["type"] == "array":
                return self._overlap(sent.get("items", True), _any_item(other), depth)
            return is_map(other)
        if sent["type"] != other["type"] and {sent["type"], other["type"]} != {"integer", "number"}:
            return False
        ours, theirs = constants(sent), constants(other)
        return ours is None or theirs is None or any(value in theirs for value in ours)

    def _object_passes_for(self, sent: JsonObject, other: JsonObject, depth: int) -> bool:
        ours, theirs = sent.get("properties", {}), other.get("properties", {})
        if not _required(other) <= ours.keys():
            return False
        present = {name: ours[name] for name in always_sent(sent, self._root)}
        for name, value in (present | {name: _or_null(ours[name]) for name in self._nulled(sent)}).items():
            if name not in theirs and not takes_other_keys(other):
                return False
            expected = theirs[name] if name in theirs else map_values(other)
            if not self._overlap(value, expected, depth, nullable=name in theirs and name not in _required(other)):
                return False
        return True

    def _nulled(self, shape: JsonObject) -> set[str]:
        """Name the properties that are sent as null in place of being left out."""
        if self._subset.optional_properties:
            return set()
        return set(shape.get("properties", ())).difference(always_sent(shape, self._root))

    def _branches(self, node: Schema) -> list[JsonObject]:
        return branches(node, self._root)


def _required(shape: JsonObject) -> set[str]:
    return set(shape.get("required", ()))


def _or_null(node: Schema) -> JsonObject:
    return {"anyOf": [node, {"type": "null"}]}


def _any_item(shape: JsonObject) -> Schema:
    return {"anyOf": shape["prefixItems"]} if "prefixItems" in shape else shape.get("items", True)


def _as_object(shape: JsonObject) -> JsonObject:
    if shape["type"] == "object":
        return shape
    properties = {f"item_{index}": member for index, member in enumerate(shape["prefixItems"])}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _has_object_form(shape: JsonObject) -> bool:
    return shape["type"] == "object" or "prefixItems" in shape
