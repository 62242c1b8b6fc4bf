"""Whether the service is alive and ready, who is asking, and where tokens come from."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from toolrail.errors import MissingExtraError
from toolrail.journal.search import View
from toolrail.service.auth.login import METADATA_PATH, Login
from toolrail.service.errors import Problem, json_response
from toolrail.service.gate import CALLER
from toolrail.service.metrics import Metrics
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.responses import Health, Me, Readiness, ResourceMetadata, errors

_PROMETHEUS = "text/plain; version=0.0.4"
_PUBLIC: dict[str, object] = {"security": []}

router = APIRouter(tags=["status"])


@router.get("/health", openapi_extra=_PUBLIC)
async def health(service: TheService) -> Health:
    """The process is alive. Needs no key."""
    return Health(status="healthy", tools_count=len(service.executor.registry))


@router.get("/ready", response_model=Readiness, responses={503: {"model": Readiness}}, openapi_extra=_PUBLIC)
async def ready(service: TheService, request: Request) -> Response:
    """Whether the journal, Redis and Temporal answer, as far as they are used. Only a key is told which does not.

    It needs no key, and answers 503 if one of them is away.
    """
    checks = await service.checks()
    away = [name for name, is_up in checks.items() if not is_up]
    is_ready = not (away or service.background.stopping)
    body: dict[str, object] = {"status": "ready" if is_ready else "unavailable"}
    if CALLER in request.scope:
        body["checks"] = checks
        if away:
            body |= {"detail": f"Not answering: {', '.join(away)}.", "type": "unavailable"}
    return json_response(body) if is_ready else json_response(body, 503, {"Retry-After": "1"})


@router.get("/metrics", response_class=PlainTextResponse, responses=errors(501))
def read_metrics(service: TheService, caller: TheCaller) -> Response:
    """What waits, what was decided and what was spent, for Prometheus. A caller with a tenant gets that tenant's."""
    if not (caller.admin or caller.metrics):
        raise Problem(403, "permission", "Metrics take a key with metrics = true, or an admin's.")
    view = View(caller.tenant, None, every_tenant=caller.tenant is None)
    try:
        return PlainTextResponse(Metrics(service.executor, view).as_prometheus_text(), media_type=_PROMETHEUS)
    except MissingExtraError as error:
        raise Problem(501, "not_installed", str(error)) from error


@router.get("/v1/me")
async def me(service: TheService, caller: TheCaller) -> Me:
    """The caller's name and rights, and the model that chat uses."""
    approve = caller.admin or (caller.approve if isinstance(caller.approve, bool) else list(caller.approve))
    model = service.agent.settings.model_name if service.agent else None
    return Me.of(caller, approve=approve, model=model, max_file_bytes=service.body_limits.file_bytes)


@router.get(METADATA_PATH, responses=errors(404), response_model_exclude_none=True, openapi_extra=_PUBLIC)
@router.get(f"{METADATA_PATH}/mcp", responses=errors(404), response_model_exclude_none=True, openapi_extra=_PUBLIC)
async def resource_metadata(request: Request) -> ResourceMetadata:
    """Which issuer's tokens the service takes (RFC 9728), so that an MCP client can sign in. Needs no key."""
    login: Login = request.app.state.login
    if login.oidc is None:
        raise Problem(404, "not_found", "This service takes no issuer's tokens.")
    resource = login.base_url(request) + request.scope["path"].rpartition(METADATA_PATH)[2]
    return ResourceMetadata(
        resource=resource, authorization_servers=[login.oidc.issuer], scopes_supported=login.oidc.scopes or None
    )
