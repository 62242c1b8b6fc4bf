"""The view of a history, and the choice of what gives way. No loop and no model."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.test_history import PNG, result, turn
from tests.support import assert_valid_history
from toolrail.agent.context_window.compaction import keep_within, shrink
from toolrail.agent.context_window.window import NO_CUT, Transcript, Window
from toolrail.execution.writes import Write

TASK = {"role": "user", "content": "Settle the invoices."}


def window_on(history, capped=(), **options):
    doubts = {message["tool_call_id"] for message in history if message.get("in_doubt")}
    failed = {message["tool_call_id"] for message in history if message.get("is_error")} - doubts

    def writes_behind(entry):
        if entry["function"]["name"] != "pay" or entry["id"] in failed:
            return []
        status = "unknown" if entry["id"] in doubts else "made"
        return [Write(entry["id"], "pay", {}, status, asked=json.loads(entry["function"]["arguments"]))]

    return Window(Transcript(history, capped, writes_behind, lambda entry: (), **options), NO_CUT)


def step(number, size, name="look", **fields):
    return [turn(f"c{number}", name=name), result(f"c{number}", f"{number}:" + "x" * size, **fields)]


def steps(count, size, name="look"):
    return [message for number in range(1, count + 1) for message in step(number, size, name)]


def under(window, cut):
    return Window(window.transcript, cut)


def test_a_history_that_fits_is_sent_as_it_is():
    window = window_on(history := [TASK, *steps(3, 1000)])
    assert (keep_within(window, 5000, 0), window.messages) == (None, history)


def test_old_results_give_way_before_any_turn_does():
    window = window_on([TASK, *steps(10, 4000)])
    shown = under(window, keep_within(window, 9000, 0)).messages
    assert len(shown) == 21
    assert shown[2]["content"] == '[Left out to save room. read_result(handle="r1") reads or searches it all.]'
    assert shown[-1]["content"] == "10:" + "x" * 4000


def test_the_task_and_the_writes_outlast_their_turns():
    failures = step(-1, 9, "pay", is_error=True) + step(-2, 9, "pay", is_error=True, in_doubt=["k"])
    window = window_on([TASK, *step(0, 9, "pay"), *failures, *steps(200, 400)])
    head = under(window, keep_within(window, 4000, 0)).messages[0]["content"]
    assert head.startswith(TASK["content"])
    assert head.endswith('again.\nr1 pay {"cents":5}\nr3 pay {"cents":5} (outcome unknown)]')


def test_writes_that_no_window_could_list_are_counted():
    window = window_on([TASK, *steps(3000, 9, "pay")])
    smaller = under(window, keep_within(window, 2000, 0))
    assert smaller.tokens < 2000
    assert ' x pay. read_result(handle="writes") lists them.' in smaller.messages[0]["content"]


def test_in_a_conversation_the_first_request_stays_and_old_files_go():
    photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG['data']}"}}
    chat = [{"role": "user", "content": [photo]}, {"role": "assistant", "content": "Nice. " * 99}] * 30
    window = window_on([TASK, *chat[1:], chat[0]])
    shown = under(window, keep_within(window, 9000, 60)).messages
    assert (TASK["content"] in str(shown[0]), shown[-1], str(shown).count(PNG["data"])) == (True, chat[0], 2)
    assert all(before["role"] != after["role"] for before, after in pairwise(shown))


def test_the_users_words_outlast_the_models_and_the_list_of_writes():
    history = [TASK]
    for number in range(1, 301):
        history += step(number, 300, "pay")
        history[-2]["content"] = f"Finding {number}."
        if number % 10 == 0:
            history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"Skip order {number}."}]
    window = window_on(history)
    tight, roomy = (under(window, keep_within(window, room, len(history) - 1)) for room in (2000, 12_000))
    assert tight.tokens < 2000
    assert all(f"Skip order {number}." in str(tight.messages) for number in range(10, 301, 10))
    assert "Finding 1." not in str(tight.messages)
    assert all(f"Finding {number}." in str(roomy.messages) for number in range(1, 301))


def test_a_long_message_of_the_users_keeps_both_ends():
    pasted = {"role": "user", "content": f"Be brief. {'row ' * 9000} Never refund order 77."}
    history = [TASK, *step(0, 9), pasted, *steps(200, 400)]
    window = window_on(history)
    note = under(window, keep_within(window, 3000, 0)).messages[0]["content"]
    assert ("Be brief." in note, "Never refund order 77." in note) == (True, True)


def test_compaction_is_rare_and_requests_between_share_their_start():
    window, cuts, before = window_on(history := [TASK]), 0, []
    for number in range(300):
        history += step(number, 1600)
        if cut := keep_within(window, 20_000, 0):
            window, cuts, before = under(window, cut), cuts + 1, []
        assert window.tokens <= 20_000
        assert window.messages[: len(before)] == before
        before = list(window.messages)
    assert cuts <= 12


def test_without_read_result_it_is_not_mentioned():
    window = window_on([TASK, *steps(200, 400)], capped={400}, can_read=False)
    smaller = under(window, keep_within(window, 4000, 0))
    assert "read_result" not in json.dumps(smaller.messages)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(["look", "pay", "say"]), st.sampled_from([0, 300, 9000])), max_size=12),
    st.data(),
)
def test_shrinking_keeps_the_history_valid_and_ends_with_the_task_alone(moves, data):
    units = [
        [{"role": "assistant", "content": "y" * size or "?"}, {"role": "user", "content": "And?"}]
        if name == "say"
        else step(number, size, name)
        for number, (name, size) in enumerate(moves)
    ]
    earlier = data.draw(st.integers(0, len(units)))
    units.insert(earlier, [TASK])
    window = window_on([message for unit in units for message in unit])
    for _ in range(40):
        assert_valid_history(window.messages)
        assert TASK["content"] in str(window.messages)
        if (cut := shrink(window, 2 * earlier)) is None:
            break
        window = under(window, cut)
    assert cut is None
    assert window.tokens < 250
