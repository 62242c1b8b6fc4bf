"""A FastAPI application to import."""

from typing import Annotated, Literal

from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

KEY = "sk-live/0123456789"


def authorised(key: Annotated[str, Depends(APIKeyHeader(name="X-Shop"))]):
    if key != KEY:
        raise HTTPException(401, f"No such key: {key}")


class Line(BaseModel):
    sku: str
    parts: list["Line"] = []


class Refund(BaseModel):
    cents: int = Field(gt=0)
    reason: Literal["damaged", "late"] = "late"
    lines: list[Line] = []


app = FastAPI(dependencies=[Depends(authorised)], generate_unique_id_function=lambda route: route.name)
requests = []


@app.middleware("http")
async def record(request, proceed):
    requests.append(request)
    return await proceed(request)


@app.get("/orders/export", tags=["admin"])
def export_orders():
    return Response(b"%PDF\xff", media_type="application/pdf")


@app.get("/orders/{order_id}", tags=["orders"])
def get_order(
    order_id: str,
    fields: Annotated[list[str] | None, Query()] = None,
    x_trace: Annotated[str | None, Header()] = None,
    x_tenant: Annotated[str | None, Header()] = None,
    x_shop: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    """Look up an order."""
    return {"id": order_id, "fields": fields, "trace": x_trace, "tenant": x_tenant, "theme": theme}


@app.post("/orders/{order_id}/refunds", tags=["orders"])
def refund(order_id: int, refund: Refund):
    return {"order": order_id, **refund.model_dump()}


@app.delete("/orders/{order_id}", status_code=204)
def delete_order(order_id: int):
    pass


@app.post("/notes")
def add_note(text: Annotated[str, Form()], labels: Annotated[list[str], Form()]):
    return [text, labels]


@app.post("/tickets")
def open_ticket(text: Annotated[str, Form()], photo: UploadFile | None = None):
    return text


@app.post("/photos")
def upload_photo(photo: UploadFile):
    pass


@app.get("/logo")
def logo():
    return Response(b"\x89PNG", media_type="image/png")


@app.get("/prices")
def prices():
    return Response("João,São Paulo".encode("cp1252"), headers={"Content-Type": "text/csv"})


@app.post("/endless")
def endless():
    return StreamingResponse(iter(lambda: b"x" * 1_000_000, None), media_type="text/plain")


def answer(status: int, request: Request):
    if status == 0:  # The connection is lost halfway through the answer.
        return Response(b"{", headers={"Content-Length": "100"})
    if 300 <= status < 400:
        return RedirectResponse("/logo", status)
    echo = f"{request.url} {request.headers['x-shop']} {request.headers.get('authorization')}"
    return Response(echo, status, {} if status == 403 else {"Retry-After": "0"}, "text/plain")


for method in ("get", "put", "post"):
    app.add_api_route("/answer/{status}", answer, methods=[method], name=f"{method}_answer")
