"""What the assistant may do. `tenant` is the company of whoever asked, and the model cannot set it."""

from pydantic import PositiveInt
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from examples.fastapi_shop.database import Company, Order, Refund, Sessions
from toolrail import Approval, Budget, Injected, ToolError, tool


async def daily_cap(company: str) -> int:
    async with Sessions() as db:
        return (await db.get_one(Company, company)).daily_cap


@tool(effect="transaction", approve=Approval(not_caller=True), budget=Budget("cents", daily_cap, by="tenant"))
async def refund(order_id: int, cents: PositiveInt, db: Injected[AsyncSession], tenant: Injected[str]) -> str:
    """Pay money back on an order."""
    has_room = Order.id == order_id, Order.company == tenant, Order.refunded + cents <= Order.cents
    if not await db.scalar(update(Order).where(*has_room).values(refunded=Order.refunded + cents).returning(Order.id)):
        raise ToolError(f"There is no order {order_id} with {cents} cents left to refund.")
    db.add(Refund(order_id=order_id, cents=cents))
    return f"Refunded {cents} cents on order {order_id}."
