"""The README and the manual: their code runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.providers.loopback import Loopback
from tests.support import ROOT, call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^(<!-- not run: [^\n]+ -->\n)?```python\n(.*?)^```$")
TURNS = {  # For the pages that call a provider.
    "README.md": [[call("refund", order_id=1042, cents=500)], "Refunded."],
    "migrating.md": [[call("get_order", order_id=1042)], "It has shipped."],
}


def code_of(page):
    return "\n".join(code for exempt, code in BLOCK.findall(page.read_text()) if not exempt)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    with Loopback(TURNS.get(page.name, ())) as server:
        provider = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "none"}
        command = [sys.executable, "page.py"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | provider, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not server.turns
    if page.name == "README.md":
        assert f"```text\n{done.stdout}```" in page.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = (ROOT / "docs/index.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"({page.name})" not in index] == ["index.md"]


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.pyi?))`", (ROOT / "docs/architecture.md").read_text())
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "src/toolrail" / path).exists())] == []
