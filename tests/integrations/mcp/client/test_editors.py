"""Files of servers, as editors save them."""

import json
from pathlib import Path

import pytest

from toolrail.integrations.mcp.client.config import servers_of

SERVER = '{"a": {"command": "x", "args": ["http://a/*b*/", ",]", "\\"//",], /* old */ }, // the last\n}'


@pytest.mark.parametrize(
    "text",
    ['{"mcpServers": %s}', '{"inputs": [], "servers": %s}', '// Mine\n{"a.b": 1, "mcp": {"servers": %s,},} // end'],
)
def test_comments_and_trailing_commas_are_not_settings(tmp_path, text):
    (path := tmp_path / "settings.json").write_text(text % SERVER)
    assert servers_of(path)["a"].args == ["http://a/*b*/", ",]", '"//']


@pytest.mark.parametrize("folder", [".vscode", ".cursor", "configs"])
def test_an_editors_variables(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("PORT", "80")
    monkeypatch.chdir(tmp_path if folder == "configs" else "/")
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}", "${env:PORT}"]
    entry = {"command": "x", "args": args, "envFile": "${workspaceFolder}/.env", "env": {"B": "own", "C": None}}
    (tmp_path / ".env").write_text("A='p$ss'\nB=stored\nC=stored\n")
    (path := tmp_path / folder / "mcp.json").parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"servers": {"a": entry}}))
    server = servers_of(path)["a"]
    assert server.args == [str(tmp_path / "a"), tmp_path.name, str(Path.home()), "80"]
    assert server.environment() == {"A": "p$ss", "B": "own"}
    assert server.cwd == (None if folder == "configs" else str(tmp_path))
