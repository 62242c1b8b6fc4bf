"""The one page: anybody asks the assistant, and managers decide on their own company's refunds."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates
from sqlalchemy import select

from examples.fastapi_shop.assistant import agent, executor
from examples.fastapi_shop.database import Order, Sessions
from examples.fastapi_shop.login import CurrentUser
from toolrail import NotFoundError, UsageError

router = APIRouter()
templates = Jinja2Templates(Path(__file__).parent)


@router.get("/")
async def show(request: Request, user: CurrentUser) -> Response:
    async with Sessions() as db:
        orders = (await db.scalars(select(Order).where(Order.company == user.company).order_by(Order.id))).all()
    runs = await agent.aruns(tenant=user.company, caller=user.name, limit=10)
    waiting = await executor.apending(tenant=user.company, limit=50) if user.is_manager else []
    return templates.TemplateResponse(
        request, "page.html", {"user": user, "orders": orders, "runs": runs, "waiting": waiting}
    )


@router.post("/ask")
async def ask(user: CurrentUser, prompt: Annotated[str, Form()]) -> Response:
    await agent.arun(prompt, caller=user.name, tenant=user.company)
    return RedirectResponse("/", 303)


@router.post("/decide")
async def decide(
    user: CurrentUser, key: Annotated[str, Form()], answer: Annotated[Literal["approve", "deny"], Form()]
) -> Response:
    if not user.is_manager:
        raise HTTPException(403, "Only a manager decides.")
    record = executor.aapprove if answer == "approve" else executor.adeny
    try:
        await record(key, by=user.name, tenant=user.company)
    except NotFoundError as error:
        raise HTTPException(404, "There is no such request.") from error
    except UsageError as error:  # It is the manager's own request, say.
        raise HTTPException(403, str(error)) from error
    return RedirectResponse("/", 303)
