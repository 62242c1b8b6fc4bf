"""From a document and a client to a registry."""

from collections.abc import Callable, Collection, Mapping
from os import PathLike
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail.errors import DefinitionError, UsageError
from toolrail.integrations.imported.registry import Import, ImportedTools
from toolrail.integrations.openapi.arguments import plan_arguments
from toolrail.integrations.openapi.document import Source, load
from toolrail.integrations.openapi.endpoint import Client, Endpoint, UnknownOutcome, library_of
from toolrail.integrations.openapi.operations import PLACEHOLDER, Operation, operations_of
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.routes import Routes, Slashes
from toolrail.integrations.openapi.schemas import Schemas
from toolrail.spec import Effect, JsonObject
from toolrail.tools.options import ToolOptions
from toolrail.tools.patterns import matches, require_matches
from toolrail.tools.tool import Tool
from toolrail.utils.checks import nearest, require

Filter = Collection[str] | Callable[[Operation], bool]

_EFFECTS: dict[str, Effect] = {
    "GET": "read",
    "HEAD": "read",
    "OPTIONS": "read",
    "QUERY": "read",
    "PUT": "idempotent",
    "DELETE": "idempotent",
    "POST": "write",
    "PATCH": "write",
}


class OpenAPITools(ImportedTools):
    """The tools of one document. `skipped` names an operation by its method and path, as in `POST /files`."""

    def __init__(self, lock: str | PathLike[str] | None = None) -> None:
        super().__init__(lock)
        self._skipped_names: list[str] = []

    def _build(self, operations: list[Operation], builder: "_Builder") -> dict[str, Import]:
        imports: dict[str, Import] = {}
        for operation in operations:
            try:
                if operation.name in imports:
                    raise DefinitionError(f"An earlier operation is also named {operation.name!r}.")
                tool = builder.build(operation)
            except DefinitionError as error:
                self._skip(str(operation), str(error))
                self._skipped_names.append(operation.name)
            else:
                definition = {"operation": str(operation), "description": tool.description}
                imports[operation.name] = Import(definition | {"parameters": tool.spec.parameters}, tool)
        return imports

    def _left_out(self) -> list[str]:
        return self._skipped_names


def from_openapi(
    document: Source,
    client: Client,
    *,
    prefix: str = "",
    include: Filter | None = None,
    policies: Mapping[str, ToolOptions] | None = None,
    fixed: Mapping[str, Any] | None = None,
    slashes: Slashes | None = None,
    lock: str | PathLike[str] | None = None,
) -> OpenAPITools:
    """Make a tool of each operation of `document`.

    **The document.** The document is JSON or YAML 1.2, in UTF-8, of up to 50 MB. A repeated key is an error, and so are
    aliases that expand it past ten times its size plus a megabyte. `on`, `NO`, `12:30`, `2030-01-31` and `0150` are
    text. A URL is fetched with the client, which sends its credentials only to the base URL's host. With an async
    client, fetch the document yourself. A query for every request goes in the client's `params`, not in its base URL.

    **Arguments.** If two parameters share a name, the later gets its place added, as in `id_query`. `readOnly`
    properties and optional file fields are left out, and a path's `#fragment` is not sent. A base schema with a
    `discriminator` offers the fields of up to 50 subtypes. Among several kinds of PATCH, an object goes as a strategic
    merge patch or else a merge patch, and a list for an open body goes as a JSON Patch. A form follows its `encoding`,
    and sends an object as JSON by default. A `date-time` is sent as it came. JSON is asked for, unless the client has
    its own `Accept`. A path parameter marked `x-multi-segment` keeps its slashes. An idempotency header gets a UUID
    made from the call's key if the document restricts its form, or if the key is not printable ASCII of at most 64
    characters.

    **Refused calls.** A call is refused if a path value has a backslash, or a segment that is empty, `.` or `..`. It is
    refused if it could reach another operation, even one that `include` left out. Of two paths that fit, the one that
    is literal first is preferred, and so is an earlier one that spells the value out. Letter case and a final slash are
    ignored. A call is also refused if a list's item holds its delimiter, if an object in the query has another
    parameter's key, or if an open object has `_method`, which some servers take for the request's method.

    **Skipped operations.** An operation is skipped if it has any of these:

    - A reference to another file or a URL. Bundle the document first.
    - A required file upload, or a body that is only XML or binary.
    - The `matrix` or `label` style, `in: querystring`, a `?` in its path, `TRACE` or `additionalOperations`.
    - Its own `servers`, at another address.
    - A repeated name, an invalid schema, or arguments that reach over 500 named schemas.

    **Bodies and values.** A body can be JSON, a form, multipart fields or text. A call is refused if a header or a
    cookie holds a line break. So is a number of 10¹³ or more that has a point or an exponent and over 15 digits, since
    a float could round it. Smaller fractions may be rounded past the 15th digit, and whole numbers are exact.

    **Credentials.** If the client has credentials, a `token` that is described as "Authentication token", as Slack's
    is, is hidden from the model. In answers, a value of 8 characters or more is replaced if it was sent as a security
    parameter, or under a name such as `api_key`.

    **Answers.** An empty answer gives its status and any `location`. One of over 10 MB gives only its status and a
    note. If a `Link` header leads to another page, or a 202 has a `location`, the model reads that link beside the
    body. For JSON, `result.output` is still the body alone. Of a failure, the model sees the status and the first 2,000
    characters of the body. Its error has one of these types:

    - `unavailable` if no connection was made, and `rate_limit` for 429, or 403 with `Retry-After`. Both are retried.
    - `validation` for 400 and 422, `permission` for 401 and 403, and `not_found` for 404 and 410.
    - `execution` for another 4xx and for a redirect. After 301 or 302, a write's outcome is unknown.
    - `execution`, `unavailable` or `timeout` for 5xx, 408, a timeout or a lost connection. A write's outcome is then
      unknown, and other calls are retried.

    Args:
        document: A mapping, a file's path, its bytes, or a URL.
        client: An httpx2 or httpx client, sync or async, that holds the base URL and the credentials.
        prefix: Goes before each name. `include` and `policies` use the names with it.
        include: Names or patterns of the tools to make, or a test of an `Operation`.
        policies: Options of `tool`, by name or pattern.
        fixed: Values of parameters and body fields that the model neither sees nor sets. None: it is not sent.
        slashes: The path parameters that may hold slashes, and whether to "keep" those or "encode" them as %2F.
        lock: A file of accepted definitions. An operation that is new or has changed since is withheld.
    """
    library_of(client)
    require(isinstance(prefix, str), "prefix must be a string")
    require(isinstance(fixed, Mapping | None), 'fixed takes a mapping, as in {"owner": "acme"}')
    if not client.base_url.host:
        raise UsageError("The client needs a base_url, path and all. The document's `servers` are not used.")
    if client.base_url.query:  # The client would put each path after it.
        raise UsageError("The client's base_url cannot hold a query. Give that to the client as `params=`.")
    root = load(document, client)
    operations, unreadable = operations_of(root, prefix)
    chosen = _chosen(operations, include)
    routes = Routes(operations, root, _checked(slashes or {}, operations))
    reserved = Reserved(root, client, to_jsonable_python(dict(fixed or {})))
    tools = OpenAPITools(lock)
    for path, reason in unreadable.items():
        tools._skip(path, reason)
    imports = tools._build(chosen, _Builder(root, client, routes, reserved))
    if reserved.unused:  # The model could still set the one that was meant.
        raise UsageError(f"fixed names {min(reserved.unused)!r}, which no imported operation has.")
    tools._update(imports)
    tools.apply(policies or {})
    return tools


def _checked(slashes: Slashes, operations: list[Operation]) -> Slashes:
    names = sorted({name for operation in operations for name in PLACEHOLDER.findall(operation.route)})
    require(isinstance(slashes, Mapping), 'slashes takes a mapping, as in {"path": "keep"}')
    for name, way in slashes.items():
        if name not in names:
            raise UsageError(f"slashes names {name!r}, which is in no path. {nearest(name, names)}")
        require(way in ("keep", "encode"), f'The slashes of {name!r} take "keep" or "encode", not {way!r}')
    return slashes


def _chosen(operations: list[Operation], include: Filter | None) -> list[Operation]:
    if include is None:
        return operations
    if callable(include):
        return list(filter(include, operations))
    if isinstance(include, str):
        raise UsageError(f"include takes a list of names, as in [{include!r}].")
    patterns = list(include)
    require_matches(patterns, [operation.name for operation in operations])
    return [operation for operation in operations if any(matches(pattern, operation.name) for pattern in patterns)]


class _Builder:
    """The builder holds what the operations of one document share."""

    def __init__(self, root: JsonObject, client: Client, routes: Routes, reserved: Reserved) -> None:
        self._servers = _addresses(root.get("servers")) | _addresses([{"url": client.base_url}])
        self._client = client
        self._schemas = Schemas(root)
        self._routes = routes
        self._reserved = reserved

    def build(self, operation: Operation) -> Tool[..., Any]:
        if operation.method not in _EFFECTS:
            raise DefinitionError(f"The method {operation.method} is not supported.")
        servers = operation.definition.get("servers")
        if servers and self._servers.isdisjoint(_addresses(servers)):
            raise DefinitionError("It has servers of its own, and calls go only to the client's base URL.")
        try:
            plan = plan_arguments(operation, self._schemas, self._reserved)
            endpoint = Endpoint(self._client, operation, plan, self._routes, self._reserved)
            return Tool.from_schema(
                operation.name,
                operation.description,
                plan.schema,
                endpoint.function(),
                effect=_effect_of(operation),
                retry_on=UnknownOutcome,  # The executor heeds this only where the effect makes a repeat safe.
            )
        except RecursionError:
            raise DefinitionError("Its schemas are nested too deeply.") from None


def _effect_of(operation: Operation) -> Effect:
    """Give the effect that the method promises. A PUT whose path does not end in an id may create, each time."""
    last_segment = operation.route.rstrip("/").rpartition("/")[2]
    if operation.method == "PUT" and not PLACEHOLDER.search(last_segment):
        return "write"
    return _EFFECTS[operation.method]


def _addresses(servers: Any) -> set[str]:
    """Give the URLs of a list of Server Objects, less their schemes and final slashes."""
    urls = [server.get("url") for server in servers if isinstance(server, dict)] if isinstance(servers, list) else []
    return {str(url).split("//", 1)[-1].rstrip("/").lower() for url in urls}
