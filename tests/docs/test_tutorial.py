"""The tutorial's files, commands and output are the real ones, and the console has what the page says."""

import sysconfig

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.docs.reader import Reader
from tests.service.console.conftest import CHROMIUM
from tests.support import require


def settle_in_the_console(link):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page = browser.new_page()
        page.goto(link)
        menu, main = page.get_by_role("navigation"), page.get_by_role("main")

        menu.get_by_role("link", name="Inbox").click()
        expect(main).to_contain_text("900")
        main.get_by_label("Its result").fill("Refunded 900 cents.")
        main.get_by_role("button", name="It happened").click()
        expect(main.get_by_role("button", name="It happened")).to_be_hidden()

        menu.get_by_role("link", name="Runs").click()
        main.get_by_text("Refund 900 cents on order 1043.").click()
        expect(main).to_contain_text("The desk says: Refunded 900 cents.")

        menu.get_by_role("link", name="Audit").click()
        expect(main.get_by_role("row").filter(has_text="approved").filter(has_text="bob")).to_have_count(2)


@pytest.mark.slow
def test_a_reader_sees_what_the_page_shows(tmp_path):
    require(CHROMIUM, "needs Chromium")
    Reader(tmp_path, sysconfig.get_path("scripts")).follow(settle_in_the_console)
