"""From an SDK's exception to a `ProviderError` that says what kind of failure it was."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from toolrail.errors import MissingExtraError, ProviderError, ProviderErrorKind
from toolrail.formats.failures import error_status, kind_of
from toolrail.utils.backoff import retry_after

_BROKEN_LINE = (
    r"Connect|Timeout|Transport|Protocol|Payload|Incomplete|Streaming|HTTPClient|JSONDecode|UnknownApiResponse"
)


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
    """SDKs are told apart by shape, so that none has to be imported."""
    said = f"{type(error).__name__}: {error}"
    body = getattr(error, "body", None) or getattr(error, "details", None)
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # boto3
        body, metadata = response.get("Error"), response.get("ResponseMetadata", {})
        status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
    else:
        status = getattr(error, "status_code", getattr(error, "code", getattr(response, "status_code", None)))
        headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    status = error_status(status) or error_status(body.get("code") if isinstance(body, Mapping) else None)
    kind: ProviderErrorKind
    if status is None and not body and any(re.search(_BROKEN_LINE, cls.__name__) for cls in type(error).__mro__):
        kind = "connection"
    else:
        kind = kind_of(f"{said} {body}", status, "overloaded" if body else "request")
    wait = _retry_after(headers or {}, said)
    return ProviderError(f"The request to {model} failed. {said}", kind=kind, status=status, retry_after=wait)


def _retry_after(headers: Any, said: str) -> float | None:
    asked = retry_after(headers)
    if asked is not None:
        return asked
    delay = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", said)  # Gemini says it in the body.
    return float(delay[1]) if delay else None
