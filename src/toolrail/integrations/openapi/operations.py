"""The operations that a document lists."""

import re
from dataclasses import dataclass, field
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.references import follow
from toolrail.spec import JsonObject

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

_METHODS = ("get", "head", "options", "query", "put", "delete", "post", "patch", "trace")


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

    @property
    def route(self) -> str:
        """The path that is requested. Some documents add a `#fragment` to list one path several times."""
        return self.path.partition("#")[0]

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
            listed = {method: own for method, own in item.items() if method in _METHODS}
            listed |= follow(item.get("additionalOperations") or {}, root)
            operations += [_operation(path, method, item, follow(own, root), prefix) for method, own in listed.items()]
        except DefinitionError as error:
            unreadable[path] = str(error)
    return operations, unreadable


def _operation(path: str, method: str, item: JsonObject, own: JsonObject, prefix: str) -> Operation:
    name = own.get("operationId") or "_".join([method, *re.findall(r"\w+", PLACEHOLDER.sub(r"by_\1", path))])
    parameters = [*_listed(item, "parameters"), *_listed(own, "parameters")]
    definition = {"servers": item.get("servers"), **own, "parameters": parameters}
    return Operation(f"{prefix}{name}", method.upper(), path, tuple(map(str, _listed(own, "tags"))), definition)


def _listed(node: JsonObject, key: str) -> list[Any]:
    if not isinstance(items := node.get(key) or [], list):
        raise DefinitionError(f"`{key}` must be a list.")
    return items
