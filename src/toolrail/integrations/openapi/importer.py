"""From a document and a client to a registry."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from toolrail.checks import nearest
from toolrail.errors import DefinitionError, UsageError
from toolrail.integrations.openapi.arguments import Reserved, plan_arguments
from toolrail.integrations.openapi.document import Source, load
from toolrail.integrations.openapi.endpoint import Client, Endpoint, library_of
from toolrail.integrations.openapi.operations import Operation, Routes, operations_of
from toolrail.integrations.openapi.responses import UnknownOutcome
from toolrail.integrations.openapi.schemas import Schemas
from toolrail.spec import Effect, JsonObject
from toolrail.tools.options import Policy
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool

Filter = Collection[str] | Callable[[Operation], bool]

_EFFECTS: dict[str, Effect] = {
    "GET": "read",
    "HEAD": "read",
    "OPTIONS": "read",
    "PUT": "idempotent",
    "DELETE": "idempotent",
    "POST": "write",
    "PATCH": "write",
}


class OpenAPITools(ToolRegistry):
    """The tools of one document."""

    def __init__(self) -> None:
        super().__init__()
        self.skipped: dict[str, str] = {}
        """The operations that could not be imported, such as `POST /files`, each with the reason."""


def from_openapi(
    document: Source,
    client: Client,
    *,
    prefix: str = "",
    include: Filter | None = None,
    policies: Mapping[str, Policy] | None = None,
) -> OpenAPITools:
    """A tool for each operation of `document`: a mapping, a file's path, its bytes, or a URL.

    `client` is an httpx2 or httpx client, sync or async, that holds the base URL and the credentials. `include` is
    a list of tool names or a test of an `Operation`. `policies` lays options of `tool` over tools. Both use the
    names that the tools end up with, prefix and all.
    """
    library_of(client)
    if not client.base_url.host:
        raise UsageError("The client needs a base_url, path and all. The document's `servers` are not used.")
    if client.base_url.query:  # The client would put each path after it.
        raise UsageError("The client's base_url cannot hold a query. Give that to the client as `params=`.")
    root = load(document, client)
    operations, unreadable = operations_of(root, prefix)
    builder = _Builder(root, client, operations)
    tools = OpenAPITools()
    tools.skipped |= unreadable
    for operation in _chosen(operations, include):
        try:
            if operation.name in tools:
                raise DefinitionError(f"An earlier operation is also named {operation.name!r}.")
            tools.register(builder.build(operation))
        except DefinitionError as error:
            tools.skipped[str(operation)] = str(error)
    tools.apply(policies or {})
    return tools


def _chosen(operations: list[Operation], include: Filter | None) -> list[Operation]:
    if include is None:
        return operations
    if callable(include):
        return list(filter(include, operations))
    if isinstance(include, str):
        raise UsageError(f"include takes a list of names, as in [{include!r}].")
    names = [operation.name for operation in operations]
    if unknown := set(include).difference(names):
        raise UsageError(f"There is no operation named {min(unknown)!r}. {nearest(min(unknown), names)}")
    return [operation for operation in operations if operation.name in include]


class _Builder:
    """Holds what the operations of one document share."""

    def __init__(self, root: JsonObject, client: Client, operations: list[Operation]) -> None:
        self._root = root
        self._client = client
        self._schemas = Schemas(root)
        self._routes = Routes(operations)
        self._reserved = Reserved(root, client)

    def build(self, operation: Operation) -> Tool[..., Any]:
        if operation.method not in _EFFECTS:
            raise DefinitionError(f"The method {operation.method} is not supported.")
        if (servers := operation.definition.get("servers")) and servers != self._root.get("servers"):
            raise DefinitionError("It has servers of its own, and calls go only to the client's base URL.")
        try:
            plan = plan_arguments(operation, self._schemas, self._reserved)
            endpoint = Endpoint(self._client, operation, plan, self._routes, self._reserved)
            return Tool.from_schema(
                operation.name,
                operation.description,
                plan.schema,
                endpoint.function(),
                effect=_EFFECTS[operation.method],
                retry_on=UnknownOutcome,  # The executor heeds this only where the effect makes a repeat safe.
            )
        except RecursionError:
            raise DefinitionError("Its schemas are nested too deeply.") from None
