"""Undoing a run from its page."""

from playwright.sync_api import expect

from tests.service.console.pages import button, card, double_click, press


def test_a_run_is_undone_once_and_says_what_stays(visit, api, office, tenant):
    run = api("ann").chat(f'book {{"room": "{tenant}"}}\npay {{"memo": "{tenant}"}}').json()
    page = visit("dan", f"runs/{run['run_id']}")
    press(page, "Undo…")
    expect(page.get_by_role("dialog")).to_contain_text("1 write cannot be undone, and will stay.")
    double_click(page, button(page, "Undo"), 0.1)
    expect(page.locator(".undo .badge")).to_have_text(["undone", "cannot be undone"])
    expect(button(page, "Undo…")).to_be_hidden()
    page.reload()
    expect(page.locator(".undo .badge")).to_have_text(["undone", "cannot be undone"])
    assert office.count(f"unbook {tenant}") == 1


def test_an_undo_that_breaks_waits_for_a_person(visit, api, office):
    run = api("ann").chat('book {"room": "attic"}').json()
    page = visit("dan", f"runs/{run['run_id']}")
    press(page, "Undo…")
    press(page, "Undo")
    press(card(page, "book.undo"), "It happened")
    expect(page.locator(".undo .badge")).to_have_text(["undone"])
    assert office.count("unbook attic") == 1


def test_an_undo_that_a_person_calls_off_says_why_the_write_stays(visit, api):
    run = api("ann").chat('book {"room": "cellar"}').json()
    page = visit("dan", f"runs/{run['run_id']}")
    press(page, "Undo…")
    press(page, "Undo")
    press(card(page, "book.undo"), "It did not happen")
    expect(page.locator(".undo .note")).to_contain_text("dan")
    expect(button(page, "Undo…")).to_be_hidden()
    events = api("dan").get("/v1/audit", params={"tool": "book.undo"}).json()["events"]
    assert {event["by"] for event in events if event["type"] in ("requested", "approved")} == {"dan"}


def test_an_undo_that_a_switch_has_held_says_so_and_is_ordered_again(visit, api, office, tenant):
    run = api("ann").chat(f'book {{"room": "{tenant}"}}').json()
    api("dan").post("/v1/switches/disable", json={"tool": "*", "reason": "An incident."}).raise_for_status()
    page = visit("dan", f"runs/{run['run_id']}")
    press(page, "Undo…")
    press(page, "Undo")
    expect(page.get_by_text("Nothing was undone.")).to_contain_text("dan has switched off the undo.")
    api("dan").post("/v1/switches/enable", json={"tool": "*"}).raise_for_status()
    press(page, "Undo…")
    press(page, "Undo")
    expect(page.locator(".undo .badge")).to_have_text(["undone"])
    assert office.count(f"unbook {tenant}") == 1


def test_denying_the_retry_of_a_failed_undo_says_why_the_write_stays(visit, api):
    run = api("ann").chat('book {"room": "vault"}').json()
    page = visit("dan", f"runs/{run['run_id']}")
    press(page, "Undo…")
    press(page, "Undo")
    expect(card(page)).to_contain_text("The vault is locked.")
    press(card(page), "Deny")
    expect(page.locator(".undo .note")).to_contain_text("dan has decided to leave it")
    expect(button(page, "Undo…")).to_be_hidden()
