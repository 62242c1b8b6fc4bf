"""The office as a process, and what people do in its console."""

import json
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.service.server import Host
from tests.support import ROOT

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


class Office(Host):
    def command(self, target, options):
        start = (
            f"import runpy, sys; sys.path.append({str(ROOT)!r}); "
            "runpy.run_module('tests.service.console.office', run_name='__main__')"
        )
        return [sys.executable, "-c", start, options[options.index("--port") + 1]]


def go_to(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.locator("nav [aria-current]")).to_contain_text(view)


def choose(page, tool):
    page.locator(".tool-list").get_by_text(tool, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(tool)


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def press(place, name):
    button(place, name).click()


def field(place, name):
    return place.get_by_label(name, exact=True)


def double_click(page, target, gap, *, is_known=True):
    """Click twice on one spot, `gap` seconds apart. Unless `is_known`, the browser takes them for two single clicks."""
    target.hover()
    for count in 1, 2 if is_known else 1:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        time.sleep(gap)


def say(page, message):
    field(page, "Message").fill(message)
    expect(button(page, "Send")).to_be_enabled()
    page.keyboard.press("Enter")


def card(page, text=None):
    """The cards of calls and plans; with `text`, those that have it in their title or arguments."""
    return page.locator(".decision", has=text and page.locator(".title h2, .arguments", has_text=text))


def ask(client, tool, **arguments):
    """Make a call that waits, and give its key."""
    return client.execute(tool, **arguments).json()["pending"][0]["key"]


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)


@contextmanager
def answered_late(page, pattern):
    """The request that matches arrives at once, but the page gets its answer only when the block ends."""
    held = []
    page.route(pattern, lambda route: held.append((route, route.fetch())))
    yield
    while not held:
        page.wait_for_timeout(10)  # Playwright runs handlers only during its own calls.
    ((route, answer),) = held
    route.fulfill(response=answer)


def script(code):
    """The message that makes the office's model send a script."""
    return f"run_script {json.dumps({'code': code})}"
