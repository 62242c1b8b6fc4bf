"""A write from a tool's form happens once. Each test counts what the tool really did."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.service.console.pages import button, card, double_click, field, press
from tests.support import eventually
from toolrail import Journal

SENT = "These arguments were already sent"


@pytest.mark.parametrize(("gap", "is_known"), [(0.06, True), (0.25, True), (0.25, False)])
def test_a_double_click_writes_once(visit, office, tenant, gap, is_known):
    page = visit("ann", "tools/pay")
    field(page, "memo").fill(tenant)
    double_click(page, button(page, "Run"), gap, is_known=is_known)
    expect(page.locator(".result")).to_have_text(f"paid {tenant}")
    press(page, "Run")
    expect(page.get_by_text(SENT)).to_be_visible()
    assert office.count(f"pay {tenant}") == 1


def test_a_held_enter_asks_for_one_approval(visit, api):
    page = visit("ann", "tools/refund")
    field(page, "memo").fill("held")
    for _ in range(14):
        page.keyboard.down("Enter")
        page.wait_for_timeout(30)
    expect(card(page)).to_contain_text("Waiting for somebody who may decide.")
    assert api("ann").get("/v1/pending").json()["total"] == 1


def test_running_the_same_arguments_again_is_deliberate(visit, office, tenant):
    page = visit("ann", "tools/pay")
    field(page, "memo").fill(tenant)
    press(page, "Run")
    expect(page.locator(".result")).to_be_visible()
    page.reload()
    expect(page.locator(".result")).to_have_text(f"paid {tenant}")
    page.get_by_role("radio", name="JSON").check()
    field(page, "Arguments as JSON").fill(f'{{"memo":"{tenant}"}}')
    press(page, "Run")
    expect(page.get_by_text(SENT)).to_be_visible()
    press(page, "Run again…")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert office.count(f"pay {tenant}") == 1
    press(page, "Run again…")
    double_click(page, button(page, "Run again"), 0.1)
    eventually(lambda: office.count(f"pay {tenant}") > 1)
    expect(page.get_by_role("heading", name="Result")).to_be_visible()
    assert office.count(f"pay {tenant}") == 2


@pytest.mark.parametrize("mishap", ["cut", "outage", "reload"])
def test_a_call_that_loses_its_connection_runs_once_and_is_found_again(visit, office, network, tenant, mishap):
    page = visit("ann", "tools/transfer", at=network)
    field(page, "gate").fill(tenant)
    press(page, "Run")
    eventually(lambda: office.count(f"began {tenant}"))
    if mishap == "cut":
        network.cut()
    elif mishap == "outage":
        network.go_down()
        expect(page.get_by_text("Finding out what happened")).to_be_visible()
        network.come_back()
    else:
        page.reload()
        expect(card(page)).to_contain_text("It is under way.")
    office.release(tenant)
    expect(page.locator(".result")).to_have_text("transferred")
    assert office.count(f"began {tenant}") == 1


def test_a_request_that_the_browser_sends_again_writes_once(visit, office, network, tenant):
    page = visit("ann", "tools/pay", at=network)
    field(page, "memo").fill(tenant)
    network.lose_answer_to = "POST"
    press(page, "Run")
    expect(page.locator(".result")).to_have_text(f"paid {tenant}")
    assert (network.lose_answer_to, office.count(f"pay {tenant}")) == (None, 1)


def test_a_call_that_never_arrived_is_sent_again_only_by_hand(visit, office, network, tenant):
    page = visit("ann", "tools/pay", at=network)
    field(page, "memo").fill(tenant)
    network.go_down()
    press(page, "Run")
    expect(page.locator("#offline")).to_be_visible()
    network.come_back()
    expect(page.get_by_text("no record of this call")).to_be_visible()
    assert office.count(f"pay {tenant}") == 0
    press(page, "Send it again")
    expect(page.locator(".result")).to_have_text(f"paid {tenant}")
    assert office.count(f"pay {tenant}") == 1


def test_a_write_of_unknown_outcome_is_not_offered_again(visit, office, tenant):
    page = visit("ann", "tools/lose")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("memo: required, but missing")
    field(page, "memo").fill(tenant)
    press(page, "Run")
    expect(card(page)).to_contain_text("outcome unknown")
    press(page, "Run")
    expect(page.get_by_text(SENT)).to_be_visible()
    expect(button(page, "Run again…")).to_be_hidden()
    assert office.count(f"lose {tenant}") == 1


def test_edits_that_are_taken_back_while_offline_find_the_first_call(visit, office, network, tenant):
    page = visit("ann", "tools/transfer", at=network)
    field(page, "gate").fill(tenant)
    press(page, "Run")
    eventually(lambda: office.count(f"began {tenant}"))
    network.go_down()
    expect(page.get_by_text("Finding out what happened")).to_be_visible()
    field(page, "gate").fill(f"{tenant}-edited")
    press(page, "Run")
    expect(page.get_by_text("Your last call may have arrived")).to_be_visible()
    field(page, "gate").fill(tenant)
    press(page, "Run")
    office.release(tenant)
    network.come_back()
    expect(page.locator(".result")).to_have_text("transferred")
    assert (office.count(f"began {tenant}"), office.count(f"began {tenant}-edited")) == (1, 0)


def test_earlier_arguments_are_known_after_other_calls_and_a_reload(visit, office, tenant):
    page = visit("ann", "tools/pay")
    for memo, shown in {tenant: ".result", "": "[role=alert]", "other": ".result"}.items():
        field(page, "memo").fill(memo)
        press(page, "Run")
        expect(page.locator(shown)).to_contain_text(memo or "required")
    page.reload()
    expect(page.locator(".result")).to_have_text("paid other")
    field(page, "memo").fill(tenant)
    press(page, "Run")
    expect(page.locator(".result")).to_have_text(f"paid {tenant}")
    expect(page.get_by_text(SENT)).to_be_visible()
    assert office.count(f"pay {tenant}") == 1


def test_a_call_whose_record_was_pruned_runs_again_only_deliberately(visit, office, tenant):
    page = visit("ann", "tools/pay")
    field(page, "memo").fill(tenant)
    press(page, "Run")
    expect(page.locator(".result")).to_be_visible()
    with closing(Journal(office.folder / "toolrail.db")) as journal:
        journal.prune(0)
    page.reload()
    expect(page.get_by_text("its record has since been removed")).to_be_visible()
    press(page, "Run")
    expect(page.get_by_text(SENT)).to_be_visible()
    expect(button(page, "Run again…")).to_be_visible()
    assert office.count(f"pay {tenant}") == 1


def test_a_write_is_refused_once_another_window_has_signed_in_elsewhere(visit, office, tenant):
    page = visit("ann", "tools/pay")
    field(page, "memo").fill(tenant)
    page.context.add_cookies([{"name": "login", "value": f"ann@not-{tenant}", "url": office.url}])
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("wrong_caller")
    press(page, "Reload")
    expect(page.locator("#tenant")).to_have_text(f"not-{tenant}")
    assert office.count(f"pay {tenant}") == 0


def test_a_secret_is_hidden_and_never_stored(visit, office, tenant):
    page = visit("ann", "tools/unlock")
    field(page, "door").fill(tenant)
    expect(field(page, "pin")).to_have_attribute("type", "password")
    for pin in "first-secret", "second-secret":
        field(page, "pin").fill(pin)
        press(page, "Run")
        eventually(lambda pin=pin: office.count(f"unlock {tenant} {pin}"))
    page.get_by_role("radio", name="JSON").check()
    field(page, "Arguments as JSON").press_sequentially("half typed")
    assert "-secret" not in page.evaluate("JSON.stringify({...sessionStorage, ...localStorage})")
    page.reload()
    field(page, "Arguments as JSON").fill(f'{{"door": "{tenant}", "pin": "second-secret"}}')
    press(page, "Run")
    expect(page.get_by_text(SENT)).to_be_visible()
    assert office.count(f"unlock {tenant} second-secret") == 1
