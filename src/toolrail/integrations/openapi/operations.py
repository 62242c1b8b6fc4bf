"""The operations that a document lists, and which of them a path leads to."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from operator import gt
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.schemas import follow
from toolrail.spec import JsonObject

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

_METHODS = ("get", "head", "options", "put", "delete", "post", "patch", "trace")


@dataclass(frozen=True)
class Operation:
    """What an `include` test is given."""

    name: str
    """The tool's name: the prefix and the `operationId`, or else one made of the method and the path."""
    method: str
    """In capitals."""
    path: str
    tags: tuple[str, ...]
    definition: JsonObject = field(repr=False, compare=False)
    """The document's Operation Object, with the parameters and servers of its path."""

    @property
    def description(self) -> str:
        texts = (str(self.definition.get(key) or "").strip() for key in ("summary", "description"))
        text = "\n\n".join(dict.fromkeys(filter(None, texts))) or str(self)
        return f"Deprecated. {text}" if self.definition.get("deprecated") else text

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the paths that may lead here. Many servers ignore letter case and a final slash."""
        literals = PLACEHOLDER.split(self.path.rstrip("/"))[::2]
        return re.compile("[^/]+".join(map(re.escape, literals)) + "/*", re.IGNORECASE)

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


def operations_of(root: JsonObject, prefix: str) -> tuple[list[Operation], dict[str, str]]:
    """The operations in the document's order, and each path that cannot be read, with the reason."""
    operations, unreadable = [], {}
    for path, item in root["paths"].items():
        if path.startswith("x-"):
            continue
        try:
            item = follow(item, root)
            operations += [_operation(path, method, item, root, prefix) for method in item if method in _METHODS]
        except DefinitionError as error:
            unreadable[path] = str(error)
    return operations, unreadable


def _operation(path: str, method: str, item: JsonObject, root: JsonObject, prefix: str) -> Operation:
    own = follow(item[method], root)
    name = own.get("operationId") or "_".join([method, *re.findall(r"\w+", PLACEHOLDER.sub(r"by_\1", path))])
    parameters = [*_listed(item, "parameters"), *_listed(own, "parameters")]
    definition = {"servers": item.get("servers"), **own, "parameters": parameters}
    return Operation(f"{prefix}{name}", method.upper(), path, tuple(map(str, _listed(own, "tags"))), definition)


def _listed(node: JsonObject, key: str) -> list[Any]:
    if not isinstance(items := node.get(key) or [], list):
        raise DefinitionError(f"`{key}` must be a list.")
    return items


class Routes:
    """All the operations, imported or not, so that an argument cannot steer a call to another."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._alike: dict[tuple[str, int], list[Operation]] = defaultdict(list)
        for operation in operations:
            self._alike[operation.method, len(_literal_lengths(operation))].append(operation)

    def diverts(self, operation: Operation, path: str) -> bool:
        """Whether an argument in `path` spells out a part of another operation's, which a server may then prefer.

        Some prefer the one that is literal first, as `/admin/{action}` beside `/{project}/rebuild`. Others take the
        first that is listed.
        """
        own = _literal_lengths(operation)
        rivals = self._alike[operation.method, len(own)]
        for rival in rivals:
            if rival.pattern.fullmatch(path):
                theirs = _literal_lengths(rival)
                if theirs > own or (any(map(gt, theirs, own)) and rivals.index(rival) < rivals.index(operation)):
                    return True
        return False


def _literal_lengths(operation: Operation) -> list[int]:
    """How much of each segment is not a placeholder."""
    return [len(PLACEHOLDER.sub("", segment)) for segment in operation.path.rstrip("/").split("/")]
