"""The wheel, and the last commit by its git URL, each installed and used outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.request import urlopen

import pytest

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
    command = [toolrail, "serve", "desk.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://127[\d.:]+", line)))
            files = re.findall(r'"(console/[\w.]+)"', urlopen(address).read().decode())
            assert files
            assert all(urlopen(f"{address}/{name}").read() for name in files)
        finally:
            server.terminate()
