"""Signing in, and what holds for every view."""

from playwright.sync_api import expect

from tests.service.console.pages import MARKUP, card, choose, field, go_to, press, say
from tests.service.server import DESK, Server


def test_a_key_is_asked_for_and_kept_out_of_the_address(visit, office):
    page = visit(None)
    for key, why in {"wrong": "does not know this key", "two wörds": "one word"}.items():
        field(page, "API key").fill(key)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text(why)
    field(page, "API key").fill(" bob-key ")
    page.keyboard.press("Enter")
    expect(page.locator(".tool-list code")).to_have_text(["add", "refund"])
    page.goto(f"{office.url}/#key=ann-key")
    expect(page.locator("#caller")).to_have_text("ann")
    assert "key" not in page.url
    choose(page, "echo")
    field(page, "text").fill("private")
    press(page, "Sign out")
    expect(field(page, "API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_sites_own_login_needs_no_key_and_takes_over_when_it_lapses(visit, office, tenant):
    page = visit("cat")
    expect(page.locator(".session p")).to_have_text(f"cat{tenant}")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    expect(page.locator("#leave")).to_be_hidden()
    page.context.add_cookies([{"name": "login", "value": "lapsed", "url": office.url}])
    expect(page.locator("body")).to_contain_text("Log in to the office")


def test_a_cookie_that_lapses_asks_for_the_login_and_not_for_a_key(visit):
    page = visit("cat")
    expect(page.locator("#caller")).to_have_text("cat")
    page.context.clear_cookies()
    expect(page.get_by_role("heading", level=1)).to_have_text("Your login has lapsed")
    expect(field(page, "API key")).to_be_hidden()


def test_polling_does_not_use_up_a_rate_limit(visit):
    page = visit("eve", "inbox")
    for _ in range(8):
        with page.expect_response("**/v1/pending?fold=plans&limit=100*") as answer:
            page.evaluate("import('./console/lib/poll.js').then((poll) => poll.announceChange())")
        assert answer.value.status == 200
    go_to(page, "Tools")
    for typed in "abcdefg":
        with page.expect_response(f"**/v1/catalog?q={typed}") as answer:
            field(page, "Search tools").fill(typed)
        assert answer.value.status == 200
    page.reload()
    choose(page, "echo")


def test_markup_stays_text_everywhere(visit, api):
    api("dan").execute("credit", memo=f"{MARKUP}\N{RIGHT-TO-LEFT OVERRIDE}", cents=1)
    page = visit("dan", "tools/echo")
    field(page, "text").fill(MARKUP)
    press(page, "Run")
    expect(page.locator(".result")).to_have_text(MARKUP)

    go_to(page, "Chat")
    say(page, f'echo {{"text": "{MARKUP}"}}')
    expect(page.locator(".model").last).to_contain_text(f"Done: {MARKUP}")
    assert page.locator("main img, main b").count() == 0

    go_to(page, "Inbox")
    expect(card(page).get_by_role("heading")).to_contain_text(f"{MARKUP}\\u202e")
    page.get_by_label("Reason").fill(MARKUP)
    press(page, "Deny")
    expect(page.locator(".history q")).to_have_text(MARKUP)
    for view in "Runs", "Calls", "Audit":
        go_to(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view)
        expect(page.locator("tbody")).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0


def test_every_view_fits_a_phone_with_its_dates_and_the_inboxs_count(visit, api):
    api("dan").chat(f'credit {{"memo": "{"long" * 50}", "cents": 1}}', conversation="long")
    api("dan").execute("pay", memo="long" * 50)
    page = visit("dan", viewport={"width": 340, "height": 700})
    shown = {"overview": ".bars", "tools": ".definition", "chat/long": ".decision", "inbox": ".decision time"}
    for address, content in (shown | dict.fromkeys(["runs", "calls", "audit"], "tbody time")).items():
        page.evaluate("(address) => { location.hash = `#/${address}` }", address)
        expect(page.locator("nav [aria-current]")).to_have_attribute("href", f"#/{address.split('/')[0]}")
        if address != "tools":
            expect(page.get_by_role("heading", level=1)).to_have_text(address.split("/")[0].title())
        expect(page.locator(content).first).to_be_visible()
        expect(page.locator("#waiting")).to_be_in_viewport(ratio=1)
        assert page.evaluate("[document.body, document.querySelector('main')].map(box => box.scrollWidth)") == [340] * 2


def test_the_theme_follows_the_system_until_it_is_switched(visit):
    page = visit("ann", color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 18, 23)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 248)")


def test_with_no_model_chat_says_how_to_set_one(visit, tmp_path):
    with Server(tmp_path, "--no-auth", target=f"{DESK}:executor", keys=None) as server:
        expect(visit(None, "chat", at=server).get_by_role("main")).to_contain_text("--model PROVIDER:NAME")


def test_a_view_that_loads_as_the_person_leaves_does_not_bring_them_back(visit):
    page = visit("ann", "runs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    page.evaluate("""() => {
        const read = Response.prototype.text;
        Response.prototype.text = async function () {
            const text = await read.call(this);
            if (this.url.includes("/catalog?")) location.hash = "#/audit";
            return text;
        };
        location.hash = "#/tools";
    }""")
    expect(page.get_by_role("heading", level=1)).to_have_text("Audit")
