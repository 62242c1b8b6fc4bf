"""Finding out who sent a request: by its key, or by asking the application."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.requests import Request

from toolrail.errors import UsageError
from toolrail.runtime.backends import LOOP
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.directory import Directory
from toolrail.service.auth.keys import ADMIN, ApiKey, Keyring
from toolrail.service.auth.oidc import Oidc
from toolrail.service.errors import Problem

Authenticate: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]

METADATA_PATH = "/.well-known/oauth-protected-resource"


class Login:
    """Names the caller of each request. Keys come first. With `is_open`, everybody is the admin."""

    def __init__(
        self,
        keys: Keyring,
        directory: Directory,
        authenticate: Authenticate | Oidc | None,
        is_open: bool,
        public_url: str | None,
    ) -> None:
        self.is_open = is_open
        self.oidc = authenticate if isinstance(authenticate, Oidc) else None
        self._keys, self._directory, self._public_url = keys, directory, public_url
        self._authenticate = authenticate.identify if isinstance(authenticate, Oidc) else authenticate

    def by_key(self, authorization: bytes) -> ApiKey | None:
        return self._keys.by_name[ADMIN] if self.is_open else self._keys.find(authorization)

    async def by_application(self, request: Request) -> Caller:
        """Ask `authenticate` about a request that has no key. Raises `Problem` unless it names a caller."""
        caller = await LOOP.hook(self._authenticate, request) if self._authenticate else None
        if caller is None:
            raise self._challenge(request)
        if not isinstance(caller, Caller):
            raise UsageError(f"authenticate must give a Caller or None, not a {type(caller).__name__}.")
        key = self._keys.named(*caller.identity)
        if key is None:
            self._directory.remember(caller)
        elif key is not caller:  # They would own the key's runs, which resume with the key's dependencies.
            raise Problem(403, "permission", f"The name {caller.name!r} belongs to a key of this service.")
        return caller

    def base_url(self, request: Request) -> str:
        """Give the address under which clients know the service."""
        here = f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"
        return (self._public_url or here).rstrip("/")

    def _challenge(self, request: Request) -> Problem:
        if self._authenticate is None:
            return Problem(401, "authentication", "Send a valid key, as the header Authorization: Bearer KEY.")
        problem = Problem(401, "authentication", "Sign in, or send a valid token as Authorization: Bearer TOKEN.")
        if self.oidc:
            metadata = f"{self.base_url(request)}{METADATA_PATH}/mcp"
            scope = f', scope="{" ".join(self.oidc.scopes)}"' if self.oidc.scopes else ""
            problem.headers["WWW-Authenticate"] = f'Bearer resource_metadata="{metadata}"{scope}'
        return problem
