"""Calling one operation through the user's client."""

import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from toolrail.context import ToolContext
from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.integrations.credentials import secrets_of
from toolrail.integrations.digits import refuse_rounded
from toolrail.integrations.openapi.operations import Operation
from toolrail.integrations.openapi.plan import Plan
from toolrail.integrations.openapi.requests import body_of, key_headers_of, path_of, query_of, refusal, texts_in
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.responses import MAX_BYTES, UnknownOutcome, result_of
from toolrail.integrations.openapi.routes import Routes
from toolrail.spec import JsonObject

Client: TypeAlias = Any
"""A `Client` or an `AsyncClient` of httpx2 or httpx. They share an interface, but no class."""


def library_of(client: Client) -> Any:
    """The module that `client` comes from."""
    for module in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(client, module.Client | module.AsyncClient):
            return module
    raise UsageError(f"The client must be a Client or an AsyncClient of httpx2 or httpx; got {type(client).__name__}.")


def is_async(client: Client) -> bool:
    return isinstance(client, library_of(client).AsyncClient)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """Redirects are never followed: one could carry the client's credentials, or a write, anywhere."""

    client: Client
    operation: Operation
    plan: Plan
    routes: Routes
    reserved: Reserved

    def function(self) -> Callable[..., Any]:
        """Give the tool's function. It asks for the call's context only if it has a use for the key."""
        call = self._acall if is_async(self.client) else self._call
        return call if self.plan.key_headers else partial(call, _toolrail_context=None)

    # The context's name is one that no operation's argument has.
    def _call(self, /, _toolrail_context: ToolContext | None = None, **arguments: Any) -> Any:
        request, body = self._request(arguments, _toolrail_context), bytearray()
        with self._network(), closing(self.client.send(request, stream=True, follow_redirects=False)) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    break
        return self._result(response, bytes(body))

    async def _acall(self, /, _toolrail_context: ToolContext | None = None, **arguments: Any) -> Any:
        request, body = self._request(arguments, _toolrail_context), bytearray()
        with self._network():
            async with aclosing(await self.client.send(request, stream=True, follow_redirects=False)) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        break
        return self._result(response, bytes(body))

    def _request(self, arguments: JsonObject, context: ToolContext | None) -> Any:
        refuse_rounded(arguments)
        content, content_headers = body_of(self.plan, arguments)
        key_headers = key_headers_of(self.plan, context.key if context else None)
        try:
            request = self.client.build_request(
                self.operation.method,
                path_of(self.operation, self.plan, arguments, self.routes),
                headers=texts_in("header", self.plan, arguments) | content_headers | key_headers,
                **content,
            )
            # Not as `params`, which would escape the commas of a joined list.
            if query := query_of(self.operation, self.plan, arguments, self.reserved):
                request.url = request.url.copy_with(query=b"&".join(filter(None, [request.url.query, query.encode()])))
        except library_of(self.client).InvalidURL:
            raise refusal("they make the request's URL too long") from None
        if self.plan.accept and request.headers.get("accept") == "*/*":
            request.headers["Accept"] = self.plan.accept
        if cookies := [f"{name}={text}" for name, text in texts_in("cookie", self.plan, arguments).items()]:
            request.headers["Cookie"] = "; ".join([*request.headers.get_list("Cookie"), *cookies])
        return request

    def _result(self, response: Any, body: bytes) -> Any:
        offered = {parameter.name.lower() for parameter in self.plan.parameters.values()}
        offered |= {name.lower() for name in self.plan.key_headers}  # Despite its name, such a key is no secret.
        credentials = {(place, name) for place, name in self.reserved.credentials if name not in offered}
        return result_of(
            response, body, secrets_of(response.request, credentials, offered, self.reserved.fixed.items())
        )

    @contextmanager
    def _network(self) -> Iterator[None]:
        """Names a failure by its class alone, as its text may hold the URL or a header."""
        http = library_of(self.client)
        try:
            yield
        except (http.ConnectError, http.ConnectTimeout, http.PoolTimeout) as error:
            message = f"The API could not be reached ({type(error).__name__}), so nothing was sent."
            raise ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True) from error
        except http.RequestError as error:
            kind = ToolErrorType.TIMEOUT if isinstance(error, http.TimeoutException) else ToolErrorType.UNAVAILABLE
            raise UnknownOutcome(f"No whole answer came from the API ({type(error).__name__}).", type=kind) from error
