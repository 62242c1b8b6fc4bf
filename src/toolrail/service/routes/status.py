"""Whether the service is alive and ready, and who is asking."""

from fastapi import APIRouter, Response

from toolrail.service.problems import Problem, json_response
from toolrail.service.routes.common import Caller, TheService
from toolrail.service.shapes import Health, Me, Readiness

router = APIRouter(tags=["status"])


@router.get("/health", openapi_extra={"security": []})
async def health(service: TheService) -> Health:
    """The process is alive. Needs no key."""
    return Health(status="healthy", tools_count=len(service.executor.registry))


@router.get("/ready", response_model=Readiness, responses={503: {"model": Readiness}})
async def ready(service: TheService) -> Response:
    """Whether the journal, Redis and Temporal answer, as far as they are used."""
    checks = await service.checks()
    if away := [name for name, is_up in checks.items() if not is_up]:
        problem = Problem(503, "unavailable", f"Not answering: {', '.join(away)}.", checks=checks)
        problem.body["status"] = "unavailable"
        raise problem
    return json_response({"status": "ready", "checks": checks})


@router.get("/v1/me")
async def me(service: TheService, caller: Caller) -> Me:
    """This key's name and rights, and the model that chat uses."""
    approve = caller.admin or (caller.approve if isinstance(caller.approve, bool) else list(caller.approve))
    model = service.agent.settings.model_name if service.agent else None
    return Me(name=caller.name, admin=caller.admin, approve=approve, model=model)
