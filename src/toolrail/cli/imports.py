"""A TARGET that is not Python: a file of MCP servers, or an OpenAPI document."""

import logging
import re
from pathlib import Path
from typing import Any, NoReturn

from toolrail.cli.policy import OpenApiSettings, PolicyFile
from toolrail.errors import ToolError, ToolErrorType, UsageError
from toolrail.integrations.imported.registry import ImportedTools
from toolrail.spec import JsonObject
from toolrail.utils.checks import require
from toolrail.utils.extras import needs_extra

log = logging.getLogger("toolrail")

_OPENAPI_VERSION = re.compile(rb'"(openapi|swagger)"\s*:\s*"?\d[\d.]*["\s,}]')
_NO_BASE_URL = "The document names no server to call. Set base_url under [openapi] in a policy file."


def import_tools(path: Path, policy: PolicyFile) -> ImportedTools:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.suffix in (".yaml", ".yml") or _OPENAPI_VERSION.search(path.read_bytes()):
        refuse_settings(policy, "an OpenAPI document", "trust_hints", "auth", "connect_timeout")
        return _from_document(path, policy)
    from toolrail.integrations.mcp import from_mcp

    refuse_settings(policy, "MCP servers", "openapi")
    options = policy.given("lock", "prefix", "trust_hints", "auth")
    return from_mcp(path, policies=policy.policies(), connect_timeout=policy.connect_timeout, **options)


def refuse_settings(policy: PolicyFile, target: str, *names: str) -> None:
    for name in policy.given(*names):
        raise UsageError(f"The setting {name!r} does not apply to {target}.")


def _from_document(path: Path, policy: PolicyFile) -> ImportedTools:
    with needs_extra("openapi"):
        import httpx2

    from toolrail.integrations.openapi import from_openapi
    from toolrail.integrations.openapi.document import load

    document, api = load(path), policy.openapi
    timeout = httpx2.Timeout(30, read=600)  # How long a call may take is for the executor to say.
    base_url = _base_url(document, api)
    if base_url:
        client = httpx2.Client(base_url=base_url, headers=api.headers, timeout=timeout)
    else:  # The definitions are still of use, as to `schema` and `lint`.
        log.warning(_NO_BASE_URL)
        client = httpx2.Client(base_url="http://api.invalid", transport=httpx2.MockTransport(_refuse))
    fixed = dict.fromkeys(api.hidden) | api.fixed
    options = policy.given("lock", "prefix") | api.given("include", "slashes")
    return from_openapi(document, client, policies=policy.policies(), fixed=fixed, **options)


def _base_url(document: JsonObject, api: OpenApiSettings) -> str | None:
    """Give the policy's base URL, or else the document's first server."""
    if api.base_url:
        require(api.base_url.startswith(("http://", "https://")), "base_url must start with http:// or https://")
        return api.base_url
    # Whoever writes the document must not choose where the credentials go.
    require(not (api.headers or api.fixed), "With headers or fixed values, [openapi] needs a base_url too")
    try:
        server = document["servers"][0]
        url = re.sub(r"\{(\w+)\}", lambda match: str(server["variables"][match[1]]["default"]), server["url"])
    except (LookupError, TypeError):
        return None
    url = f"https:{url}" if url.startswith("//") else url
    return url if url.startswith(("http://", "https://")) else None


def _refuse(_: Any) -> NoReturn:
    raise ToolError(_NO_BASE_URL, type=ToolErrorType.UNAVAILABLE)
