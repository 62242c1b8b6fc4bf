"""The first page of whoever may decide."""

from playwright.sync_api import expect

from tests.service.console.pages import ask, button, card, confirm, field, go_to, press, say


def test_it_shows_what_waits_and_follows_a_decision(visit, api):
    ask(api("ann"), "credit", memo="lamp", cents=450_000)
    api("ann").execute("lose", memo="rent")
    page = visit("cat")
    expect(page.locator(".tile .figure")).to_have_text(["1", "1", "0"])
    expect(page.get_by_label("Unknown outcomes")).to_contain_text("rent")
    expect(page.get_by_label("Budgets")).to_contain_text("Nothing spent yet: cents per day of credit.")
    page.get_by_label("Waiting", exact=True).get_by_role("link").click()
    expect(card(page)).to_have_count(1)
    press(page, "Approve")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    go_to(page, "Overview")
    expect(page.locator(".legend li")).to_have_text(["1 succeeded", "1 outcome unknown"])
    expect(page.locator(".budget.full")).to_contain_text("450,000 of 500,000")


def test_somebody_who_may_not_decide_starts_with_the_tools(visit):
    page = visit("ann")
    expect(page.locator("nav [aria-current]")).to_have_text("Tools")
    expect(page.get_by_role("link", name="Overview")).to_be_hidden()


def test_a_switch_holds_an_approved_call_until_it_is_switched_on(visit, office, tenant):
    chat = visit("bob", "chat")
    say(chat, f'refund {{"memo": "{tenant}"}}')
    expect(button(chat, "Approve")).to_be_visible()
    admin = visit("dan")
    field(admin, "Tool to switch off").select_option("refund")
    field(admin, "Reason").fill("The bank is down.")
    press(admin, "Switch off")
    expect(admin.get_by_text("Switched off: refund.")).to_be_visible()
    press(chat, "Approve")
    expect(card(chat).locator(".outcome")).to_contain_text("dan switched it off: The bank is down.")
    expect(chat.get_by_text("Working…")).to_be_hidden()
    assert office.count(f"refund {tenant}") == 0
    press(admin, "Switch on…")
    confirm(admin, "Switch on")
    expect(admin.get_by_text("Every tool is on.")).to_be_visible()
    expect(chat.locator(".end .badge")).to_have_text("completed")
    assert office.count(f"refund {tenant}") == 1


def test_an_operator_is_warned_of_a_tenant_that_may_be_misspelt(visit, tenant):
    page = visit("operator")
    field(page, "Tool to switch off").select_option("refund")
    page.get_by_role("textbox", name="Tenant").fill(f"{tenant}-misspelt")
    field(page, "Reason").fill("The bank is down.")
    press(page, "Switch off")
    expect(page.get_by_text("has never seen the tenant")).to_be_visible()


def test_a_standing_approval_is_given_on_a_card_and_taken_back(visit, office, tenant):
    chat = visit("bob", "chat")
    say(chat, f'save {{"name": "{tenant}-a"}}')
    press(chat, "Approve from now on…")
    confirm(chat, "Approve")
    expect(card(chat).locator(".history p")).to_have_text(["bob approved it, and the tool's later calls"])
    say(chat, f'save {{"name": "{tenant}-b"}}')
    expect(chat.locator(".end .badge")).to_have_text(["completed", "completed"])
    expect(button(chat, "Take back")).to_be_visible()
    overview = visit("cat")
    press(overview.get_by_label("Standing approvals"), "Take back")
    expect(overview.get_by_label("Standing approvals")).to_be_hidden()
    say(chat, f'save {{"name": "{tenant}-c"}}')
    expect(button(chat, "Approve")).to_be_visible()
    assert [office.count(f"save {tenant}-{name}") for name in "abc"] == [1, 1, 0]
