"""What every route takes from its request."""

from typing import Annotated

from fastapi import Depends, Request

from toolrail.service.gate import KEY
from toolrail.service.keys import ApiKey
from toolrail.service.service import Service

IDEMPOTENCY_KEY = r"^[ -}]{1,255}$"
"""Printable ASCII without `~`, which sets off the round in a pending call's key."""


async def _service(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


async def _caller(request: Request) -> ApiKey:
    return request.scope[KEY]  # type: ignore[no-any-return]


TheService = Annotated[Service, Depends(_service)]
Caller = Annotated[ApiKey, Depends(_caller)]
