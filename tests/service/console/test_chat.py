"""Chat, and a run's live state."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.engines import free_port
from tests.service.console.pages import Office, button, card, field, go_to, press, say
from tests.support import eventually


def endings(page):
    return page.locator(".end .badge")


def waiting_key(client):
    return eventually(lambda: client.get("/v1/pending").json()["pending"])[0]["key"]


def test_a_turn_shows_its_calls_and_what_it_spent_and_the_next_follows_on(visit):
    page = visit("ann", "chat")
    say(page, "add {'a': 20, 'b': 22}")
    expect(page.locator(".call .result")).to_have_text("42")
    expect(page.locator(".call .repairs")).to_have_text("read Python literals")
    expect(page.locator(".call .time")).to_contain_text("s")
    expect(page.locator(".end")).to_contain_text("10 tokens")
    say(page, "thanks")
    expect(page.locator(".model").last).to_contain_text("22} | thanks")
    say(page, "charge me")
    expect(page.locator(".end").last).to_contain_text("1,100 tokens$0.0035")


def test_conversations_are_listed_and_kept_across_a_reload(visit, api):
    for number in range(12):
        api("ann").chat(f"message {number}", conversation="old/one")
    page = visit("ann", "chat")
    say(page, "a new one")
    expect(endings(page)).to_have_text(["completed"])
    field(page, "Message").fill("half a thought")
    page.reload()
    expect(page.locator(".user p")).to_have_text(["a new one"])
    expect(field(page, "Message")).to_have_value("half a thought")
    expect(page.locator(".side-list .line")).to_have_text(["a new one", "message 0"])
    page.get_by_role("link", name="message 0").click()
    expect(page.locator(".user p")).to_have_count(10)
    press(page, "Show earlier messages")
    expect(page.locator(".user p")).to_have_text([f"message {number}" for number in range(12)])
    api("ann").chat("from another tab", conversation="old/one")
    expect(page.locator(".user p").last).to_have_text("from another tab")
    press(page, "New chat")
    expect(page.get_by_text("Ask for something")).to_be_visible()


def test_attachments_reach_the_model(visit):
    page = visit("ann", "chat")
    files = [{"name": name, "mimeType": "text/csv", "buffer": b"order,cents\n7,100"} for name in ("a.csv", "b.csv")]
    page.locator("[type=file]").set_input_files(files)
    press(page, "Remove a.csv")
    say(page, "files")
    expect(page.locator(".model")).to_contain_text("b.csv")
    expect(page.locator(".composer .chip")).to_have_count(0)
    page.reload()
    expect(page.locator(".user .chip")).to_have_text(["b.csv"])


def test_a_photo_of_some_megabytes_is_sent(visit):
    page = visit("ann", "chat")
    photo = {"name": "receipt.jpg", "mimeType": "image/jpeg", "buffer": b"\xff\xd8\xff" + bytes(2_500_000)}
    page.locator("[type=file]").set_input_files(photo)
    say(page, "files")
    expect(page.locator(".model")).to_contain_text("2,500,003 bytes")


def test_an_attachment_that_is_too_large_or_empty_loses_nothing(visit):
    page = visit("ann", "chat")
    for size, why in {0: "a.pdf is empty", 22_000_000: "these are 22 MB"}.items():
        page.locator("[type=file]").set_input_files({"name": "a.pdf", "mimeType": "text/plain", "buffer": b"x" * size})
        say(page, "read this")
        expect(page.get_by_role("alert")).to_contain_text(why)
        expect(field(page, "Message")).to_have_value("read this")
        press(page, "Remove a.pdf")


def test_a_message_whose_answer_is_lost_starts_one_run(visit, api, office, network, tenant):
    page = visit("ann", "chat", at=network)
    network.lose_answer_to = "POST"
    say(page, f'pay {{"memo": "{tenant}"}}')
    expect(endings(page)).to_have_text(["completed"])
    expect(field(page, "Message")).to_have_value("")
    assert (len(api("ann").get("/v1/runs").json()["runs"]), office.count(f"pay {tenant}")) == (1, 1)


def test_a_message_that_never_arrived_stays_in_the_field(visit, network):
    page = visit("ann", "chat", at=network)
    expect(field(page, "Message")).to_be_visible()
    network.go_down()
    say(page, "hello")
    expect(page.get_by_role("alert")).to_contain_text("send it again")
    network.come_back()
    press(page, "Send")
    expect(page.locator(".model")).to_contain_text("Heard hello")


def test_calls_are_decided_in_place(visit, office, tenant):
    page = visit("bob", "chat")
    say(page, f'refund {{"memo": "{tenant}"}}\nrefund {{"memo": "unfair"}}')
    press(card(page, tenant), "Approve")
    card(page, "unfair").get_by_label("Reason").fill("Once is enough.")
    page.keyboard.press("Enter")
    expect(page.locator(".model").last).to_contain_text("Once is enough.")
    assert (office.count(f"refund {tenant}"), office.count("refund unfair")) == (1, 0)

    page.locator(".end").get_by_role("link", name="Open run").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Run")
    expect(page.locator(".call .badge")).to_have_text(["succeeded", "denied"])
    expect(page.locator(".history p")).to_have_text(["bob approved", "bob denied: Once is enough."])
    expect(page.locator(".rail > :is(.user, .model, .tool, .end):not(:has(.when time))")).to_have_count(0)


def test_a_slow_write_that_another_approves_shows_live_and_past_a_cancel(visit, api, office, tenant):
    page = visit("ann", "chat")
    say(page, f'wire {{"gate": "{tenant}"}}')
    expect(page.locator(".call .badge")).to_have_text("waiting")
    api("cat").post(f"/v1/calls/{waiting_key(api('cat'))}/approve")
    expect(page.locator(".call .badge")).to_have_text("running")
    expect(page.get_by_text("Working…")).to_be_visible()
    press(page, "Cancel run")
    expect(endings(page)).to_have_text(["cancelled"])
    office.release(tenant)
    expect(page.locator(".call .badge")).to_have_text("succeeded")
    expect(card(page).locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"wire {tenant}") == 1


def test_an_approved_call_that_is_cancelled_says_so(visit, office, tenant):
    page = visit("bob", "chat")
    say(page, f'wire {{"gate": "{tenant}"}}\nrefund {{"memo": "{tenant}"}}')
    press(card(page, "wire"), "Approve")
    eventually(lambda: office.count(f"wire {tenant}"))
    press(card(page, "refund"), "Approve")
    expect(card(page, "refund").locator(".badge")).to_have_text("approved")
    press(page, "Cancel run")
    expect(card(page, "refund").locator(".outcome")).to_have_text("It was cancelled, and did not run.")
    office.release(tenant)
    expect(card(page, "wire").locator(".outcome")).to_have_text("It succeeded.")
    assert office.count(f"refund {tenant}") == 0


def test_a_failed_run_is_resumed_here_or_by_another(visit, api, office, tenant):
    page = visit("ann", "chat")
    say(page, f"fail {tenant}")
    expect(endings(page)).to_have_text(["failed"])
    press(page, "Resume")
    expect(endings(page)).to_have_text(["failed", "failed"])
    office.release(tenant)
    (run,) = api("dan").get("/v1/runs").json()["runs"]
    api("dan").post(f"/v1/runs/{run['run_id']}/resume")
    expect(endings(page)).to_have_text(["failed", "failed", "completed"])
    expect(button(page, "Resume")).to_be_hidden()


def test_a_stream_that_closes_part_way_gives_its_cause_and_resume(visit):
    page = visit("ann", "chat")
    say(page, "break off")
    expect(page.locator(".end")).to_contain_text("closed before the answer was complete")
    expect(button(page, "Resume")).to_be_visible()


def test_an_admin_resumes_a_run_past_its_limit(visit):
    page = visit("dan", "chat")
    say(page, "keep calling")
    field(page, "New limit on turns").fill("5")
    press(page, "Resume")
    expect(endings(page)).to_have_text(["out of turns", "completed"])


def test_asking_again_retires_the_failed_turn(visit, api, tenant):
    page = visit("ann", "chat")
    say(page, f"fail {tenant}")
    expect(button(page, "Resume")).to_be_visible()
    say(page, "again")
    expect(endings(page).last).to_have_text("completed")
    expect(button(page, "Resume")).to_be_hidden()
    go_to(page, "Runs")
    page.get_by_role("link", name="fail").click()
    expect(page.locator(".status")).to_have_text("cancelled")
    expect(button(page, "Resume")).to_be_hidden()


def test_chat_follows_its_run_through_a_restart(visit, tmp_path):
    port = str(free_port())
    with Office(tmp_path, port=port) as first:
        page = visit(None, at=first)
        page.goto(f"{first.url}/#key=ann-key")
        go_to(page, "Chat")
        say(page, "think again")
        expect(page.get_by_text("Working…")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    with Office(tmp_path, port=port) as second:
        second.release("again")
        expect(page.locator(".rail > li:visible")).to_contain_text(["think again", "Thought.", "completed"])
        page.reload()
        expect(page.locator(".rail > li:visible")).to_have_count(3)


def test_a_file_outlasts_another_view_is_sent_alone_and_opens(visit):
    page = visit("ann", "chat")
    drawing = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    page.locator("[type=file]").set_input_files({"name": "a.svg", "mimeType": "image/svg+xml", "buffer": drawing})
    go_to(page, "Runs")
    go_to(page, "Chat")
    press(page, "Send")
    expect(endings(page)).to_have_text(["completed"])
    press(page, "a.svg")
    expect(page.get_by_role("dialog").locator("img")).to_have_js_property("naturalWidth", 9)


def test_a_file_that_a_reload_drops_is_named(visit):
    page = visit("ann", "chat")
    page.locator("[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"x"})
    page.reload()
    expect(page.get_by_text("Attach a.txt again.")).to_be_visible()


def test_enter_says_why_it_waits_and_a_cancel_shows_during_a_slow_write(visit, office, tenant):
    page = visit("ann", "chat")
    say(page, f'transfer {{"gate": "{tenant}"}}')
    eventually(lambda: office.count(f"began {tenant}"))
    field(page, "Message").fill("Hello?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("has not been answered yet")).to_be_visible()
    press(page, "Cancel run")
    expect(endings(page)).to_have_text(["cancelled"])
    expect(page.locator(".call .badge")).to_have_text("running")
    office.release(tenant)
    expect(page.locator(".call .badge")).to_have_text("succeeded")


def test_a_silent_model_is_noticed_also_after_a_reload(visit, office, tenant):
    page = visit("ann", "chat")
    say(page, f"think {tenant}")
    expect(page.get_by_text("Working…")).to_be_visible()
    page.clock.install()
    page.reload()
    expect(page.get_by_text("Working…")).to_be_visible()
    page.clock.fast_forward(25_000)
    expect(page.get_by_text("The model is slow to answer.")).to_be_visible()
    office.release(tenant)
    expect(endings(page)).to_have_text(["completed"])


def test_an_operator_is_named_for_a_cancel_and_can_read_the_conversation(visit, api, tenant):
    api("ann").chat("Good morning", conversation="long")
    run_id = api("ann").chat(f"fail {tenant}", conversation="long").json()["run_id"]
    page = visit("dan", f"runs/{run_id}")
    press(page, "Cancel run")
    expect(page.locator(".orders p")).to_have_text(["dan cancelled it"])
    page.get_by_role("link", name="Conversation").click()
    expect(page.locator(".user p")).to_have_text(["Good morning", f"fail {tenant}"])


def test_a_resumed_run_is_running_through_a_restart(visit, tmp_path):
    port = str(free_port())
    with Office(tmp_path, port=port) as first:
        page = visit(None, at=first)
        page.goto(f"{first.url}/#key=admin-key")
        expect(page.locator("#caller")).to_have_text("admin")
        run_id = first.client("ann").chat("stumble slowly").json()["run_id"]
        page.goto(f"{first.url}/#/runs/{run_id}")
        first.release("mended")
        press(page, "Resume")
        expect(page.get_by_text("admin resumed it")).to_be_visible()
        page.reload()
        expect(page.locator(".status")).to_have_text("running")
    with Office(tmp_path, port=port) as second:
        second.release("slowly")
        expect(page.locator(".status")).to_have_text("completed")


def test_a_message_sent_again_after_a_failure_does_not_pay_twice(visit, office, tenant):
    page = visit("bob", "chat")
    message = f'credit {{"memo": "{tenant} then outage", "cents": 5}}'
    say(page, message)
    press(page, "Approve")
    expect(endings(page)).to_have_text(["failed"])
    say(page, message)
    expect(card(page).last.locator(".notice.warn")).to_contain_text("repeat", ignore_case=True)
    assert office.count(f"credit {tenant} then outage 5") == 1


def test_the_chat_says_why_the_model_is_held_up(visit, office, tenant):
    page = visit("ann", "chat")
    say(page, f"hold on {tenant}")
    expect(page.get_by_text("asked again in 100 seconds")).to_be_visible()
    office.release(f"hold on {tenant}")
    expect(endings(page)).to_have_text(["completed"])
    expect(page.get_by_text("asked again in 100 seconds")).to_be_hidden()


def test_a_paid_step_shows_when_it_was_paid_and_not_when_it_was_asked_for(visit, api, tenant):
    run = api("ann").chat(f'refund {{"memo": "{tenant}"}}').json()
    key = run["pending"][0]["key"]
    api("bob").post(f"/v1/calls/{key}/approve").raise_for_status()
    page = visit("ann", f"runs/{run['run_id']}")
    expect(endings(page).last).to_have_text("completed")
    paid = datetime.fromtimestamp(api("ann").get(f"/v1/calls/{key}").json()["updated"], UTC)
    shown = page.locator(".tool .when time")
    eventually(lambda: abs(datetime.fromisoformat(shown.get_attribute("datetime")) - paid) < timedelta(milliseconds=2))
