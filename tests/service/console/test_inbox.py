"""Deciding, alone and side by side."""

from base64 import b64encode

import pytest
from playwright.sync_api import expect

from tests.service.console import mailroom
from tests.service.console.pages import answered_late, ask, button, card, double_click, field, go_to, press
from tests.service.server import Server


def freeze(page):
    """Keep the page from learning anything new until it answers, as if two people clicked at the same moment."""
    expect(button(page, "Deny")).to_be_visible()
    # The list looks again only once it has had an answer, so after this no earlier look is still under way.
    with page.expect_event("requestfailed", lambda request: "limit=100" in request.url):
        page.route("**/v1/pending*", lambda route: route.abort())


def test_an_approver_sees_what_the_decision_needs_and_what_came_of_it(visit, api, office, tenant):
    api("bob").post(f"/v1/calls/{ask(api('ann'), 'credit', memo='earlier', cents=120_000)}/approve")
    message = f'credit {{"memo": "{tenant}", "cents": 2490}}'
    api("ann").chat(message)
    page = visit("cat", "inbox")
    expect(card(page).get_by_role("heading")).to_have_text(f"Credit 24.90 EUR for {tenant}")
    expect(card(page).locator(".request")).to_have_text(message)
    expect(card(page)).to_contain_text("asked by ann")
    expect(card(page).locator(".facts dd")).to_contain_text(["380,000 of 500,000 left", "in 2 hours"])
    press(page, "Approve")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"credit {tenant} 2490") == 1
    page.get_by_role("link", name="Decided by you").click()
    expect(page.locator("tbody td")).to_contain_text(["Credit 24.90 EUR", "succeeded", "ann", "cat"])


def test_a_repeat_is_marked(visit, api):
    ann, line = api("ann"), 'credit {"memo": "twice", "cents": 1}'
    ann.chat(f"{line}\n{line}")
    expect(card(visit("cat", "inbox")).locator(".notice.warn")).to_contain_text("repeat", ignore_case=True)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_double_click_approves_one_call(visit, api, office, tenant, is_known):
    for memo in "first", "second":
        ask(api("ann"), "credit", memo=f"{tenant}-{memo}", cents=1)
    page = visit("bob", "inbox")
    double_click(page, button(card(page, "first"), "Approve"), 0.15, is_known=is_known)
    expect(card(page).locator(".title .badge")).to_have_text(["succeeded", "needs approval"])
    assert [office.count(f"credit {tenant}-{memo} 1") for memo in ("first", "second")] == [1, 0]


@pytest.mark.parametrize(
    ("first", "second", "told", "runs"),
    [
        ("Approve", "Approve", "bob had already given the same answer.", 1),
        ("Approve", "Deny", "Your answer was not recorded.", 1),
        ("Deny", "Approve", "Your answer was not recorded.", 0),
    ],
)
def test_two_operators_both_see_what_stands(visit, api, office, tenant, first, second, told, runs):
    ask(api("ann"), "credit", memo=tenant, cents=5)
    bob, cat = visit("bob", "inbox"), visit("cat", "inbox")
    freeze(cat)
    press(bob, first)
    outcome = "succeeded" if runs else "denied"
    expect(card(bob).locator(".badge")).to_have_text(outcome)
    press(cat, second)
    expect(card(cat).locator(".notice")).to_contain_text(told)
    for page in bob, cat:
        expect(card(page).locator(".history p")).to_have_text(["bob approved" if runs else "bob denied"])
        expect(card(page).locator(".badge")).to_have_text(outcome)
    assert office.count(f"credit {tenant} 5") == runs


def test_two_people_approve_and_the_one_who_asked_cannot(visit, api, office, tenant):
    ask(api("dan"), "payout", memo=tenant)
    dan, bob, cat = (visit(name, "inbox") for name in ("dan", "bob", "cat"))
    expect(card(dan)).to_contain_text("You asked for it.")
    expect(button(dan, "Approve")).to_be_hidden()
    cat.get_by_label("Reason").fill("half a thought")
    press(bob, "Approve")
    expect(card(bob)).to_contain_text("You have approved it.")
    expect(card(cat).locator(".facts")).to_contain_text("1 of 2bob approved")
    expect(cat.get_by_label("Reason")).to_have_value("half a thought")
    press(cat, "Approve")
    expect(card(dan).locator(".history p")).to_have_text(["bob approved", "cat approved"])
    expect(card(dan).locator(".result")).to_have_text("paid out")
    assert office.count(f"payout {tenant}") == 1


def test_an_approver_lowers_the_amount(visit, api, office, tenant):
    ask(api("ann"), "credit", memo=tenant, cents=9000)
    page = visit("cat", "inbox")
    press(page, "Edit")
    expect(field(page, "memo")).to_be_hidden()
    for typed, why in {"": "Give a value for cents", "20,00": "cents"}.items():
        field(page, "cents").fill(typed)
        page.keyboard.press("Enter")
        expect(card(page).locator(".notice.bad" if typed else ".notice.warn")).to_contain_text(why)
    field(page, "cents").fill("2000")
    press(page, "Approve with changes")
    expect(card(page).locator(".history p")).to_have_text(["cat changed cents from 9000 to 2000", "cat approved"])
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert [office.count(f"credit {tenant} {cents}") for cents in (9000, 2000)] == [0, 1]


def test_arguments_that_somebody_changed_are_reviewed_again(visit, api, office, tenant):
    key = ask(api("ann"), "payout", memo="small")
    page = visit("cat", "inbox")
    expect(button(page, "Approve")).to_be_visible()
    api("bob").post(f"/v1/calls/{key}/approve", json={"arguments": {"memo": tenant}})
    expect(card(page)).to_contain_text(f'bob changed memo from "small" to "{tenant}"')
    expect(button(page, "Approve")).to_be_hidden()
    press(page, "Review it again")
    press(page, "Approve")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"payout {tenant}") == 1


def test_a_second_approver_who_comes_later_is_shown_the_edit(visit, api):
    key = ask(api("ann"), "payout", memo="small")
    api("bob").post(f"/v1/calls/{key}/approve", json={"arguments": {"memo": "large"}})
    history = card(visit("cat", "inbox")).locator(".history p")
    expect(history).to_have_text(['bob changed memo from "small" to "large"', "bob approved"])


def test_an_edit_of_a_secret_is_put_in_words(visit, api):
    key = ask(api("ann"), "issue_card", pin="1234")
    api("bob").post(f"/v1/calls/{key}/approve", json={"arguments": {"pin": "4321"}})
    expect(visit("dan", "audit?type=edited").locator(".remark")).to_have_text("a hidden value")


def test_an_approved_call_that_the_tool_refuses_says_so(visit, api):
    ask(api("ann"), "credit", memo="closed", cents=1)
    page = visit("cat", "inbox")
    press(page, "Approve")
    expect(card(page).locator(".outcome")).to_contain_text("That account is closed.")
    expect(card(page).locator(".badge")).to_have_text("refused")


def test_one_person_approves_and_another_settles(visit, api, office, tenant):
    key = ask(api("ann"), "collect", memo=tenant)
    bob, cat = visit("bob", "inbox"), visit("cat", f"inbox/{key.replace('/', '%2F')}")
    press(bob, "Approve")
    expect(card(cat).locator(".facts .key")).to_have_text(key)
    cat.get_by_label("Its result").fill("receipt 7")
    press(cat, "It happened")
    for page in bob, cat:
        expect(card(page).locator(".history p")).to_have_text(["bob approved", "cat said that it happened"])
        expect(card(page).locator(".history time")).to_have_count(2)
        expect(card(page).locator(".arguments")).to_contain_text(tenant)
    expect(cat.locator(".trail .badge")).to_have_text(
        ["asked for approval", "approved", "started", "outcome unknown", "settled"]
    )
    assert (api("ann").call_when(key, "done")["result"], office.count(f"collect {tenant}")) == ("receipt 7", 1)


def test_a_call_that_did_not_happen_runs_again_only_if_asked(visit, api, office, tenant):
    api("ann").execute("lose", memo=tenant)
    page = visit("cat", "inbox")
    press(page, "It did not happen: run it")
    expect(card(page).locator(".history p")).to_have_text(["cat said that it did not happen, and is to run"])
    press(page, "It did not happen")
    expect(card(page).locator(".badge")).to_have_text("did not happen")
    assert office.count(f"lose {tenant}") == 2


def test_a_call_whose_run_has_moved_on_is_not_offered_to_run_again(visit, api, tenant):
    api("ann").chat(f'lose {{"memo": "{tenant}"}}')
    page = visit("cat", "inbox")
    expect(card(page).get_by_role("button", name="It did not happen")).to_have_text(["It did not happen"])


def test_a_waiting_call_is_answered(visit):
    page = visit("ann", "tools/count_stock")
    field(page, "item").fill("bolts")
    press(page, "Run")
    field(page, "Its result").fill("many")
    press(page, "Answer")
    expect(page.get_by_role("alert")).to_be_visible()
    field(page, "Its result").fill("12")
    page.keyboard.press("Enter")
    expect(page.locator(".result")).to_have_text("12")


def test_an_approval_that_is_confirmed_late_does_not_hide_the_outcome(visit):
    page = visit("bob", "tools/credit")
    field(page, "memo").fill("late")
    field(page, "cents").fill("5")
    press(page, "Run")
    with answered_late(page, "**/approve"):
        press(page, "Approve")
        expect(page.locator(".result")).to_have_text("credited 5")
    expect(card(page)).to_be_focused()
    expect(page.locator(".result")).to_have_text("credited 5")


def test_an_approval_whose_answer_is_lost_is_found_again(visit, api, office, network, tenant):
    ask(api("ann"), "credit", memo=tenant, cents=5)
    page = visit("cat", "inbox", at=network)
    network.lose_answer_to = "POST"
    press(page, "Approve")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    expect(card(page).locator(".history p")).to_have_text(["cat approved"])
    expect(card(page).locator(".notice")).to_have_count(0)
    assert office.count(f"credit {tenant} 5") == 1


def test_past_a_hundred_calls_it_pages(visit, api):
    api("ann").chat("\n".join(f'refund {{"memo": "number {number}."}}' for number in range(60)))
    api("ann").chat("\n".join(f'refund {{"memo": "number {number}."}}' for number in range(60, 102)))
    page = visit("cat", "inbox")
    expect(card(page)).to_have_count(100)
    expect(page.locator("#waiting")).to_have_text("102")
    button(page, "Next").first.click()
    expect(card(page)).to_have_count(2)
    expect(page.locator(".pager").first).to_contain_text("101 to 102 of 102")
    go_to(page, "Inbox")
    expect(card(page)).to_have_count(100)


def test_an_approver_reads_the_latest_messages_and_files_and_no_results(visit, api):
    ann, receipt = (
        api("ann"),
        {"name": "receipt.txt", "media_type": "text/plain", "data": b64encode(b"49 EUR").decode()},
    )
    ann.chat('echo {"text": "hello"}\nadd {"a": 70000000, "b": 1}\necho {"text": "bye"}', conversation="broken")
    ann.chat("My order arrived broken", attachments=[receipt], conversation="broken")
    ann.chat('refund {"memo": "yes please"}', conversation="broken")
    page = visit("cat", "inbox")
    expect(card(page).locator(".request:visible")).to_contain_text(["arrived broken", "Heard", "yes please"])
    page.get_by_text("Earlier messages").click()
    expect(card(page).locator(".request:visible .label")).to_have_text(["User", "Agent", "User", "Agent", "User"])
    expect(card(page)).not_to_contain_text("70000001")
    with page.expect_download() as download:
        press(page, "receipt.txt")
    assert download.value.path().read_bytes() == b"49 EUR"


def test_the_second_of_two_denials_is_told_that_its_reason_was_dropped(visit, api):
    key = ask(api("ann"), "refund", memo="twice")
    page = visit("cat", "inbox")
    freeze(page)
    api("bob").post(f"/v1/calls/{key}/deny")
    page.get_by_label("Reason").fill("Fraud.")
    press(page, "Deny")
    expect(card(page).locator(".notice")).to_contain_text("Your reason was not recorded.")


def test_a_result_that_must_be_text_is_taken_as_text_and_shown(visit, api):
    key = ask(api("ann"), "ship", parcel="books")
    page = visit("cat", "inbox")
    expect(field(page, "Its result")).to_have_attribute("placeholder", "Its result (string)")
    field(page, "Its result").fill("940011189922")
    press(page, "Answer")
    expect(page.locator(".result")).to_have_text("940011189922")
    assert api("ann").call_when(key, "done")["result"] == "940011189922"


def test_the_inbox_is_searched_and_filtered(visit, api):
    ask(api("ann"), "credit", memo="Zoë's lamp", cents=1)
    ask(api("bob"), "refund", memo="chair")
    ask(api("ann"), "ship", parcel="table")
    page = visit("cat", "inbox")
    for name, (typed, found) in {
        "Search": ("ZOË", "lamp"),
        "Tool": ("ship", "table"),
        "Caller": ("Bob", "chair"),
    }.items():
        expect(card(page)).to_have_count(3)
        field(page, name).fill(typed)
        expect(card(page)).to_have_count(1)
        expect(card(page)).to_contain_text(found)
        field(page, name).clear()
    page.get_by_label("State").select_option("outcome")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_a_later_page_that_has_emptied_says_so(visit, api):
    ask(api("ann"), "refund", memo="only")
    page = visit("cat", "inbox?page=2")
    expect(page.get_by_text("Nothing waits on this page")).to_be_visible()
    expect(page.locator(".pager")).to_have_count(0)
    page.get_by_role("link", name="the first page").click()
    expect(card(page)).to_have_count(1)


def test_an_edit_past_the_budget_is_an_error_in_the_form(visit, api, office, tenant):
    ask(api("ann"), "credit", memo=tenant, cents=9000)
    page = visit("cat", "inbox")
    press(page, "Edit")
    field(page, "cents").fill("900000")
    press(page, "Approve with changes")
    expect(page.get_by_role("alert")).to_contain_text("budget")
    field(page, "cents").fill("900")
    press(page, "Approve with changes")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"credit {tenant} 900") == 1


def test_a_job_that_failed_or_expired_is_closed(visit, api):
    ask(api("ann"), "ship", parcel="glass")
    api("ann").execute("ship", parcel="lost", patience=0.01)
    page = visit("cat", "inbox")
    card(page, "glass").get_by_label("Why it failed").fill("It broke.")
    press(card(page, "glass"), "It failed")
    expect(card(page, "glass").locator(".outcome")).to_contain_text("It broke.")
    press(card(page, "lost"), "It did not happen")
    expect(card(page).locator(".title .badge")).to_have_text(["failed", "did not happen"])


def test_a_request_that_no_longer_fits_waits_to_be_lowered(visit, api, office, tenant):
    ask(api("ann"), "credit", memo=tenant, cents=400_000)
    other = ask(api("ann"), "credit", memo="other", cents=300_000)
    api("bob").post(f"/v1/calls/{other}/approve")
    api("ann").call_when(other, "done")
    page = visit("cat", "inbox")
    press(page, "Approve")
    expect(card(page).locator(".notice")).to_contain_text("Lower it, or deny it.")
    press(page, "Edit")
    field(page, "cents").fill("200000")
    press(page, "Approve with changes")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"credit {tenant} 200000") == 1


def test_a_call_after_untrusted_text_says_why_it_waits_and_marks_what_is_not_known(visit, tmp_path):
    with Server(tmp_path, "--no-auth", target=f"{mailroom.__file__}:agent", keys=None) as server:
        server.client().chat("Deal with my mail")
        page = visit(None, "inbox", at=server)
        expect(card(page).locator(".notice.warn")).to_contain_text("in a result of read_mail")
        expect(card(page).locator("mark")).to_have_text(['"eve@example.com"'])
