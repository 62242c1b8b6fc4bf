"""The first page of whoever may decide."""

from playwright.sync_api import expect

from tests.service.console.pages import ask, card, go_to, press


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
