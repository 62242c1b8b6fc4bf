"""Checks of Host and Origin, so that a page from another site cannot drive a server through its user's browser."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from toolrail.service.errors import Problem
from toolrail.utils.checks import require


class Sites:
    """The host names that the service goes by, and the other sites whose pages may call it."""

    def __init__(self, names: Iterable[str], origins: Iterable[str], public_url: str | None) -> None:
        require(not isinstance(names, str), "allowed_hosts takes a list of names")
        require(not isinstance(origins, str), "origins takes a list")
        require(public_url is None or is_http_url(public_url), "The public URL starts with https:// or http://")
        self._names = {_host_name(name.rpartition("://")[2]) for name in [*names, *filter(None, [public_url])]}
        require("" not in self._names, 'An allowed host looks like "tools.example.com"')
        self.origins = frozenset(map(_origin, origins))

    def check_host(self, host: str, *, on_loopback: bool) -> None:
        """Refuse a name that nobody listed. On loopback, that is what DNS rebinding looks like."""
        if (on_loopback or self._names) and not (_is_direct(host) or _host_name(host) in self._names):
            raise Problem(403, "permission", "This Host is not allowed. To serve under it, pass --allow-host.")

    def check_sender(self, host: str, origin: str | None, is_foreign: bool) -> None:
        """Refuse a request from another site's page. `is_foreign` says that the browser calls it one."""
        if origin not in self.origins:
            site = (origin or "").partition("://")[2]
            is_own = origin is None or (site and (site.lower() == host.lower() or _host_name(site) in self._names))
            if is_foreign or not is_own:
                raise Problem(403, "permission", "Requests from this site's pages are not allowed. See --origin.")


def is_http_url(url: object) -> bool:
    scheme, _, rest = url.partition("://") if isinstance(url, str) else ("", "", "")
    return scheme in ("http", "https") and bool(_host_name(rest))


def is_private_channel(url: str) -> bool:
    """Tell whether nobody on the network can alter what comes from a URL."""
    return is_http_url(url) and (url.startswith("https:") or is_loopback(urlsplit(url).hostname or ""))


def _origin(given: str) -> str:
    """Write an origin as browsers send it."""
    is_origin = isinstance(given, str) and re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*?#@\s]+/?", given.lower())
    require(is_origin, f'An origin looks like "https://app.example.com", with no path and no wildcard: {given!r}')
    origin = given.lower().removesuffix("/")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


@lru_cache(maxsize=64)
def is_loopback(name: str) -> bool:
    try:
        return ip_address(name.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return name == "localhost"


@lru_cache(maxsize=64)
def _is_direct(host: str) -> bool:
    """Tell whether no name server had a say in where the request went."""
    name = _host_name(host)
    try:
        return bool(ip_address(name))
    except ValueError:
        return name == "localhost"


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
