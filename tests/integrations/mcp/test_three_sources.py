"""One task across a third party's MCP server, a running REST API and a local function."""

import shutil

import httpx2
from fastapi import FastAPI

from tests.integrations.mcp.serving import running
from tests.support import assert_valid_history, call, require
from toolrail import Agent, tool
from toolrail.integrations.mcp import from_mcp
from toolrail.integrations.openapi import from_openapi
from toolrail.testing import ScriptedModel


@tool(effect="read")
def share(cents: int, percent: int) -> int:
    """A percentage of an amount."""
    return cents * percent // 100


def shop(refunds):
    app = FastAPI()

    @app.get("/orders/{order_id}", operation_id="get_order")
    def get_order(order_id: int):
        return {"id": order_id, "cents": 4000}

    @app.post("/orders/{order_id}/refunds", operation_id="refund")
    def refund(order_id: int, cents: int):
        refunds.append((order_id, cents))
        return {"receipt": "R-1"}

    return app


def test_an_agent_settles_a_complaint(tmp_path):
    require(program := shutil.which("mcp-server-filesystem"), "mcp-server-filesystem (npm) is not on PATH")
    (folder := tmp_path / "inbox").mkdir()
    (complaint := folder / "complaint.txt").write_text("Order 1042 came late. I want 25% back.")
    (private := tmp_path / "private.txt").write_text("not for the agent")
    reply, refunds = folder / "reply.txt", []
    model = ScriptedModel(
        [
            [call("files__read_text_file", path=str(complaint)), call("files__read_text_file", path=str(private))],
            [call("files__read_text_file", path=str(complaint), haed=1), call("shop_get_order", order_id=1042)],
            [call("share", cents=4000, percent=25)],
            [call("shop_refund", order_id=1042, cents=1000)],
            [call("files__write_file", path=str(reply), content="Refunded: R-1")],
            "Done.",
        ]
    )
    servers = {"mcpServers": {"files": {"command": program, "args": [str(folder)]}}}
    with (
        running(shop(refunds)) as url,
        httpx2.Client(base_url=url) as client,
        from_mcp(servers, trust_hints=True) as files,
    ):
        api = from_openapi(f"{url}/openapi.json", client, prefix="shop_", policies={"shop_refund": {"approve": True}})
        agent = Agent(model, [*files, *api, share])
        run = agent.run("Deal with the complaint in the inbox.")
        assert (run.status, refunds, files.skipped) == ("paused", [], {})
        run = agent.resume(run.id, approve=[pending.key for pending in run.pending])

    read, outside, misspelt, order, amount, refund, _ = run.results
    assert "25% back" in read.content
    assert outside.error and "not for the agent" not in outside.content
    assert misspelt.error.type == "validation"
    assert ("4000" in order.content, amount.content, "R-1" in refund.content) == (True, "1000", True)
    assert (run.output, refunds, reply.read_text()) == ("Done.", [(1042, 1000)], "Refunded: R-1")
    assert_valid_history(run.messages)
