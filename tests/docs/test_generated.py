"""The pages that are made from the code are current, and leave nothing out."""

import re

import pytest

import toolrail
from manual import commands, promises, reference, routes
from tests.support import ROOT


@pytest.mark.parametrize("source", [reference, commands, routes, promises], ids=lambda source: source.__name__)
def test_the_pages_are_current(source):
    outdated = [path.name for path, text in source.pages().items() if path.read_text() != text]
    assert not outdated, "Run `make docs`, or `python -m manual`."


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    documented = re.findall(r"(?m)^from toolrail import (\w+)$", text)
    assert sorted(documented) == sorted(toolrail.__all__), "Give each public name a place in manual/contents.py."
