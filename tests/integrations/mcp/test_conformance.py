"""The official conformance suite. docs/mcp.md names the scenarios that are left out, and why."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.mcp.conformance_tools import tools
from tests.integrations.mcp.serving import running
from tests.support import require
from toolrail.service import create_app

require(SUITE := shutil.which("conformance"), "@modelcontextprotocol/conformance (npm, on Node 22) is not on PATH")

CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress"]
SERVER = ["server-initialize", "ping", "tools-list", "json-schema-2020-12", "dns-rebinding-protection"]
CLIENT = ["tools_call", "elicitation-sep1034-client-defaults", "auth/scope-step-up", "auth/pre-registration"]
MORE_AUTH = [
    *(f"metadata-{variant}" for variant in ("default", "var1", "var2", "var3")),
    *(f"scope-{case}" for case in ("from-www-authenticate", "from-scopes-supported", "omitted-when-undefined")),
    *(f"token-endpoint-auth-{method}" for method in ("basic", "post", "none")),
    *(f"offline-access-{case}" for case in ("scope", "not-supported")),
    "scope-retry-limit",
    "basic-cimd",
    "resource-mismatch",
    "2025-03-26-oauth-endpoint-fallback",
    "client-credentials-basic",
]
if os.environ.get("TOOLRAIL_TEST_CONFORMANCE"):  # Each takes two processes, and these try the SDK more than us.
    CLIENT += ["initialize", "sse-retry", *(f"auth/{scenario}" for scenario in MORE_AUTH)]


def run_suite(folder, *arguments):
    environment = os.environ | {"TOOLRAIL_OAUTH_DIR": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([SUITE, *arguments], cwd=folder, env=environment, text=True, **pipes)


def test_as_a_server(tmp_path):
    with running(create_app(tools, auth=False, journal=tmp_path / "journal.db")) as url:
        report = run_suite(tmp_path, "server", "--url", f"{url}/mcp", "--suite", "all").stdout
    passed = re.findall(r"([\w-]+): [1-9]\d* passed, 0 failed", report)
    assert {*SERVER, *(f"tools-call-{case}" for case in CALLS)} <= set(passed), report


@pytest.mark.parametrize("scenario", CLIENT)
def test_as_a_client(tmp_path, scenario):
    command = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
    done = run_suite(tmp_path, "client", "--command", command, "--scenario", scenario)
    assert done.returncode == 0 and "0 failed, 0 warnings" in done.stdout, done.stdout
