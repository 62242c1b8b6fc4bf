"""Checks of Host and Origin, so that a page from another site cannot drive a server through its user's browser."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from toolrail.checks import require
from toolrail.service.problems import Problem


class Sites:
    """`names` are the host names that the service goes by, besides `localhost` and its addresses."""

    def __init__(self, names: Iterable[str]) -> None:
        require(not isinstance(names, str), "allowed_hosts takes a list of names")
        self._names = {_host_name(name.rpartition("://")[2]) for name in names}
        require("" not in self._names, 'An allowed host looks like "tools.example.com"')

    def check(self, host: str, origin: str | None, *, on_loopback: bool) -> None:
        """A name that nobody listed, arriving on loopback, is what DNS rebinding looks like."""
        if (on_loopback or self._names) and not (_is_direct(host) or _host_name(host) in self._names):
            raise Problem(403, "permission", "This Host is not allowed. To serve under it, pass --allow-host.")
        if origin is not None:
            site = origin.partition("://")[2]
            if not site or (site.lower() != host.lower() and _host_name(site) not in self._names):
                raise Problem(403, "permission", "Requests from another site's pages are not allowed.")


@lru_cache(maxsize=64)
def is_loopback(name: str) -> bool:
    try:
        return ip_address(name.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return name == "localhost"


@lru_cache(maxsize=64)
def _is_direct(host: str) -> bool:
    """Whether no name server had a say in where the request went."""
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
