"""Keys and options: what a first start does, and how a mistake is named."""

import re
import socket
import subprocess

import pytest

from tests.service.desk import TOOLS, executor
from tests.service.server import DESK, Server, command, environment, events_of
from toolrail.errors import UsageError
from toolrail.service import ApiKey, create_app, read_keys

pytestmark = pytest.mark.slow


def test_with_no_key_set_one_is_made_and_only_chat_needs_a_model(tmp_path):
    with Server(tmp_path, target=f"{DESK}:executor", keys=None) as server:
        client = server.client()
        assert client.execute("add", a=1, b=2).status_code == 401
        client.headers["Authorization"] = "Bearer " + re.search(r"#key=(\S+)", server.banner)[1]
        assert client.execute("add", a=1, b=2).json()["result"] == 3
        refusal = client.chat("Hello")
        assert (refusal.status_code, "--model" in refusal.json()["detail"]) == (409, True)
        assert (tmp_path / "toolrail.db").exists()


def test_no_auth_asks_for_no_key_and_still_refuses_other_sites(tmp_path):
    with Server(tmp_path, "--no-auth", "--allow-host", "tools.example", keys=None) as server:
        client = server.client()
        assert client.get("/v1/me", headers={"Host": "tools.example"}).status_code == 200
        for headers in {"Origin": "https://other.example"}, {"Host": "rebound.example"}:
            call = {"name": "pay", "arguments": {"memo": "forged"}}
            assert client.post("/v1/tools/execute", json=call, headers=headers).status_code == 403
        assert server.count("pay forged") == 0


def test_a_model_that_says_nothing_is_given_up_and_the_chat_is_told(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        model = "--model", "openai-chat:m", "--base-url", f"http://127.0.0.1:{silent.getsockname()[1]}"
        with Server(tmp_path, *model, "--model-timeout", "0.2", OPENAI_API_KEY="dummy") as server:
            events = list(events_of(server.client("ann").chat("Hello", stream=True)))
    assert "model_delayed" in [event["type"] for event in events]
    assert events[-1]["error"]["type"] == "provider"


def test_no_auth_is_refused_off_loopback(tmp_path):
    arguments = command(DESK, "--no-auth", "--host", "0.0.0.0", "--port", "0")
    ended = subprocess.run(arguments, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0
    assert "loopback alone" in ended.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "There are no keys"),
        ("[shop\n", "line 1"),
        ('secret = "s"', "Each key is a table"),
        ("[shop]", "either secret or secret_env"),
        ('[shop]\nsecret = "s"\ntool = ["add"]', "no option 'tool'"),
        ('[shop]\nsecret = "s"\ntools = "add"', "tools takes a list"),
        ('[shop]\nsecret = "s"\nadmin = "false"', "admin takes true or false"),
        ('[shop]\nsecret = "s"\nrate_limit = "often"', "'shop': A rate limit looks like"),
        ('[shop]\nsecret_env = "NO_SUCH_VARIABLE"', "NO_SUCH_VARIABLE, which is not set"),
        ('[shop]\nsecret = "${SHOP_KEY}"', 'secret_env = "SHOP_KEY"'),
        ('[shop]\nsecret_env = "sk-live-123"', "from secret_env's variable"),
        ('[shop]\nsecret = "$SHOP_KEY"', 'secret_env = "SHOP_KEY"'),
        ('[shop]\nsecret = "s"\n[desk]\nsecret = "s"', "the same secret"),
        ('[shop]\nsecret = "s"\ntools = ["ad"]', "'shop' names 'ad', which is not a tool"),
        ('[shop]\nsecret = "s"\napprove = ["refunds"]', "'shop' names 'refunds', which is not a tool"),
    ],
)
def test_a_mistake_in_the_keys_is_named(tmp_path, text, message):
    (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        create_app(executor, keys=read_keys(tmp_path / "keys.toml"), journal=tmp_path / "journal.db")


def test_a_dependency_that_a_key_would_lack_is_named_at_the_start(tmp_path):
    with pytest.raises(UsageError, match=r"'shop', .* 'tenant'"):
        create_app(TOOLS, keys=[ApiKey("shop", "s")], journal=tmp_path / "journal.db")
