"""Calling one operation through the user's client, and reading its answer.

An answer becomes a value for the model, or an error that says whether anything may have happened.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from toolrail.context import ToolContext
from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.integrations.imported.credentials import hide, secrets_of
from toolrail.integrations.imported.presented import presented
from toolrail.integrations.openapi.arguments import RequestPlan
from toolrail.integrations.openapi.operations import Operation
from toolrail.integrations.openapi.requests import body_of, key_headers_of, path_of, query_of, refusal, texts_in
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.routes import Routes
from toolrail.media import File, Image
from toolrail.spec import JsonObject
from toolrail.utils.backoff import retry_after
from toolrail.utils.decoding import decode
from toolrail.utils.digits import refuse_rounded

Client: TypeAlias = Any
"""A `Client` or an `AsyncClient` of httpx2 or httpx. They share an interface, but no class."""


MAX_BYTES = 10_000_000

_MAX_ERROR_CHARACTERS = 2000
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|ndjson|jsonl|xml|yaml|javascript|urlencoded)")
_PAGES = ("next", "prev", "previous", "first", "last")
_ERROR_TYPES = {
    400: ToolErrorType.VALIDATION,
    401: ToolErrorType.PERMISSION,
    403: ToolErrorType.PERMISSION,
    404: ToolErrorType.NOT_FOUND,
    408: ToolErrorType.TIMEOUT,
    410: ToolErrorType.NOT_FOUND,
    422: ToolErrorType.VALIDATION,
    429: ToolErrorType.RATE_LIMIT,
    502: ToolErrorType.UNAVAILABLE,
    503: ToolErrorType.UNAVAILABLE,
    504: ToolErrorType.TIMEOUT,
}


def library_of(client: Client) -> Any:
    """Find the module that `client` comes from."""
    for module in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(client, module.Client | module.AsyncClient):
            return module
    raise UsageError(f"The client must be a Client or an AsyncClient of httpx2 or httpx; got {type(client).__name__}.")


def is_async(client: Client) -> bool:
    return isinstance(client, library_of(client).AsyncClient)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """An endpoint never follows a redirect, which could carry the client's credentials, or a write, anywhere."""

    client: Client
    operation: Operation
    plan: RequestPlan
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
            query = query_of(self.operation, self.plan, arguments, self.reserved)
            if query:
                request.url = request.url.copy_with(query=b"&".join(filter(None, [request.url.query, query.encode()])))
        except library_of(self.client).InvalidURL:
            raise refusal("they make the request's URL too long") from None
        if self.plan.accept and request.headers.get("accept") == "*/*":
            request.headers["Accept"] = self.plan.accept
        cookies = [f"{name}={text}" for name, text in texts_in("cookie", self.plan, arguments).items()]
        if cookies:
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
        """Report a network failure by its class alone, as its text may hold the URL or a header."""
        http = library_of(self.client)
        try:
            yield
        except (http.ConnectError, http.ConnectTimeout, http.PoolTimeout) as error:
            message = f"The API could not be reached ({type(error).__name__}), so nothing was sent."
            raise ToolError(message, type=ToolErrorType.UNAVAILABLE, recoverable=True) from error
        except http.RequestError as error:
            kind = ToolErrorType.TIMEOUT if isinstance(error, http.TimeoutException) else ToolErrorType.UNAVAILABLE
            raise UnknownOutcome(f"No whole answer came from the API ({type(error).__name__}).", type=kind) from error


class UnknownOutcome(ToolError):
    """The request was sent, and the API may have acted on it. The tool's effect decides whether to send it again."""

    def __init__(self, message: str, *, type: ToolErrorType, retry_after: float | None = None) -> None:
        super().__init__(message, type=type, retry_after=retry_after, outcome_unknown=True)


def result_of(response: Any, body: bytes, secrets: Collection[str]) -> Any:
    """Turn an answer into the tool's output, or raise `ToolError` for a failure."""
    if not response.is_success and response.status_code not in (303, 304):  # 303: done, and the result is elsewhere.
        raise _failure(response, hide(_decoded(response, body), secrets))
    if len(body) > MAX_BYTES:  # Not an error, or the model would repeat a write that worked.
        return {"status": response.status_code, "note": f"The answer is over {MAX_BYTES:,} bytes, so it is left out."}
    if not body or not response.is_success:
        location = hide(response.headers.get("location", ""), secrets)
        return {"status": response.status_code} | ({"location": location} if location else {})
    value = _value(response, body, secrets)
    notes = _notes(response, secrets)
    return presented(value, notes | {"body": value}) if notes else value


def _notes(response: Any, secrets: Collection[str]) -> JsonObject:
    """Collect what the headers say that the body would be misleading without."""
    links = {rel: link["url"] for link in response.links.values() for rel in link.get("rel", "").lower().split()}
    pages = {rel: hide(url, secrets) for rel, url in links.items() if rel in _PAGES}
    if pages.keys() & {"next", "prev", "previous"}:
        return {"note": "This is one page of several.", "links": pages}
    location = response.headers.get("location")
    if response.status_code == 202 and location:
        return {"status": 202, "location": hide(location, secrets)}
    return {}


def _value(response: Any, body: bytes, secrets: Collection[str]) -> Any:
    media_type = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if not _TEXT_TYPE.fullmatch(media_type):
        return (Image if media_type.startswith("image/") else File)(body, media_type)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return json.loads(hide(body.decode(response.encoding, errors="replace"), secrets).removeprefix("\ufeff"))
    return hide(_decoded(response, body), secrets)


def _decoded(response: Any, body: bytes) -> str:
    decoded = decode(body, response.headers.get("content-type", ""))
    if decoded is None:
        return body.decode(response.encoding, errors="replace")
    return f"{decoded.text}\n[This was {decoded.caveat}.]" if decoded.caveat else decoded.text


def _failure(response: Any, text: str) -> ToolError:
    status = response.status_code
    detail = "a redirect, which is never followed" if 300 <= status < 400 else text.strip()[:_MAX_ERROR_CHARACTERS]
    message = f"The API answered HTTP {status}: {detail}" if detail else f"The API answered HTTP {status}."
    error_type, wait = _ERROR_TYPES.get(status, ToolErrorType.EXECUTION), retry_after(response.headers)
    if status == 403 and wait is not None:  # As GitHub reports some of its limits.
        error_type = ToolErrorType.RATE_LIMIT
    if status >= 500 or status == 408:  # Even 503: a gateway says it when the server behind it dies halfway.
        return UnknownOutcome(message, type=error_type, retry_after=wait)
    # Many a server answers a finished POST with 302.
    unknown, is_limited = status in (301, 302), error_type is ToolErrorType.RATE_LIMIT
    return ToolError(message, type=error_type, recoverable=is_limited, retry_after=wait, outcome_unknown=unknown)
