"""Requests that fail: noticing one that hangs, naming what went wrong, and deciding whether to ask again.

No call has run while a turn is being asked for, so asking again is always safe. It is not always right: a safety stop
or an empty balance is final for this provider, and `formats.failures` tells those from an outage.
"""

import asyncio
import re
from asyncio import sleep
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from toolrail.errors import MissingExtraError, ProviderError, ProviderErrorKind
from toolrail.formats.failures import code_in, error_status, kind_of
from toolrail.messages import ModelDelayed
from toolrail.models.base import Request
from toolrail.utils.backoff import backoff, retry_after

MAX_RETRIES = 2
LONGEST_WAIT = 120.0
"""A provider that asks for a longer wait is down for now, and the caller had better know."""

_BROKEN_CONNECTION = (
    r"Connect|Timeout|Transport|Protocol|Payload|Incomplete|Streaming|HTTPClient|JSONDecode|UnknownApiResponse"
)
_CHECKS_PER_LIMIT = 10


@contextmanager
def as_provider_error(model: str) -> Iterator[None]:
    """Raise whatever goes wrong inside as a `ProviderError`."""
    try:
        yield
    except (MissingExtraError, ProviderError):
        raise
    except Exception as error:
        raise provider_error(error, model) from error


def provider_error(error: Exception, model: str) -> ProviderError:
    """Translate an SDK's exception. SDKs are told apart by shape, so that none has to be imported."""
    said = f"{type(error).__name__}: {error}"
    status, headers, body = _response_of(error)
    is_broken = any(re.search(_BROKEN_CONNECTION, cls.__name__) for cls in type(error).__mro__)
    kind: ProviderErrorKind = "connection"
    if status or body or not is_broken:
        kind = kind_of(f"{said} {body}", status, body)
    delay_in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", said)  # This is how Gemini says it.
    wait = delay_in_body[1] if delay_in_body else retry_after(headers)
    message = f"The request to {model} failed. {said}"
    return ProviderError(message, kind=kind, status=status, retry_after=wait, code=code_in(body))


def _response_of(error: BaseException | None) -> tuple[int | None, Mapping[str, str], Any]:
    """Return the status, the headers and the error object of the response behind an SDK's exception."""
    body = getattr(error, "body", None) or getattr(error, "details", None)
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # boto3
        body, metadata = response.get("Error"), response.get("ResponseMetadata", {})
        status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
    else:
        status = getattr(error, "status_code", getattr(error, "code", getattr(response, "status_code", None)))
        headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    status_in_body = body.get("code") if isinstance(body, Mapping) else None
    return error_status(status) or error_status(status_in_body), headers or {}, body


@asynccontextmanager
async def limit_silence(seconds: float | None, model: str, progress: Callable[[], object]) -> AsyncIterator[None]:
    """Raise a `ProviderError` once `progress()` has stayed the same for `seconds`.

    A timeout round each chunk would not do: SDKs swallow the pings by which a thinking model shows that it is alive.
    """
    if seconds is None:
        yield
        return
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check(before: object) -> None:
        nonlocal timer
        now = progress()
        if now != before and not deadline.expired():
            deadline.reschedule(loop.time() + seconds)
        timer = loop.call_later(seconds / _CHECKS_PER_LIMIT, check, now)

    timer = loop.call_later(seconds / _CHECKS_PER_LIMIT, check, progress())
    try:
        async with asyncio.timeout(seconds) as deadline:
            yield
    except TimeoutError as error:
        if not deadline.expired():
            raise
        message = f"{model} sent nothing for {seconds:g} seconds. If it needs longer, raise model_timeout."
        raise ProviderError(message, kind="connection") from error
    finally:
        timer.cancel()


async def wait_to_retry(error: ProviderError, retries_made: int, max_retries: int, request: Request) -> bool:
    """Wait as long as the provider asks, or else back off. Return False if there is to be no other try."""
    if _was_silent(error):  # Each such try has kept somebody waiting for minutes.
        max_retries = min(max_retries, 1)
    _, headers, _ = _response_of(error.__cause__)
    if not error.is_transient or retries_made >= max_retries or headers.get("x-should-retry") == "false":
        return False
    wait = backoff(retries_made, first=0.5, longest=8, jitter=0.25) if error.retry_after is None else error.retry_after
    if wait > LONGEST_WAIT:
        return False
    if request.on_event:
        when = f" in {wait:.0f} seconds" if wait >= 2 else ""
        await request.on_event(ModelDelayed("retry", f"{what_happened(error)} Trying again{when}."))
    await sleep(wait)
    return True


def _was_silent(error: BaseException | None) -> bool:
    """Tell whether our limit on silence ended a request, or the SDK's own. A connection's limit is only seconds."""
    while error is not None and not re.search("Connect.*Timeout", type(error).__name__):
        if re.search("ReadTimeout", type(error).__name__) or type(error) is TimeoutError:
            return True
        error = error.__cause__
    return False


def what_happened(error: ProviderError) -> str:
    """Describe a failure to whoever is waiting. The provider's own words may hold secrets, so they are left out."""
    return "The model did not answer." if error.kind == "connection" else "The model is busy or unavailable."
