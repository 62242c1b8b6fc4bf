"""A script's plan, reviewed as one card."""

import pytest
from playwright.sync_api import expect

from tests.service.console.pages import answered_late, button, card, confirm, field, go_to, press, say, script


def credits(tenant, count):
    return script(f"""
for number in range(1, {count + 1}):
    try:
        credit(memo=f"{tenant} order {{number}}.", cents=100 * number)
    except Exception:
        pass
""")


def paid(office, tenant, numbers):
    return [office.count(f"credit {tenant} order {number}. {100 * number}") for number in numbers]


def test_a_plan_is_one_card_to_search_and_untick(visit, api, office, tenant):
    api("ann").chat(credits(tenant, 12))
    page = visit("cat", "inbox")
    expect(card(page).get_by_role("heading")).to_have_text("Plan: 12 calls of credit")
    expect(page.locator("#waiting")).to_have_text("1")
    expect(card(page)).to_contain_text("Cannot be undone: credit.")
    expect(card(page).locator(".figure")).to_have_text("7,800 cents")
    page.get_by_text("The script").click()
    expect(page.locator(".script pre")).to_contain_text("for number in range(1, 13):")

    field(page, f"Credit 2.00 EUR for {tenant} order 2.").uncheck()
    page.get_by_role("link", name="order 3.").click()
    expect(button(page, "Edit")).to_be_visible()
    page.get_by_role("link", name="Open plan").click()
    field(page, "Search the calls").fill(":1200")
    expect(page.locator("tbody tr")).to_have_count(1)
    field(page, "All that match").uncheck()
    expect(card(page).locator(".figure")).to_have_text("6,400 cents")
    press(page, "Approve 10, deny 2")
    expect(page.get_by_role("dialog")).to_contain_text("6,400 cents")
    confirm(page, "Approve")
    expect(card(page).locator(".tally .badge")).to_have_text(["10 succeeded", "2 denied"])
    expect(card(page).locator(".history p")).to_have_text(["cat approved 10 calls", "cat denied 2 calls"])
    assert paid(office, tenant, range(1, 13)) == [1, 0, *[1] * 9, 0]


def test_a_long_plan_pages_and_warns_of_its_budget(visit, api, office, tenant):
    api("ann").chat(credits(tenant, 101))
    page = visit("cat", "inbox")
    expect(card(page)).to_contain_text("Over budget")
    press(page, "Next")
    page.get_by_role("link", name="order 101.").click()
    page.get_by_role("link", name="← Inbox").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Deny all")
    confirm(page, "Deny")
    expect(card(page).locator(".tally .badge")).to_have_text(["101 denied"])
    assert not any(paid(office, tenant, range(1, 102)))


def test_of_two_reviewers_the_later_is_told_what_stands(visit, api, office, tenant):
    bob = visit("bob", "chat")
    say(bob, credits(tenant, 2))
    expect(card(bob)).to_have_count(1)
    expect(bob.locator(".call > summary .badge")).to_have_text("waiting")
    cat = visit("cat", "inbox")
    press(cat, "Approve all 2")
    press(bob, "Approve all 2")
    confirm(bob, "Approve")
    expect(bob.locator(".end .badge")).to_have_text("completed")
    confirm(cat, "Approve")
    expect(card(cat).locator(".notice")).to_contain_text("2 calls had already been decided")
    bob.reload()
    for page in bob, cat:
        expect(card(page).locator(".history p")).to_have_text(["bob approved 2 calls"])
    expect(bob.locator(".call")).to_contain_text("2 \N{MULTIPLICATION SIGN} creditsucceeded")
    assert paid(office, tenant, [1, 2]) == [1, 1]


def test_a_decision_that_is_confirmed_late_does_not_hide_the_outcomes(visit, api, tenant):
    api("ann").chat(credits(tenant, 2))
    page = visit("cat", "inbox")
    press(page, "Approve all 2")
    with answered_late(page, "**/decide"):
        confirm(page, "Approve")
        expect(card(page).locator(".tally")).to_have_text("2 succeeded")
    expect(card(page).locator("fieldset.answers")).not_to_have_attribute("disabled", "")
    expect(card(page).locator(".tally")).to_have_text("2 succeeded")


def test_a_call_that_changes_during_a_review_is_unticked(visit, api):
    first = api("ann").chat(script('payout(memo="one")\npayout(memo="two")')).json()["pending"][0]["key"]
    page = visit("cat", "inbox")
    expect(button(page, "Approve all 2")).to_be_visible()
    api("bob").post(f"/v1/calls/{first}/approve", json={"arguments": {"memo": "changed"}})
    expect(page.locator("tr", has_text="changed").get_by_role("checkbox")).not_to_be_checked()
    expect(button(page, "Approve 1, deny 1")).to_be_visible()


def test_a_script_from_the_form_points_to_its_plan(visit, office, tenant):
    page = visit("bob", "tools/run_script")
    field(page, "code").fill(f'credit(memo="{tenant}", cents=1)')
    press(page, "Run")
    page.get_by_role("link", name="the inbox").click()
    press(page, "Approve all 1")
    confirm(page, "Approve")
    expect(card(page).locator(".tally")).to_have_text("1 succeeded")
    go_to(page, "Tools")
    expect(page.locator(".result")).to_contain_text("credited 1")
    assert office.count(f"credit {tenant} 1") == 1


def lower_second_row(page):
    page.get_by_role("link", name="order 2.").click()
    press(page, "Edit")
    field(page, "cents").fill("50")
    press(page, "Approve with changes")
    expect(card(page).locator(".outcome")).to_contain_text("waits for")
    page.go_back()


@pytest.mark.parametrize("how", ["Deny all", "untick", "take back"])
def test_a_row_that_was_lowered_and_approved_can_still_be_denied(visit, api, office, tenant, how):
    run = api("ann").chat(credits(tenant, 3)).json()
    page = visit("cat", "inbox")
    lower_second_row(page)
    expect(card(page).get_by_role("heading")).to_have_text("Plan: 3 calls of credit")
    expect(card(page).locator(".finder")).to_contain_text("3 of 3 ticked")
    if how == "Deny all":
        press(page, "Deny all")
        expect(page.get_by_role("dialog")).to_contain_text("Deny 3 calls?This takes back the approval of 1 call.")
        confirm(page, "Deny")
    elif how == "untick":
        page.get_by_label("order 2.").uncheck()
        press(page, "Approve 2, deny 1")
        confirm(page, "Approve")
    else:
        page.get_by_role("link", name="order 2.").click()
        press(page, "Take back the approval…")
        confirm(page, "Take it back")
        expect(card(page).locator(".title .badge")).to_have_text("denied")
        page.go_back()
        press(page, "Approve all 2")
        confirm(page, "Approve")
    api("ann").run_when(run["run_id"], "completed")
    assert office.count(f"credit {tenant} order 2. 50") == 0
    assert paid(office, tenant, [1, 2, 3]) == ([0, 0, 0] if how == "Deny all" else [1, 0, 1])


def test_the_budget_follows_the_ticks_and_a_decided_plan_shows_each_call(visit, api, tenant):
    amounts = {"ada": 414_000, "ben": 201_000}
    api("ann").chat(script("\n".join(f'credit(memo="{name}", cents={cents})' for name, cents in amounts.items())))
    page = visit("cat", "inbox", viewport={"width": 340, "height": 700})
    expect(card(page)).to_contain_text("Over budget: it needs 615,000")
    box = page.get_by_label("for ben")
    assert box.bounding_box()["width"] >= 24
    assert page.locator(".rows").evaluate("rows => rows.scrollWidth <= rows.clientWidth")
    box.uncheck()
    expect(card(page)).to_contain_text("What is ticked takes 414,000")
    expect(card(page)).not_to_contain_text("Over budget")
    field(page, "Reason").fill("Not this month.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Approve 1 call and deny 1 call?")
    confirm(page, "Approve")
    expect(card(page).locator("tbody .badge")).to_have_text(["succeeded", "denied"])
    expect(card(page).locator("tbody tr")).to_contain_text(["414000", "it did not run: Not this month."])


def test_a_plan_that_nobody_answered_in_time_is_expired(visit, api):
    run = api("ann").chat(script("for lot in range(2):\n    bid(lot=lot)")).json()
    page = visit("bob", f"plans/{run['run_id']}:1:0")
    expect(card(page).locator("header .badge")).to_have_text("expired")
