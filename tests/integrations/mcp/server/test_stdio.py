"""`toolrail mcp`, as a real process."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support import eventually

TOOLRAIL = [sys.executable, "-m", "toolrail"]
DESK = str(Path(__file__).with_name("desk.py"))


@pytest.mark.parametrize(("mode", "by_variable"), [("legacy", False), ("auto", False), ("auto", True)])
def test_a_desktop_client_gets_its_refund_once_a_person_approves(tmp_path, mode, by_variable):
    ledger, journal = tmp_path / "ledger", ["--journal", str(tmp_path / "j.db")]
    arguments = [*TOOLRAIL[1:], "mcp", DESK, *([] if by_variable else journal)]
    environment = os.environ | {"LEDGER": str(ledger), "TOOLRAIL_JOURNAL": journal[1] if by_variable else ""}
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)

    async def converse():
        async with Client(server, mode=mode) as client:
            assert (await client.call_tool("noisy", {"text": "é"})).structured_content == {"result": "é"}
            assert (await client.call_tool("chart")).content[-1].mime_type == "image/png"
            (key,) = (await client.call_tool("refund", {"cents": 5})).meta["toolrail/pending"]
            assert not ledger.exists()
            subprocess.run([*TOOLRAIL, "runs", "approve", key, *journal], check=True)
            assert (await client.call_tool("refund", {"cents": 5})).structured_content == {"result": "paid"}
            assert (await client.call_tool("refund", {"cents": 5})).is_error

    asyncio.run(converse())
    assert ledger.read_text() == "refund 5\n"


def test_only_messages_reach_the_client_and_a_write_outlasts_it(tmp_path):
    ledger, pipe = tmp_path / "ledger", subprocess.PIPE
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    environment = os.environ | {"LEDGER": str(ledger)}

    def send(name, **arguments):
        params = {"name": name, "arguments": arguments, "_meta": meta}
        request = {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": params}
        print(json.dumps(request), file=server.stdin, flush=True)

    command = [*TOOLRAIL, "mcp", DESK]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment) as server:
        send("noisy", text="hello")
        assert json.loads(server.stdout.readline())["result"]["structuredContent"] == {"result": "hello"}
        send("slow_write")
        eventually(ledger.exists)
        output, errors = server.communicate()
    assert ("noise" in output, errors.count("noise"), server.returncode) == (False, 5, 0)
    assert ledger.read_text().split() == ["begun", "ended"]
