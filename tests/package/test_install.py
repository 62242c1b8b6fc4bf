"""The wheel, and the last commit by its git URL, each installed and used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.docs.reader import Reader
from tests.docs.test_tutorial import settle_in_the_console
from tests.support import ROOT

pytestmark = [
    pytest.mark.skipif(not os.environ.get("TOOLRAIL_TEST_INSTALL"), reason="downloads: set TOOLRAIL_TEST_INSTALL=1"),
    pytest.mark.timeout(900),
]


def run(*command, check=True):
    return subprocess.run(command, capture_output=True, text=True, check=check)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copy(ROOT / "examples/support_desk.py", "desk.py")
    run(sys.executable, "-m", "venv", "env")
    pip, toolrail = "env/bin/pip", "env/bin/toolrail"
    url = f"git+file://localhost{ROOT}"  # An older pip refuses a URL with no host.
    if source == "wheel":
        run(pip, "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()

    run(pip, "install", f"toolrail @ {url}")
    assert json.loads(run(toolrail, "schema", "desk.py").stdout)[0]["function"]["name"] == "get_order"
    assert "Espresso" in run(toolrail, "call", "desk.py", "get_order", '{"order_id": 1042}').stdout
    assert "toolrail[service]" in run(toolrail, "serve", "desk.py", check=False).stderr
    assert list(tmp_path.glob("env/lib/*/site-packages/toolrail/py.typed"))

    run(pip, "install", f"toolrail[service] @ {url}")
    (tmp_path / "tutorial").mkdir()
    Reader(tmp_path / "tutorial", tmp_path / "env/bin").follow(settle_in_the_console)
