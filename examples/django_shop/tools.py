"""What the assistant may do. `tenant` is the company of whoever asked, and the model cannot set it."""

from django.db.models import F
from pydantic import PositiveInt

from examples.django_shop.models import Company, Order, Refund
from toolrail import Approval, Budget, Injected, ToolError, tool


def daily_cap(company: str) -> int:
    return Company.objects.get(name=company).daily_cap


@tool(effect="transaction", approve=Approval(not_caller=True), budget=Budget("cents", daily_cap, by="tenant"))
def refund(order_id: int, cents: PositiveInt, tenant: Injected[str]) -> str:
    """Pay money back on an order."""
    with_room = Order.objects.filter(id=order_id, company=tenant, cents__gte=F("refunded") + cents)
    if not with_room.update(refunded=F("refunded") + cents):
        raise ToolError(f"There is no order {order_id} with {cents} cents left to refund.")
    Refund.objects.create(order_id=order_id, cents=cents)
    return f"Refunded {cents} cents on order {order_id}."
