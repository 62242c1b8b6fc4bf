"""Finding a tool, and its form."""

import json
import re

from playwright.sync_api import expect

from tests.service.console.pages import button, choose, field, go_to, press


def run(page):
    with page.expect_response("**/execute"):
        press(page, "Run")
    return json.loads(page.locator(".result").inner_text())


def switch(page, name, value):
    page.locator(".parameter", has=field(page, name)).get_by_role("button", name=value, exact=True).click()


def test_a_tool_is_found_and_tried_by_keyboard_with_every_digit(visit):
    page = visit("ann", "tools/echo", viewport={"width": 1200, "height": 400})
    page.locator(".tool-list a").last.scroll_into_view_if_needed()
    page.keyboard.press("/")
    page.keyboard.type("a")
    expect(page.locator(".tool-list a").first).to_be_in_viewport()
    page.keyboard.type("dd numbers\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("add")
    field(page, "a").fill("9007199254740992")
    page.keyboard.press("Tab")
    page.keyboard.type("x\n")
    expect(page.get_by_role("alert")).to_contain_text("b: expected")
    page.keyboard.press("Backspace")
    page.keyboard.type("1\n")
    expect(page.locator(".result")).to_have_text("9007199254740993")
    expect(page.locator(".result")).to_be_in_viewport()


def test_the_form_follows_the_schema(visit):
    page = visit("ann", "tools/quote")
    field(page, "city").fill('Den "Haag"')
    field(page, "speed").select_option("fast")
    field(page, "insured").select_option("false")
    for tag in "glass", "dropped", "7":
        press(page, "Add item")
        page.keyboard.type(tag)
    button(page, "Remove").nth(1).click()
    to = {"city": 'Den "Haag"', "floor": None}
    assert run(page) == {"to": to, "speed": "fast", "tags": ["glass", "7"], "insured": False, "weight": 1}
    page.get_by_role("radio", name="anthropic").check()
    expect(page.locator(".definition")).to_contain_text('"input_schema"')
    expect(page.get_by_text("undocumented-parameter").first).to_be_visible()


def test_a_blank_field_is_missing_and_empty_values_can_be_sent(visit):
    page = visit("ann", "tools/label")
    press(page, "Run")
    for name in "text", "tags":
        expect(page.get_by_role("alert")).to_contain_text(f"{name}: required, but missing")
    expect(page.get_by_role("alert")).not_to_contain_text("whole call")
    for name, value in {"text": '""', "tags": "[]", "remark": "null"}.items():
        switch(page, name, value)
    assert run(page) == {"text": "", "tags": [], "remark": None, "price": None}
    switch(page, "remark", "null")
    assert run(page)["remark"] == "none"


def test_edits_survive_a_switch_another_view_and_a_reload(visit):
    page = visit("ann", "tools/label")
    field(page, "text").fill("one")
    page.get_by_role("radio", name="JSON").check()
    text = field(page, "Arguments as JSON")
    assert json.loads(text.input_value()) == {"text": "one"}
    edited = '{"text":"two\\r\\n","tags":["a",""],"remark":null,"price":10.50,"typo":[1.0]}'
    text.fill(edited)
    page.get_by_role("radio", name="Form").check()
    expect(field(page, "price")).to_have_value("10.50")
    go_to(page, "Runs")
    go_to(page, "Tools")
    expect(field(page, "typo")).to_have_value("[1.0]")
    page.reload()
    page.get_by_role("radio", name="JSON").check()
    assert "".join(text.input_value().split()) == edited


def test_text_that_the_form_cannot_show_is_kept_and_can_be_run(visit):
    page = visit("ann", "tools/add")
    page.get_by_role("radio", name="JSON").check()
    field(page, "Arguments as JSON").fill("{'a': 1, 'b': 2}")
    page.get_by_role("radio", name="Form").click()
    expect(page.get_by_role("radio", name="JSON")).to_be_checked()
    field(page, "Arguments as JSON").press("Control+Enter")
    expect(page.locator(".repairs")).to_have_text("read Python literals")


def test_enter_runs_from_a_text_field_and_shift_enter_breaks_the_line(visit):
    page = visit("ann", "tools/echo")
    field(page, "text").fill("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    assert page.locator(".result pre").text_content() == "one\ntwo"


def test_numbers_are_shown_as_they_came_and_an_image_as_an_image(visit, api):
    page = visit("ann", "tools/weights")
    press(page, "Run")
    shown = "".join(page.locator(".result").inner_text().split())
    assert shown.startswith("[1.0,2.5,")
    assert shown in api("ann").execute("weights").text.replace(" ", "")
    choose(page, "picture")
    press(page, "Run")
    expect(page.locator(".result img")).to_have_js_property("naturalWidth", 9)


def test_enter_opens_the_tool_with_that_very_name_and_tab_reaches_its_form(visit):
    page = visit("ann", "tools/echo")
    field(page, "Search tools").fill("pay")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("pay")
    page.keyboard.press("Tab")
    expect(field(page, "memo")).to_be_focused()


def test_a_key_that_is_given_twice_is_refused(visit):
    page = visit("ann", "tools/pack")
    field(page, "sizes").fill('{"a": 1, "b:": 2, "\\u0061": 3}')
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text('sizes: the key "a" is given twice.')
    field(page, "sizes").fill('{"a": 1}')
    page.get_by_role("radio", name="JSON").check()
    field(page, "Arguments as JSON").fill('{"box": 1, "box": 2}')
    page.get_by_role("radio", name="Form").click()
    expect(page.get_by_role("radio", name="JSON")).to_be_checked()


def test_an_item_is_never_dropped(visit):
    page = visit("ann", "tools/pack")
    for _ in range(2):
        press(page, "Add item")
    page.keyboard.type("5")
    page.reload()
    expect(field(page, "count").first).to_be_enabled()
    assert run(page)["lines"] == [{"count": 1}, {"count": 5}]
    choose(page, "label")
    press(page, "Add item")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("tags: an item is blank")


def test_a_decimal_and_a_union_show_their_types(visit):
    page = visit("ann", "tools/pack")
    expect(page.locator(".parameter", has=field(page, "value"))).to_contain_text("decimal · > 0")
    expect(page.locator(".parameter", has=field(page, "box"))).to_contain_text(
        re.compile("integer or string|string or integer")
    )


def test_the_lint_panel_puts_errors_first(visit):
    def with_findings(route):
        about = {"tool": "add", "code": "made-up", "message": "It is wrong.", "format": None}
        findings = [{**about, "level": level} for level in ("note", "warning", "error")]
        route.fulfill(json=route.fetch().json() | {"findings": findings})

    page = visit("ann", "tools")
    page.route("**/v1/catalog/pack", with_findings)
    choose(page, "pack")
    expect(page.locator(".findings .badge")).to_have_text(["error", "note", "warning"])
