"""The console, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.engines import free_port
from tests.service.server import DESK, Host, Server
from tests.support import require

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")  # No wider: while Playwright is open, its thread cannot run another event loop.
def browser():
    require(CHROMIUM, "needs Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Under a prefix, which is the harder case."""
    with Host(tmp_path_factory.mktemp("console")) as host:
        yield host


@pytest.fixture
def page(browser):
    """A script's error, or anything that the content security policy blocks, fails the test."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type != "error" or "Failed to load" in line.text or faults.append(line))
        yield page
    assert not faults


def enter(page, server, view, name="admin"):
    page.goto(f"{server.url}#key={name}-key")
    go_to(page, view)


def go_to(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def choose(page, tool):
    page.locator(".tool-list").get_by_text(tool, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(tool)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def say(page, message):
    page.get_by_label("Message").fill(message)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.keyboard.press("Enter")


def test_a_key_is_asked_for_and_kept_out_of_the_address(page, server):
    page.goto(server.url)
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("The service does not know this key.")
    page.get_by_label("API key").fill("bob-key")
    press(page, "Sign in")
    expect(page.locator(".tool-list code")).to_have_text(["add", "refund"])
    page.goto(f"{server.url}/#key=ann-key")
    expect(page.locator("#caller")).to_have_text("ann")
    assert "key" not in page.url
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_tool_is_found_and_tried_by_keyboard_with_every_digit(page, server):
    enter(page, server, "Tools")
    choose(page, "echo")
    page.keyboard.press("/")
    page.keyboard.type("numbers")
    expect(page.locator(".tool-list code")).to_have_text(["add"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_label("a", exact=True).fill("9007199254740992")
    page.keyboard.press("Tab")
    page.keyboard.type("x\n")
    expect(page.get_by_role("alert")).to_contain_text("b: expected")
    page.keyboard.press("Backspace")
    page.keyboard.type("1\n")
    expect(page.locator(".result")).to_have_text("9007199254740993")


def test_the_form_follows_the_schema(page, server):
    enter(page, server, "Tools")
    choose(page, "quote")
    page.get_by_label("city").fill('Den "Haag"')
    page.get_by_label("speed").select_option("fast")
    page.get_by_label("insured").select_option("false")
    for tag in "glass", "dropped", "7":
        press(page, "Add item")
        page.keyboard.type(tag)
    page.get_by_role("button", name="Remove").nth(1).click()
    press(page, "Run")
    assert json.loads(page.locator(".result").inner_text()) == {
        "to": {"city": 'Den "Haag"', "floor": None},
        "speed": "fast",
        "tags": ["glass", "7"],
        "insured": False,
        "weight": 1,
    }
    page.get_by_role("radio", name="anthropic").check()
    expect(page.locator(".definition")).to_contain_text('"input_schema"')
    expect(page.get_by_text("undocumented-parameter").first).to_be_visible()

    page.get_by_role("radio", name="JSON").check()
    page.get_by_label("Arguments as JSON").fill("{'to': {'city': 'Oslo'}, 'speed': 'slow', 'tags': []}")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".repairs")).to_have_text("read Python literals")


def test_markup_stays_text_everywhere(page, server):
    enter(page, server, "Tools")
    choose(page, "echo")
    page.get_by_label("text").fill(MARKUP)
    press(page, "Run")
    expect(page.locator(".result")).to_have_text(MARKUP)

    go_to(page, "Chat")
    say(page, f'echo {{"text": "{MARKUP}"}}')
    expect(page.locator(".model")).to_have_text(f"Done: {MARKUP}")
    expect(page.locator(".call .result")).to_have_text(MARKUP)
    assert page.locator("main img, main b").count() == 0

    server.client("ann").execute("refund", memo=f"{MARKUP}\N{RIGHT-TO-LEFT OVERRIDE}")
    go_to(page, "Inbox")
    expect(page.locator(".decision", has_text="bold")).to_contain_text(f"{MARKUP}\\u202e")


def test_an_image_is_shown(page, server):
    enter(page, server, "Tools")
    choose(page, "picture")
    press(page, "Run")
    expect(page.locator(".result img")).to_have_js_property("naturalWidth", 9)


def test_chat_shows_a_calls_repairs_result_and_time_and_goes_on(page, server):
    enter(page, server, "Chat")
    say(page, "add {'a': 20, 'b': 22}")
    expect(page.locator(".call .result")).to_have_text("42")
    expect(page.locator(".call .repairs")).to_have_text("read Python literals")
    expect(page.locator(".call .time")).to_contain_text("s")
    say(page, "thanks")
    expect(page.locator(".model").last).to_contain_text("22} | thanks")


def test_refunds_are_decided_in_chat_and_show_in_the_runs_timeline(page, server):
    enter(page, server, "Chat")
    say(page, 'refund {"memo": "fair"}\nrefund {"memo": "unfair"}')
    fair, unfair = (page.locator(".decision", has_text=f'"{memo}"') for memo in ("fair", "unfair"))
    expect(fair).to_be_visible()
    assert server.count("refund fair") == 0
    press(fair, "Approve")
    unfair.get_by_label("Reason").fill("Once is enough.")
    press(unfair, "Deny")
    expect(page.locator(".model").last).to_contain_text("Once is enough.")
    assert (server.count("refund fair"), server.count("refund unfair")) == (1, 0)

    go_to(page, "Runs")
    page.get_by_role("link", name="fair").click()
    expect(page.locator(".call .badge")).to_have_text(["ok", "denied"])
    expect(page.get_by_text("decided by admin")).to_have_count(2)


def test_a_tried_refund_waits_for_an_operator_in_the_inbox(browser, page, server):
    enter(page, server, "Tools", "ann")
    choose(page, "refund")
    page.get_by_label("memo").fill("tried")
    press(page, "Run")
    expect(page.locator(".decision")).to_contain_text("Waiting for somebody who may decide.")
    with browser.new_page() as operator:
        enter(operator, server, "Inbox", "boss")
        expect(operator.locator("#waiting")).to_be_visible()
        press(operator.locator(".decision", has_text="tried"), "Approve")
        expect(page.locator(".result")).to_have_text("refunded 1 for acme, card ***")
    assert server.count("refund tried") == 1


def test_an_unknown_outcome_is_settled(page, server):
    ann = server.client("ann")
    enter(page, server, "Inbox")
    key = ann.execute("lose", memo="in doubt").json()["key"]
    card = page.get_by_role("region", name="Outcome unknown: lose")
    card.get_by_label("Its result").fill("receipt 7")
    press(card, "It happened")
    assert (ann.call_when(key, "done")["result"], server.count("lose in doubt")) == ("receipt 7", 1)


def test_a_failed_run_is_resumed_and_a_running_one_cancelled(page, server):
    enter(page, server, "Chat")
    say(page, "fail mended")
    expect(page.locator(".end .badge")).to_have_text(["failed"])
    server.release("mended")
    press(page, "Resume")
    expect(page.locator(".end .badge")).to_have_text(["failed", "completed"])
    say(page, "think forever")
    press(page, "Cancel run")
    expect(page.locator(".end .badge")).to_have_text(["failed", "completed", "cancelled"])


def test_chat_follows_its_run_through_a_restart(page, tmp_path):
    port = str(free_port())
    with Server(tmp_path, port=port) as first:
        enter(page, first, "Chat")
        say(page, "think again")
        expect(page.locator(".user")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    with Server(tmp_path, port=port) as second:
        second.release("again")
        expect(page.locator(".rail > li")).to_contain_text(["think again", "Thought.", "completed"])
        expect(page.locator(".rail > li")).to_have_count(3)


def test_with_no_model_chat_says_how_to_set_one(page, tmp_path):
    with Server(tmp_path, "--no-auth", target=f"{DESK}:executor", keys=None) as server:
        page.goto(f"{server.url}/#/chat")
        expect(page.get_by_role("main")).to_contain_text("--model PROVIDER:NAME")


def test_every_view_fits_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    server.client("admin").chat(f'refund {{"memo": "{"long" * 50}"}}')
    enter(page, server, "Tools")
    for view, content in {"Tools": ".definition", "Chat": ".composer", "Runs": "tbody", "Inbox": ".decision"}.items():
        go_to(page, view)
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("[document.body, document.querySelector('main')].map(box => box.scrollWidth)") == [360] * 2


def test_the_theme_follows_the_system_until_it_is_switched(page, server):
    page.emulate_media(color_scheme="dark")
    enter(page, server, "Tools")
    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 18, 23)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 248)")
