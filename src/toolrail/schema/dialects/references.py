"""Moves the targets of `$ref`: into `$defs`, or into the place that refers to them."""

import json
import re
from collections.abc import Container

from toolrail.schema.flat import flatten
from toolrail.schema.walk import map_children, resolve, transform
from toolrail.spec import JsonObject

DEFINITIONS = "#/$defs/"
INLINE_CHARACTERS = 20_000
INLINE_DEPTH = 16


def definition_name(reference: str, taken: Container[str]) -> str:
    """Find a free name under `$defs` for what `reference` points at."""
    name = stem = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2].strip("#"), flags=re.ASCII) or "Arguments"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}{number}"
    return name


def gather(root: JsonObject) -> JsonObject:
    """Copy a schema with each reference pointing at an entry of `$defs`, so that all else can be moved or renamed."""
    names: dict[str, str] = {}
    definitions: JsonObject = {}
    todo: list[str] = []

    def repoint(node: JsonObject) -> JsonObject:
        reference = node.get("$ref")
        if reference is not None:
            if reference not in names:
                names[reference] = definition_name(reference, definitions)
                definitions[names[reference]] = None
                todo.append(reference)
            node["$ref"] = DEFINITIONS + names[reference]
        return node

    def rewrite(node: JsonObject | bool) -> JsonObject:
        body = flatten(node, root) if isinstance(node, bool) else node
        return transform({key: value for key, value in body.items() if key not in ("$defs", "definitions")}, repoint)

    gathered = rewrite(root)
    while todo:
        reference = todo.pop()
        definitions[names[reference]] = rewrite(resolve(reference, root))
    return gathered | {"$defs": definitions} if definitions else gathered


class Inliner:
    """Puts targets in place of references, up to a budget, since a few lines of them can stand for gigabytes.

    A reference that is recursive, or past the budget, stays.
    """

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._characters_left = INLINE_CHARACTERS

    def inline(self, node: JsonObject, inside: tuple[str, ...] = ()) -> JsonObject:
        """Copy `node` with as few references as the budget allows."""
        if self._affords(node.get("$ref"), inside):
            node, inside = flatten(node, self._root), (*inside, node["$ref"])
        return map_children(node, lambda child: self.inline(child, inside))

    def _affords(self, reference: str | None, inside: tuple[str, ...]) -> bool:
        if reference is None or reference in inside or len(inside) >= INLINE_DEPTH or self._characters_left < 0:
            return False
        self._characters_left -= len(json.dumps(flatten({"$ref": reference}, self._root)))
        return self._characters_left >= 0
