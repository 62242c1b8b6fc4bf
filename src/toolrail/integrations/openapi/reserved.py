"""The parameters that are not the model's to set: credentials, and whatever the program or its client sets."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.operations import Operation
from toolrail.integrations.openapi.references import follow
from toolrail.spec import JsonObject

# Headers that carry credentials, frame the message, or would send it to another host, path or method.
_OUR_HEADERS = re.compile(
    r"accept|(proxy-)?authorization|connection|content-(length|type)|cookie|forwarded|host|transfer-encoding|upgrade"
    r"|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)
_TOKEN_NAME = re.compile(r"((access|api|auth)[-_]?)?token", re.IGNORECASE)
# Narrow on purpose: GitLab's "The authentication token" is one for another service, and an ordinary argument.
_TOKEN_DESCRIPTION = re.compile(r"\W*(authentication|authori[sz]ation|auth) token\b", re.IGNORECASE)


class Reserved:
    """This tells which parameters to hide, for one document and one client."""

    def __init__(self, root: JsonObject, client: Any, fixed: Mapping[str, Any]) -> None:
        components = _object_at("components", root.get("components") or {}, root)
        place = "components.securitySchemes"
        named = _object_at(place, components.get("securitySchemes") or {}, root)
        schemes = {name: _object_at(f"{place}.{name}", scheme, root) for name, scheme in named.items()}
        self._keys = {name: (str(s.get("in")), str(s["name"]).lower()) for name, s in schemes.items() if "name" in s}
        self.credentials = set(self._keys.values())
        """The place and the lower-case name of each API key."""
        self.fixed = dict(fixed)
        self.unused = set(fixed)
        """The names in `fixed` that no operation has had so far."""
        self._security = root.get("security")
        self._client = client

    def holds(self, location: str, name: str, operation: Operation) -> bool:
        """Tell whether the client sets this parameter, or has to."""
        name, client = _normal(location, name), self._client
        if location == "header" and _OUR_HEADERS.fullmatch(name):
            return True
        preset = {"header": client.headers, "query": client.params, "cookie": client.cookies}.get(location, ())
        taken = [*preset, *(each for place, each in self._credentials_of(operation) if place == location)]
        return name in {_normal(location, each) for each in taken}

    def is_token(self, name: str, description: object) -> bool:
        """Tell whether this is another way to send the credential that the client sends, as Slack's `token` is."""
        is_signed_in = "authorization" in self._client.headers or self._client.auth is not None
        return is_signed_in and bool(_TOKEN_NAME.fullmatch(name) and _TOKEN_DESCRIPTION.match(str(description)))

    def fixed_name(self, location: str, name: str) -> str | None:
        """Find the key of `fixed` that sets this parameter or field, if there is one."""
        for key in self.fixed:
            if key == name or (location == "header" and _normal(location, key) == _normal(location, name)):
                self.unused.discard(key)
                return key
        return None

    def _credentials_of(self, operation: Operation) -> Collection[tuple[str, str]]:
        """An operation that names its security may use another scheme's name for an ordinary parameter."""
        security = operation.definition.get("security", self._security)
        if not (isinstance(security, list) and all(isinstance(option, dict) for option in security)):
            return self.credentials
        return [self._keys[name] for option in security for name in option if name in self._keys]


def _normal(location: str, name: str) -> str:
    """Servers that turn headers into variables cannot tell `x_key` from `x-key`."""
    return name.lower().replace("_", "-") if location == "header" else name.lower()


def _object_at(place: str, node: Any, root: JsonObject) -> JsonObject:
    try:
        return follow(node, root)
    except DefinitionError as error:
        raise DefinitionError(f"{place}: {error}") from error
