"""Imported tools, served again to the official client."""

import asyncio
import getpass
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import httpx2
import mcp_types as types
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth

from tests.integrations.mcp.serving import running
from tests.integrations.openapi import shop
from tests.support import eventually, require
from toolrail import Approval, ToolExecutor, UsageError
from toolrail.integrations.mcp import from_mcp
from toolrail.integrations.mcp.server import Access, create_server
from toolrail.journal.store import Journal
from toolrail.service import ApiKey, create_app

TOOLRAIL = [sys.executable, "-m", "toolrail"]
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
ROWS = {
    "title": "Rows",
    "outputSchema": COUNT,
    "inputSchema": {"type": "object", "properties": {"filter": True}},
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
BLOCKS = [
    {"type": "text", "text": "Cut short.", "annotations": {"audience": ["user"]}},
    {"type": "resource_link", "uri": "file:///all.csv", "name": "all.csv"},
    {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "card 4111"}},
]
META = {"example.com/card": "4111", "toolrail/pending": ["not ours"]}
ANSWER = {"content": BLOCKS, "structuredContent": {"count": 3}, "_meta": META}


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


def dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def talk(executor, mode, conversation, access=None):
    async def run():
        async with Client(create_server(executor, access=access), mode=mode) as client:
            return await conversation(client)

    return asyncio.run(run())


def test_nothing_is_dropped_on_the_way(script, mode):
    failure = {"isError": True, "content": BLOCKS[:2], "structuredContent": {"hint": "unlock it"}}
    definitions = {"rows": ROWS, "fail": {"outputSchema": {"type": "object", "required": 1}}}
    report = {"progress": 1, "total": 2, "message": "Half"}
    server = script(definitions, answers={"rows": ANSWER, "fail": failure}, progress=[report], instructions="Be brief.")
    reports = []

    async def note(*report):
        reports.append(report)

    async def converse(client):
        rows, fail = (await client.list_tools()).tools
        assert (client.instructions, rows.title, rows.output_schema, fail.output_schema) == (
            "Be brief.",
            "Rows",
            COUNT,
            None,
        )
        assert dump(rows.annotations) == {"readOnlyHint": False, "idempotentHint": False, "openWorldHint": False}
        reply = await client.call_tool("rows", progress_callback=note)
        assert ([dump(block) for block in reply.content], reply.structured_content) == (BLOCKS, {"count": 3})
        assert reply.meta["example.com/card"] == "4111" and "toolrail/pending" not in reply.meta
        reply = await client.call_tool("fail")
        assert (reply.is_error, reply.structured_content) == (True, {"hint": "unlock it"})
        assert "Cut short." in reply.content[0].text and dump(reply.content[1]) == BLOCKS[1]

    with from_mcp(server.command) as tools:
        talk(ToolExecutor(tools), mode, converse)
    assert reports == [(1, 2, "Half")]


def test_what_middleware_or_a_cap_removed_is_not_passed_on(script, mode):
    def redact(call, context, proceed):
        result = proceed()
        return replace(result, content=result.content.replace("4111", "****"))

    with from_mcp(script({"rows": ROWS}, answers={"rows": ANSWER}).command) as tools:
        redacted, capped = (
            talk(executor, mode, lambda client: client.call_tool("rows"))
            for executor in (ToolExecutor(tools, middleware=[redact]), ToolExecutor(tools, max_content=12))
        )
    assert redacted.structured_content["count"] == capped.structured_content["count"] == 3
    assert "4111" not in json.dumps([dump(redacted), *map(dump, capped.content)])


def test_a_client_is_told_of_an_approvers_edit(script, tmp_path):
    pay = {"inputSchema": {"type": "object", "properties": {"cents": {"type": "integer"}}}, "outputSchema": COUNT}
    server = script({"pay": pay}, answers={"pay": ANSWER})
    with from_mcp(server.command, policies={"pay": {"approve": Approval(editable=["cents"])}}) as tools:
        executor = ToolExecutor(tools, journal=tmp_path / "journal.db")

        def approved(**changes):
            talk(executor, "auto", lambda client: client.call_tool("pay", {"cents": 900}))
            executor.approve(executor.pending()[0], arguments=changes)
            return talk(executor, "auto", lambda client: client.call_tool("pay", {"cents": 900}))

        assert [dump(block) for block in approved().content] == BLOCKS
        edited = approved(cents=500)
    assert all('{"cents":500}' in text for text in (edited.content[0].text, edited.structured_content["_text"]))
    assert edited.structured_content["count"] == 3


def test_a_result_that_comes_from_the_cache_still_fits_and_says_all(script, mode):
    server = script({"rows": ROWS}, answers={"rows": ANSWER})
    with from_mcp(server.command, policies={"rows": {"effect": "read", "cache": 60}}) as tools:
        executor = ToolExecutor(tools)
        _, cached = (talk(executor, mode, lambda client: client.call_tool("rows")) for _ in range(2))
    assert (server.calls, cached.structured_content["count"]) == (["rows"], 3)
    assert all(part in cached.content[0].text for part in ("Cut short.", "file:///all.csv", "card 4111"))


def test_a_caller_reads_the_instructions_of_its_own_servers_alone(script):
    async def instructions(client):
        return client.instructions

    servers = {name: script({"it": {}}, instructions=f"About {name}.").entry for name in "ab"}
    with from_mcp({"mcpServers": servers}) as tools:
        assert talk(ToolExecutor(tools), "auto", instructions, Access(allowed=["b__it"])).endswith("b__:\nAbout b.")


def test_over_http_only_a_key_that_may_approve_is_asked(script, tmp_path):
    server, lock, asked = script({"rows": ROWS}, answers={"rows": ANSWER}), tmp_path / "tools.lock", []
    from_mcp(server.command, lock=lock).close()
    server.change(tools={"rows": ROWS, "withheld": {}})
    keys = [ApiKey("bot", "bot-secret", tools=["rows", "withheld"]), ApiKey("ann", "ann-secret", approve=True)]

    def rows(name):
        async def approve(context, request):
            asked.append(name)
            return types.ElicitResult(action="accept", content={"approve": True})

        async def converse():
            async with Client(f"{url}/mcp", auth=BearerAuth(f"{name}-secret"), elicitation_callback=approve) as client:
                return await client.call_tool("rows")

        return asyncio.run(converse())

    with from_mcp(server.command, lock=lock, policies={"*": {"approve": True}}) as tools:
        executor = ToolExecutor(tools, journal=tmp_path / "journal.db")
        with running(create_app(executor, keys=keys)) as url:
            assert [dump(block) for block in rows("ann").content] == BLOCKS
            (key,) = rows("bot").meta["toolrail/pending"]
            ann = {"Authorization": "Bearer ann-secret"}
            httpx2.post(f"{url}/v1/calls/{key}/approve", headers=ann, trust_env=False).raise_for_status()
            eventually(lambda: len(server.calls) == 2)
            assert rows("bot").structured_content["count"] == 3
    assert (asked, server.calls) == (["ann"], ["rows"] * 2)


def test_a_gateway_to_three_real_servers(tmp_path, script, mode):
    programs = {name: shutil.which(f"mcp-server-{name}") for name in ("filesystem", "memory", "everything")}
    require(all(programs.values()), "mcp-server-filesystem, -memory and -everything (npm) are not all on PATH")
    (inbox := tmp_path / "inbox").mkdir()
    bank, asked = script({"pay": {"inputSchema": {"properties": {"cents": {"type": "integer"}}}}}), []
    servers = {
        "files": {"command": programs["filesystem"], "args": [str(inbox)]},
        "memory": {"command": programs["memory"], "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}},
        "demo": {"command": programs["everything"]},
        "bank": bank.entry,
        "down": {"command": str(tmp_path / "absent")},
    }
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "policy.toml").write_text("""
        lock = "tools.lock"
        trust_hints = true
        tools.files__write_file.approve = true
        tools."down__*".approve = true
        tools.bank__pay = {approve.above.cents = 500, budget = {amount = "cents", limit = 1000}}
    """)
    target = [str(tmp_path / "servers.json"), "--policy", str(tmp_path / "policy.toml")]
    gateway = StdioServerParameters(command=sys.executable, args=[*TOOLRAIL[1:], "mcp", *target], env=dict(os.environ))

    async def approve(context, request):
        asked.append(request.message.splitlines()[0])
        return types.ElicitResult(action="accept", content={"approve": True})

    async def converse():
        async with Client(gateway, mode=mode, elicitation_callback=approve) as client:

            async def names():
                return {tool.name for tool in (await client.list_tools(cache_mode="refresh")).tools}

            assert {name.partition("__")[0] for name in await names()} == {"files", "memory", "demo", "bank"}
            note = {"path": str(inbox / "note.txt")}
            await client.call_tool("files__write_file", note | {"content": "Hello"})
            assert (await client.call_tool("files__read_text_file", note)).structured_content == {"content": "Hello"}
            ann = {"name": "Ann", "entityType": "person", "observations": []}
            await client.call_tool("memory__create_entities", {"entities": [ann]})
            assert (await client.call_tool("memory__read_graph")).structured_content["entities"] == [ann]
            assert (await client.call_tool("demo__get-resource-links", {"count": 1})).content[
                -1
            ].type == "resource_link"

            payments = [await client.call_tool("bank__pay", {"cents": cents}) for cents in (100, 600, 400)]
            assert [reply.is_error for reply in payments] == [False, False, True]
            assert "only 300 is left" in payments[-1].content[0].text

            bank.change(tools={"pay": {"inputSchema": {"properties": {"cents": {}}}}, "delete_all": {}})
            assert "has changed this tool" in (await client.call_tool("bank__pay", {"cents": 1})).content[0].text
            assert not await names() & {"bank__pay", "bank__delete_all"}
            with pytest.raises(MCPError, match="withheld"):
                await client.call_tool("bank__delete_all")
            shown = subprocess.run(
                [*TOOLRAIL, "lock", *target, "--accept", "bank__pay"], capture_output=True, text=True
            )
            assert "bank__pay: changed, accepted" in shown.stdout
            assert not (await client.call_tool("bank__pay", {"cents": 300})).is_error
            assert (await client.call_tool("bank__pay", {"cents": 1})).is_error

    asyncio.run(converse())
    assert (asked, bank.calls) == (["Approve files__write_file?", "Approve bank__pay?"], ["pay"] * 3)
    approvals = [event for event in Journal(tmp_path / "toolrail.db").events() if event.type == "approved"]
    assert [(event.name, event.by) for event in approvals] == [
        (name, getpass.getuser()) for name in ("files__write_file", "bank__pay")
    ]


def test_one_file_holds_servers_and_apis_under_one_policy_and_lock(script, tmp_path):
    (tmp_path / "shop.json").write_text(json.dumps(shop.app.openapi()))
    path, lock = tmp_path / "servers.json", tmp_path / "tools.lock"

    async def converse(client):
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names == {"db__rows", "shop__get_order", "shop__refund"}
        order = await client.call_tool("shop__get_order", {"order_id": "7"})
        refund = await client.call_tool("shop__refund", {"order_id": 7, "cents": 5})
        assert (json.loads(order.content[0].text)["tenant"], refund.is_error) == ("north", True)

    with running(shop.app) as url:
        api = {"openapi": "shop.json", "url": url, "enabledTools": ["get_order", "refund"]}
        api["headers"] = {"X-Shop": shop.KEY, "X-Tenant": "north"}
        path.write_text(json.dumps({"mcpServers": {"db": script({"rows": ROWS}).entry, "shop": api}}))
        with from_mcp(path, lock=lock, policies={"shop__refund": {"approve": True}}) as tools:
            talk(ToolExecutor(tools), "auto", converse)
    assert json.loads(lock.read_text())["tools"].keys() == {"db__rows", "shop__get_order", "shop__refund"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"openapi": "shop.json"}, 'needs the "url"'),
        ({"openapi": "shop.json", "url": "http://127.0.0.1:1", "disabledTools": ["refnd"]}, "Did you mean refund"),
        ({"url": "http://127.0.0.1:1", "fixed": {"owner": "acme"}}, 'does not apply without "openapi"'),
    ],
)
def test_an_api_that_is_set_up_wrongly_is_refused(tmp_path, entry, message):
    (tmp_path / "shop.json").write_text(json.dumps(shop.app.openapi()))
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    with pytest.raises(UsageError, match=message):
        from_mcp(tmp_path / "servers.json")


@pytest.mark.parametrize("is_down_later", [False, True])
def test_with_no_journal_given_a_restart_does_not_forget_what_the_client_has_read(tmp_path, script, is_down_later):
    web, bank = script({"fetch": {"annotations": {"openWorldHint": True}}}), script({"pay": {}})
    servers = tmp_path / "servers.json"
    servers.write_text(json.dumps({"mcpServers": {"web": web.entry, "bank": bank.entry}}))
    assert not start_and_call(servers, "web__fetch").is_error
    web.change(down=is_down_later)
    assert (len(start_and_call(servers, "bank__pay").meta["toolrail/pending"]), bank.calls) == (1, [])
    assert [each.name for each in Journal(tmp_path / "toolrail.db").pending()] == ["bank__pay"]


def test_tools_that_read_nothing_untrusted_get_no_journal(tmp_path, script):
    servers = tmp_path / "servers.json"
    servers.write_text(json.dumps({"mcpServers": {"bank": script({"pay": {}}).entry}}))
    assert (start_and_call(servers, "bank__pay").is_error, list(tmp_path.glob("*.db"))) == (False, [])


def test_a_module_has_that_journal_beside_its_file_wherever_it_is_started(tmp_path):
    (tmp_path / "mailbox_desk.py").write_text("from toolrail import tool\n\n@tool(untrusted=True)\ndef read(): ...")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run(
        [*TOOLRAIL, "mcp", "mailbox_desk:read"],
        input="",
        cwd=elsewhere,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, f"--journal {tmp_path / 'toolrail.db'}" in done.stderr) == (0, True)


@pytest.mark.parametrize("is_down", [False, True])
def test_if_that_journal_cannot_be_opened_only_untrusted_tools_stop_the_start(tmp_path, script, is_down):
    web, bank = script({"fetch": {"annotations": {"openWorldHint": True}}}, down=is_down), script({"pay": {}})
    servers = tmp_path / "servers.json"
    servers.write_text(json.dumps({"mcpServers": {"web": web.entry, "bank": bank.entry}}))
    (tmp_path / "toolrail.db").mkdir()
    done = subprocess.run([*TOOLRAIL, "mcp", servers], input="", capture_output=True, text=True)
    assert (done.returncode == 0, "pass --journal" in done.stderr) == (is_down, not is_down)


def start_and_call(target, name):
    async def converse():
        arguments = [*TOOLRAIL[1:], "mcp", str(target)]
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            return await client.call_tool(name)

    return asyncio.run(converse())
