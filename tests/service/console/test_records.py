"""The lists of runs and calls, and the audit."""

import csv
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.service.console.pages import button, card, field, go_to, press
from toolrail.journal.audit import TYPES


def titles(page):
    return page.locator("tbody a")


def exported(page):
    with page.expect_download() as download:
        press(page, "Export CSV")
    return csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())


def test_runs_are_filtered_and_the_filters_survive_back(visit, api):
    api("ann").chat('pay {"memo": "rent"}')
    api("ann").chat('refund {"memo": "dent"}')
    api("bob").chat("hello")
    page = visit("dan", "runs", timezone_id="UTC")
    expect(titles(page)).to_have_count(3)
    for name, (typed, found) in {
        "Search": ("dent", "dent"),
        "Tool": ("pay", "rent"),
        "Caller": ("bob", "hello"),
    }.items():
        field(page, name).fill(typed)
        expect(titles(page)).to_have_count(1)
        expect(titles(page)).to_contain_text([found])
        field(page, name).clear()
        expect(titles(page)).to_have_count(3)

    today = datetime.now(UTC).date()
    field(page, "To").fill(str(today - timedelta(2)))
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    field(page, "To").fill(str(today))
    page.get_by_label("Status").select_option("paused")
    expect(titles(page)).to_contain_text(["dent"])
    for leave in page.go_back, page.get_by_role("link", name="← Runs").click:
        expect(titles(page)).to_have_count(1)
        titles(page).click()
        expect(card(page)).to_be_visible()
        leave()
        expect(page.get_by_label("Status")).to_have_value("paused")
        expect(field(page, "To")).to_have_value(str(today))


def test_calls_outside_a_run_are_listed_a_page_at_a_time(visit, api):
    ann = api("ann")
    for number in range(51):
        ann.execute("pay", memo=f"bill {number}")
    page = visit("ann", "calls")
    expect(titles(page)).to_have_count(50)
    press(page, "Show older")
    expect(titles(page)).to_have_count(51)
    expect(button(page, "Show older")).to_be_hidden()
    titles(page).last.click()
    expect(page.locator(".result")).to_have_text("paid bill 0")
    page.go_back()
    expect(titles(page)).to_have_count(51)
    expect(titles(page).last).to_be_in_viewport()


def test_the_audit_is_filtered_and_exported(visit, api):
    key = api("ann").execute("credit", memo="dent", cents=900).json()["key"]
    api("bob").post(f"/v1/calls/{key}/approve", json={"arguments": {"cents": 500}})
    api("ann").call_when(key, "done")
    api("ann").execute("pay", memo="rent")
    page = visit("dan", "audit")
    field(page, "Tool").fill("credit")
    assert sorted(page.locator("option").evaluate_all("options => options.map(each => each.value)")) == ["", *TYPES]
    events = ["succeeded", "started", "approved", "edited", "asked for approval"]
    expect(page.locator("tbody .badge")).to_have_text(events)
    expect(page.locator("tbody")).to_contain_text("cents from 900 to 500")
    assert [row["by"] for row in exported(page)] == ["ann", "bob", "bob", "ann", "ann"]
    field(page, "By").fill("Bob")
    expect(page.locator("tbody .badge")).to_have_text(["approved", "edited"])
    assert [row["type"] for row in exported(page)] == ["edited", "approved"]


def test_an_admin_of_all_tenants_can_tell_their_callers_apart(visit, api, tenant):
    api("ann").execute("pay", memo=tenant)
    api("ann").chat("Hello")
    page = visit(None)
    field(page, "API key").fill("admin-key")
    press(page, "Sign in")
    for view in "Runs", "Calls", "Audit":
        go_to(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view)
        expect(page.locator("tbody tr").first).to_contain_text(f"ann of {tenant}")
