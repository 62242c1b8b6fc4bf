"""The console, in headless Chromium, against a real service."""

import shutil
from contextlib import ExitStack
from itertools import count

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.console.network import Network
from tests.service.console.pages import Office
from tests.support import require

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

expect.set_options(timeout=20_000)
_tenants = count()


@pytest.fixture(scope="module")  # No wider: while Playwright is open, its thread cannot run another event loop.
def browser():
    require(CHROMIUM, "needs Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    with Office(tmp_path_factory.mktemp("console")) as office:
        yield office


@pytest.fixture
def network(office):
    with Network(office.url) as network:
        yield network


@pytest.fixture
def tenant():
    return f"shop-{next(_tenants)}"


@pytest.fixture
def api(office, tenant):
    """Gives a person's HTTP client."""

    def client_of(name):
        client = office.client()
        client.headers["Cookie"] = f"login={name}@{tenant}"
        return client

    return client_of


@pytest.fixture
def visit(browser, office, tenant):
    """Opens the console as a person. A script's error, or anything that the security policy blocks, fails the test."""
    faults = []

    def open_console(name, address="", *, at=office, **options):
        page = pages.enter_context(browser.new_page(locale="en-GB", **options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type != "error" or "Failed to load" in line.text or faults.append(line))
        if name:
            page.context.add_cookies([{"name": "login", "value": f"{name}@{tenant}", "url": at.url}])
        page.goto(f"{at.url}/#/{address}")
        return page

    with ExitStack() as pages:
        yield open_console
    assert not faults
