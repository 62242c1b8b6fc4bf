"""Which operation a path leads to, so that an argument cannot steer a call to another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from operator import gt
from typing import Literal

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.operations import PLACEHOLDER, Operation
from toolrail.integrations.openapi.references import follow
from toolrail.spec import JsonObject

Slashes = Mapping[str, Literal["keep", "encode"]]
"""The path parameters whose values may hold slashes, and how those are sent."""


class Route:
    """An operation's path, as a server may match it."""

    def __init__(self, operation: Operation, root: JsonObject, slashes: Slashes) -> None:
        self.template = operation.route
        self.slashes: Slashes = {**dict.fromkeys(_multi_segment(operation, root), "keep"), **slashes}
        self.literals = [len(PLACEHOLDER.sub("", segment)) for segment in self.template.rstrip("/").split("/")]
        """How much of each segment is not a placeholder."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """The pattern of the paths that may lead here. Many servers ignore letter case and a final slash."""
        parts = PLACEHOLDER.split(self.template.rstrip("/"))
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = [".+" if self.slashes.get(name) == "keep" else "[^/]+" for name in parts[1::2]]
        return re.compile("".join(parts) + "/*", re.IGNORECASE)


class Routes:
    """The routes of all the operations, imported or not."""

    def __init__(self, operations: Iterable[Operation], root: JsonObject, slashes: Slashes) -> None:
        self._by_method: dict[str, dict[str, Route]] = defaultdict(dict)
        for operation in operations:
            self._by_method[operation.method][operation.path] = Route(operation, root, slashes)

    def __getitem__(self, operation: Operation) -> Route:
        return self._by_method[operation.method][operation.path]

    def diverts(self, operation: Operation, path: str) -> bool:
        """Tell whether an argument in `path` spells out a part of another operation's, which a server may then prefer.

        Some prefer the one that is literal first, as `/admin/{action}` beside `/{project}/rebuild`. Others take the
        first that is listed. A value with slashes may spell out a longer path, which is preferred too.
        """
        own, length = self[operation], path.rstrip("/").count("/") + 1
        is_earlier = True
        for rival in self._by_method[operation.method].values():
            is_earlier &= rival is not own
            if len(own.literals) <= len(rival.literals) <= length:
                ours, theirs = own.literals + [0] * (len(rival.literals) - len(own.literals)), rival.literals
                is_preferred = theirs > ours or (is_earlier and any(map(gt, theirs, ours)))
                if is_preferred and rival.pattern.fullmatch(path):
                    return True
        return False


def _multi_segment(operation: Operation, root: JsonObject) -> list[str]:
    names = []
    for node in operation.definition["parameters"]:
        with suppress(DefinitionError):  # Reported when the operation is imported.
            parameter = follow(node, root)
            if parameter.get("x-multi-segment") is True:
                names.append(str(parameter.get("name")))
    return names
