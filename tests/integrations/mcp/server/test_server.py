"""Our server, driven by the official client in both protocol styles. That client checks results against schemas."""

import asyncio
import json
import socket
import threading
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from urllib.parse import urlsplit
from uuid import UUID, uuid4

import httpx2
import pytest
from mcp import Client, MCPError
from pydantic import BaseModel, ConfigDict, Field

from tests.integrations.mcp.serving import endpoint, running
from tests.support import eventually
from toolrail import Approval, Image, Injected, Later, ToolCall, ToolContext, ToolError, ToolExecutor, tool
from toolrail.integrations.mcp.server import Access, create_server


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


def talk(server, mode, conversation):
    async def run():
        async with Client(server, mode=mode) as client:
            assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[mode]
            return await conversation(client)

    return asyncio.run(run())


def ask(server, mode, name, **arguments):
    return talk(server, mode, lambda client: client.call_tool(name, arguments))


def text_of(reply):
    return "\n".join(block.text for block in reply.content)


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: int
    card: str = Field(serialization_alias="cardNumber")


class Tree(BaseModel):
    children: list["Tree"]


ORDER = Order(id=1, card="4111")


def returning(annotation, value):
    def get():
        return value

    get.__annotations__ = {"return": annotation}
    return tool(effect="read")(get)


@pytest.mark.parametrize(
    ("annotation", "value", "structured"),
    [
        (Order, ORDER, {"id": 1, "cardNumber": "4111"}),
        (list[Order], [ORDER], {"result": [{"id": 1, "cardNumber": "4111"}]}),
        (Tree, Tree(children=[Tree(children=[])]), {"children": [{"children": []}]}),
        (dict[str, int], {"a": 1}, {"a": 1}),
        (str, "12", {"result": "12"}),
        (str | None, "null", {"result": "null"}),
        (str | None, None, {"result": None}),
        (Decimal, Decimal("1.10"), {"result": "1.10"}),
        (datetime, datetime(2030, 1, 2), {"result": "2030-01-02T00:00:00"}),
        (float, float("nan"), {"_text": '"NaN"'}),
        (Order, "not what it promised", {"_text": "not what it promised"}),
    ],
)
def test_structured_content_fits_the_output_schema(mode, annotation, value, structured):
    reply = ask(create_server(ToolExecutor([returning(annotation, value)])), mode, "get")
    assert (reply.is_error, reply.structured_content) == (False, structured)


@pytest.mark.parametrize("redacted", ['{"id":1,"cardNumber":"****"}', '{"id":1}', "hidden"])
def test_what_middleware_removed_stays_removed(mode, redacted):
    def redact(call, context, proceed):
        return replace(proceed(), content=redacted)

    reply = ask(create_server(ToolExecutor([returning(Order, ORDER)], middleware=[redact])), mode, "get")
    assert not reply.is_error
    assert "4111" not in reply.model_dump_json()
    assert reply.structured_content == (json.loads(redacted) if "*" in redacted else {"_text": redacted})


def test_a_truncated_result_is_truncated_everywhere(mode):
    executor = ToolExecutor([returning(list[int], list(range(10_000)))], max_content=100)
    reply = ask(create_server(executor), mode, "get")
    assert "truncated" in reply.structured_content["_text"]
    assert len(reply.model_dump_json()) < 1000


def test_http_gives_hints_progress_images_and_the_callers_own_view(mode):
    @tool(effect="read")
    def draw(context: ToolContext, colour: Injected[str]) -> list:
        context.progress("starting")
        context.progress(done=1, total=2)
        context.progress("still there")
        return [f"{colour} for {context.caller}", Image(b"\x89PNG")]

    tools = [draw, tool(name="put", effect="idempotent")(lambda: 1), tool(name="pay")(lambda: 1)]
    executor = ToolExecutor([*tools, tool(name="secret")(lambda: 1)])
    reports = []

    async def report(*progress):
        reports.append(progress)

    async def conversation(client):
        for name in "secret", "absent":
            with pytest.raises(MCPError, match=f"^There is no tool named '{name}'.$") as refusal:
                await client.call_tool(name)
            assert refusal.value.code == -32602
        return (await client.list_tools()).tools, await client.call_tool("draw", progress_callback=report)

    with running(endpoint(executor, caller="ann", allowed={"draw", "put", "pay"}, deps={"colour": "red"})) as url:
        listed, reply = talk(url, mode, conversation)
    hints = {each.name: (each.annotations.read_only_hint, each.annotations.idempotent_hint) for each in listed}
    assert hints == {"draw": (True, True), "put": (False, True), "pay": (False, False)}
    assert "red for ann" in reply.content[0].text
    assert (reply.content[1].type, reply.content[1].data) == ("image", "iVBORw==")
    assert [message for _, _, message in reports] == ["starting", None, "still there"]
    assert reports[0][0] < reports[1][0] == 1 < reports[2][0]


def test_failures_say_what_a_model_may_know_and_no_more(mode):
    def crash(order_id: int):
        raise RuntimeError("password")

    executor = ToolExecutor([crash])
    misspelt, crashed = (ask(create_server(executor), mode, "crash", **{name: 1}) for name in ("order", "order_id"))
    assert misspelt.is_error and "order_id" in text_of(misspelt)
    assert crashed.is_error and "RuntimeError" in text_of(crashed) and "password" not in crashed.model_dump_json()
    assert crashed.meta["toolrail/error"] == {"type": "execution", "recoverable": False, "outcome_unknown": True}


def test_a_fault_of_our_own_shows_the_client_nothing(mode, monkeypatch):
    async def break_down(*_, **__):
        raise RuntimeError("password")

    async def conversation(client):
        with pytest.raises(MCPError, match=r"^Internal error$"):
            await client.call_tool("get")

    monkeypatch.setattr(ToolExecutor, "new_context", break_down)
    talk(create_server(ToolExecutor([returning(int, 1)])), mode, conversation)


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_client_that_hangs_up_does_not_tear_a_write(tmp_path, version):
    begun, steps = threading.Event(), []

    async def transfer(context: ToolContext):
        begun.set()
        for step in range(600):
            context.progress(done=step)
            await asyncio.sleep(0.0005)
        steps.append("credited")

    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "transfer", "_meta": {"progressToken": 1, **(meta if version > "2026" else {})}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    request = (
        "POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
        "Accept: application/json, text/event-stream\r\n"
        f"MCP-Protocol-Version: {version}\r\nMcp-Method: tools/call\r\nMcp-Name: transfer\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    )
    executor = ToolExecutor([transfer], journal=tmp_path / "j.db")
    with running(endpoint(executor)) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port)) as client:
        client.sendall(request.encode())
        eventually(begun.is_set)
    assert steps == ["credited"]  # Shutting down has waited for it.
    assert [record.state for record in executor.journal.calls()] == ["done"]


class Desk:
    """Each request gets a new executor and server, as another replica would have."""

    def __init__(self, path, mode):
        self.paid, self.path, self.mode = [], path, mode
        self.journal = self.executor().journal

    def executor(self, **options):
        @tool(approve=lambda arguments: arguments["cents"] > 10)
        def refund(cents: int) -> date:
            self.paid.append(cents)
            return date(2030, 1, 2)

        return ToolExecutor([refund], journal=self.path, **options)

    def ask(self, cents=500, caller="ann"):
        return ask(create_server(self.executor(), access=Access(caller)), self.mode, "refund", cents=cents)

    def ask_at_once(self, cents=500):
        async def conversation(client):
            return await asyncio.gather(*(client.call_tool("refund", {"cents": cents}) for _ in range(6)))

        return talk(create_server(self.executor(), access=Access("ann")), self.mode, conversation)

    def waiting(self):
        return [record.ticket for record in self.journal.pending()]


@pytest.fixture
def desk(tmp_path, mode):
    return Desk(tmp_path / "j.db", mode)


def test_one_approval_pays_once_however_often_the_client_asks(desk):
    held = [*desk.ask_at_once(), desk.ask()]
    (key,) = desk.waiting()
    assert all(reply.is_error and reply.meta["toolrail/pending"] == [key] for reply in held)
    assert "waits for a person" in text_of(held[0])
    desk.executor().approve(key)
    assert desk.ask(caller="bob").is_error and desk.ask(cents=501).is_error
    assert desk.paid == []

    assert any(not reply.is_error for reply in desk.ask_at_once())
    desk.executor().approve(key)
    again = desk.ask()
    assert again.is_error and again.meta["toolrail/pending"] != [key]
    assert desk.paid == [500]


def test_a_call_that_went_on_by_itself_is_collected_and_not_repeated(desk):
    desk.ask()
    (key,) = desk.waiting()
    desk.executor().approve(key)
    desk.executor().execute(ToolCall("", "refund", {"cents": 500}), key=key.removeprefix("ann@"), caller="ann")
    reply = desk.ask()
    assert reply.structured_content == {"result": "2030-01-02"}
    assert "ran once" in text_of(reply)
    assert (desk.paid, desk.waiting()) == ([500], [])


def test_a_refusal_that_may_pass_does_not_lose_the_held_call(desk):
    def refuse(call, context, proceed):
        raise ToolError("Slow down.", type="rate_limit", recoverable=True)

    desk.ask()
    desk.executor().approve(*desk.waiting())
    server = create_server(desk.executor(middleware=[refuse]), access=Access("ann"))
    assert "Slow down." in text_of(ask(server, desk.mode, "refund", cents=500))
    assert (desk.ask().is_error, desk.paid) == (False, [500])


def test_calls_with_equal_validated_arguments_wait_as_one(tmp_path, mode):
    sent = []

    @tool(approve=True)
    def mail(to: str, fee: Decimal, reference: Annotated[UUID, Field(default_factory=uuid4)], cc: str = "") -> str:
        sent.append(to)
        return "sent"

    executor = ToolExecutor([mail], journal=tmp_path / "j.db")
    calls = [{"to": to, **rest} for to in "abc" for rest in ({"fee": "1.5"}, {"fee": "1.50", "cc": ""})]

    async def ask_at_once(client):
        return await asyncio.gather(*(client.call_tool("mail", arguments) for arguments in calls))

    talk(create_server(executor), mode, ask_at_once)
    assert sorted(record.pending.arguments["to"] for record in executor.journal.pending()) == ["a", "b", "c"]
    for record in executor.journal.pending():
        executor.approve(record.ticket)
    for arguments in calls[0], calls[3], calls[4]:
        assert not ask(create_server(executor), mode, "mail", **arguments).is_error
    assert sent == ["a", "b", "c"]


def test_a_write_is_new_once_the_client_has_been_told_how_the_last_one_ended(desk):
    replies = [desk.ask(cents=5) for _ in range(2)]
    assert (desk.paid, "ran once" in text_of(replies[1])) == ([5, 5], False)


@pytest.mark.parametrize(("mode", "asks_too_soon"), [("legacy", False), ("auto", False), ("auto", True)])
def test_a_client_that_gave_up_on_a_write_collects_its_result(mode, asks_too_soon):
    paid, may_finish = [], threading.Event()

    @tool(effect="write")
    def pay() -> str:
        paid.append(1)
        may_finish.wait(30)
        return "paid"

    async def record_becomes(state):
        await asyncio.to_thread(eventually, lambda: paid and executor.store.calls(name="pay", states=[state]))

    async def conversation(client):
        first = asyncio.create_task(client.call_tool("pay"))
        await record_becomes("running")
        first.cancel()
        await asyncio.wait([first])
        await client.list_tools()  # The server has now heard of the cancellation.
        if mode == "auto":  # Under the older protocol, the SDK lets the request run on.
            await record_becomes("unknown")
        if asks_too_soon:
            assert "may have taken effect" in text_of(await client.call_tool("pay"))
        may_finish.set()
        await record_becomes("done")
        return await client.call_tool("pay")

    executor = ToolExecutor([pay])
    reply = talk(create_server(executor), mode, conversation)
    assert ("a repeat" if asks_too_soon else "ran once") in text_of(reply)
    assert (reply.is_error, paid) == (False, [1])


def test_a_cancellation_counts_on_any_replica_if_it_crosses_the_answer(desk):
    def send(method, params, **more):
        headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        return httpx2.post(url, json=message, headers=headers, trust_env=False).text

    refund = {"name": "refund", "arguments": {"cents": 5}}
    with running(endpoint(desk.executor())) as url:
        send("tools/call", refund, id=1)
        send("notifications/cancelled", {"requestId": 1})
        assert "ran once" in send("tools/call", refund, id=1)
        assert desk.paid == [5]
        send("tools/call", refund, id=2)
    assert desk.paid == [5, 5]


def test_a_result_that_comes_later_is_collected_by_the_same_call(tmp_path, mode):
    jobs = []

    def export(context: ToolContext) -> int | Later:
        jobs.append(context.key)
        return Later()

    executor = ToolExecutor([export], journal=tmp_path / "journal.db")
    for _ in range(2):
        assert "again later" in text_of(ask(create_server(executor), mode, "export"))
    executor.answer(*jobs, 7)
    assert ask(create_server(executor), mode, "export").structured_content == {"result": 7}
    assert (ask(create_server(executor), mode, "export").is_error, len(jobs)) == (True, 2)


@pytest.mark.parametrize("text", ["hello", "12"])
def test_bytes_are_structured_as_their_text(mode, text):
    server = create_server(ToolExecutor([returning(bytes, text.encode())]))
    assert ask(server, mode, "get").structured_content == {"result": text}


@pytest.mark.parametrize(("returns", "value"), [(str, "paid"), (int, 7)])
def test_a_note_for_the_model_is_no_part_of_the_structured_value(mode, tmp_path, returns, value):
    @tool(approve=Approval(editable=["cents"]))
    def pay(cents: int) -> returns:
        return value

    executor = ToolExecutor([pay], journal=tmp_path / "journal.db")

    def send():
        return talk(create_server(executor), mode, lambda client: client.call_tool("pay", {"cents": 900}))

    send()
    executor.approve(executor.pending()[0], arguments={"cents": 300})
    reply = send()
    assert all("a person changed" in text for text in (reply.content[0].text, reply.structured_content.pop("_text")))
    assert reply.structured_content == {"result": value}
