"""Reading a document from wherever it is."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jiter import from_json
from pydantic_core import to_jsonable_python

from toolrail.errors import DefinitionError, UsageError
from toolrail.integrations.openapi.endpoint import Client, is_async, library_of
from toolrail.integrations.openapi.yaml_json import parse_yaml
from toolrail.spec import JsonObject

Source = Mapping[str, Any] | bytes | str | PathLike[str]

MAX_BYTES = 50_000_000


def load(source: Source, client: Client = None) -> JsonObject:
    """Read the document as plain JSON values. Only a URL needs a client."""
    root: JsonObject = (
        to_jsonable_python(dict(source)) if isinstance(source, Mapping) else _parse(_read(source, client))
    )
    version = root.get("openapi", root.get("swagger")) if isinstance(root, dict) else None
    if not version:
        raise DefinitionError("This is not an OpenAPI document: it has no `openapi` field.")
    if str(version).split(".")[:2] not in (["3", "0"], ["3", "1"], ["3", "2"]):
        raise DefinitionError(f"The document is of version {version!r}. Convert it to OpenAPI 3.0, 3.1 or 3.2.")
    if not isinstance(root.get("paths"), dict):
        raise DefinitionError("The document has no `paths`, so it has no operations to import.")
    return root


def _read(source: bytes | str | PathLike[str], client: Client) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        return _fetch(source, client)
    try:
        with Path(source).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"Cannot read the file {str(source)[:200]!r}: {error.strerror}.") from error


def _fetch(url: str, client: Client) -> bytes:
    if is_async(client):
        raise UsageError("With an async client, fetch the document first and pass `(await client.get(url)).content`.")
    http = library_of(client)
    target, base = http.URL(url), client.base_url
    try:
        if (target.scheme, target.netloc) == (base.scheme, base.netloc):
            response = client.get(url, follow_redirects=False)
        else:  # The client's credentials are for its own host alone.
            bare = http.Request("GET", url, extensions={"timeout": client.timeout.as_dict()})
            response = client.send(bare, auth=None, follow_redirects=False)
    except http.RequestError as error:
        raise DefinitionError(f"Cannot fetch the document from {target.host}: {type(error).__name__}.") from error
    if not response.is_success:
        raise DefinitionError(f"Cannot fetch the document: {target.host} answered HTTP {response.status_code}.")
    return bytes(response.content)


def _parse(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise DefinitionError(f"The document is larger than {MAX_BYTES // 1_000_000} MB.")
    try:
        text = data.decode("utf-8-sig")
        return _parse_json(text) if text.lstrip().startswith("{") else parse_yaml(text)
    except UnicodeDecodeError as error:
        raise DefinitionError(f"The document is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from error
    except RecursionError:
        raise DefinitionError("The document is nested too deeply.") from None


def _parse_json(text: str) -> Any:
    try:
        return from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError as error:
        raise DefinitionError(f"The document is not valid JSON: {error}.") from error
