"""The one page: anybody asks the assistant, and managers decide on their own company's refunds."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from examples.django_shop.assistant import agent, executor
from examples.django_shop.models import Order
from toolrail import NotFoundError, UsageError


def show(request: HttpRequest) -> HttpResponse:
    user = request.user
    orders = Order.objects.filter(company=user.company_id).order_by("id")
    runs = agent.runs(tenant=user.company_id, caller=user.name, limit=10)
    waiting = executor.pending(tenant=user.company_id, limit=50) if user.is_manager else []
    return render(request, "page.html", {"user": user, "orders": orders, "runs": runs, "waiting": waiting})


@require_POST
def ask(request: HttpRequest) -> HttpResponse:
    prompt = request.POST.get("prompt", "").strip()
    if not prompt:
        return _refusal(400, "Ask something.")
    agent.run(prompt, caller=request.user.name, tenant=request.user.company_id)
    return redirect("/")


@require_POST
def decide(request: HttpRequest) -> HttpResponse:
    if not request.user.is_manager:
        return _refusal(403, "Only a manager decides.")
    record = executor.approve if request.POST.get("answer") == "approve" else executor.deny
    try:
        record(request.POST.get("key", ""), by=request.user.name, tenant=request.user.company_id)
    except NotFoundError as error:
        raise Http404 from error
    except UsageError as error:  # It is the manager's own request, say.
        return _refusal(403, str(error))
    return redirect("/")


def _refusal(status: int, why: str) -> HttpResponse:
    return HttpResponse(why, status=status, content_type="text/plain")
