"""Bearer tokens from an OpenID Connect issuer."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable
from math import inf
from time import monotonic
from typing import Any

import httpx2
import jwt
from starlette.requests import Request

from toolrail.errors import UsageError
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.roles import Role
from toolrail.service.auth.sites import is_private_channel
from toolrail.service.errors import Problem
from toolrail.utils.checks import require

log = logging.getLogger("toolrail.service")

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""Only algorithms with a public key are taken. What a token says of its own algorithm cannot add to them."""
LEEWAY_SECONDS = 10
FRESH_SECONDS = 300
"""A key that the issuer withdraws is refused this much later at most."""
STALE_SECONDS = 3600
"""While the issuer is away, its keys are trusted until they are this old."""
MIN_FETCH_INTERVAL = 1.0
"""Tokens that name unknown keys cannot make us ask the issuer more often."""

_SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3.
_EVERYBODY = Role(Caller("everybody"), {})


class Oidc:
    """Pass this as `authenticate` to accept the tokens of an OpenID Connect issuer, whose keys it finds by itself.

    A token must be a JWT that is signed with RSA, ECDSA or EdDSA, and must have an expiry. Clocks may differ by 10
    seconds. The issuer's keys are fetched again every five minutes. They are also fetched for a token that names a new
    one, at most once a second. While the issuer cannot be reached, they are trusted for an hour, and then the answer is
    503.

    A 401 points MCP clients to `/.well-known/oauth-protected-resource/mcp`, which names the issuer and the scopes to
    ask for. Such a client asks for a token for the service's `/mcp` URL, so list that as an audience too if your issuer
    gives them one.

    Args:
        issuer: Its URL, exactly as tokens have it in `iss`.
        audience: What tokens for this service have in `aud`, or a list of which they must have one. An access token
            with no `aud`, as Cognito makes them, must have it in `client_id`.
        roles: The first that matches a token gives its rights, and a token that matches none is refused. With no
            roles, each token's `sub` may call every tool and decide nothing.
        scopes: What clients are told to ask the issuer for. By default, the scopes that the roles name.
        clock: Gives the time in seconds, which tells when the issuer's keys must be fetched again.
    """

    def __init__(
        self,
        issuer: str,
        audience: str | Iterable[str],
        roles: Iterable[Role] = (),
        *,
        scopes: Iterable[str] = (),
        clock: Callable[[], float] = monotonic,
    ) -> None:
        require(is_private_channel(issuer), "The issuer is an https:// URL; only on loopback may it be http://")
        self.issuer, self.roles = issuer, tuple(roles)
        self.audiences = [audience] if isinstance(audience, str) else list(audience or ())
        are_names = all(isinstance(name, str) and name for name in self.audiences)
        require(self.audiences and are_names, "The audience is the name that tokens have in aud, or a list of such")
        given = scopes.split() if isinstance(scopes, str) else list(scopes)
        self.scopes = given or sorted({scope for role in self.roles for scope in role.scopes})
        require(all(map(_SCOPE.fullmatch, self.scopes)), "A scope is one word of ASCII, with no quotes")
        self._clock, self._lock = clock, asyncio.Lock()
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = -inf

    async def identify(self, request: Request) -> Caller | None:
        """Give the caller of a request's token, or None if it has no valid one."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        try:
            claims = await self._verify(token.strip())
        except jwt.PyJWTError as error:
            log.info("A token was refused: %s", error)
            return None
        role = next((role for role in self.roles or [_EVERYBODY] if role.matches(claims)), None)
        if role is None:
            raise Problem(403, "permission", "This token has none of the service's roles.")
        try:
            return role.caller_of(claims)
        except UsageError as error:
            raise Problem(403, "permission", str(error)) from error

    async def _verify(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError("It is not signed with a public key.")
        key = await self._key(header.get("kid"))
        if key.get("alg", algorithm) != algorithm:
            raise jwt.InvalidAlgorithmError("Its key is for another algorithm.")
        claims = jwt.decode(
            token,
            jwt.PyJWK(key, algorithm),
            algorithms=[algorithm],
            issuer=self.issuer,
            leeway=LEEWAY_SECONDS,
            options={"require": ["exp", "iss"], "verify_aud": False},
        )
        if not any(audience in self.audiences for audience in _audiences_of(claims)):
            raise jwt.InvalidAudienceError("It is for another audience.")
        return claims

    async def _key(self, key_id: str | None) -> dict[str, Any]:
        is_known = self._find(key_id) is not None
        is_due = not is_known or self._clock() - self._fetched > FRESH_SECONDS
        if is_due and not (is_known and self._lock.locked()):
            async with self._lock:
                if self._clock() - self._tried >= MIN_FETCH_INTERVAL:
                    await self._refresh()
        if self._clock() - self._fetched > STALE_SECONDS:
            raise Problem(503, "unavailable", "The issuer of tokens does not answer.")
        key = self._find(key_id)
        if key is None:
            raise jwt.InvalidKeyError("The issuer does not have its key.")
        return key

    def _find(self, key_id: str | None) -> dict[str, Any] | None:
        if key_id is None:
            return self._keys[0] if len(self._keys) == 1 else None
        return next((key for key in self._keys if key.get("kid") == key_id), None)

    async def _refresh(self) -> None:
        try:
            async with httpx2.AsyncClient(timeout=5) as client:
                discovery = await _get(client, f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
                require(discovery["issuer"] == self.issuer, f"It calls itself {discovery['issuer']!r}")
                require(is_private_channel(discovery["jwks_uri"]), "Its jwks_uri is not an https:// URL")
                keys = (await _get(client, discovery["jwks_uri"]))["keys"]
            self._keys, self._fetched = [key for key in keys if key.get("use", "sig") == "sig"], self._clock()
        except (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.error("The keys of the issuer %s cannot be read: %r", self.issuer, error)
        finally:
            self._tried = self._clock()


def _audiences_of(claims: dict[str, Any]) -> list[Any]:
    """Give the services that a token is for. Cognito's access tokens name only their client."""
    if "aud" not in claims and claims.get("token_use") == "access":
        return [claims.get("client_id")]
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]


async def _get(client: httpx2.AsyncClient, url: str) -> Any:
    return (await client.get(url)).raise_for_status().json()
