"""What many tests share."""

import itertools
import os
import time
from pathlib import Path

import pytest

from toolrail import ToolCall

ROOT = Path(__file__).parent.parent
_ids = itertools.count()


def require(condition, reason):
    """Skip without `condition`; but fail where everything is meant to be installed."""
    if not condition:
        if os.environ.get("TOOLRAIL_TEST_REQUIRE_ALL"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


def call(name, /, **arguments):
    return ToolCall(f"call_{next(_ids)}", name, arguments)


def chat_response(*calls, finish_reason="tool_calls"):
    """A Chat Completions response with these (name, arguments) pairs."""
    entries = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": None, "tool_calls": entries}
    return {"object": "chat.completion", "choices": [{"index": 0, "finish_reason": finish_reason, "message": message}]}


def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return value


def assert_valid_history(messages):
    """Each call has exactly one result, at once and in order; ids are unique."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting
        waiting = [entry["id"] for entry in message.get("tool_calls", ())]
        assert all(waiting)
        assert len(set(waiting) - seen) == len(waiting)
        seen.update(waiting)
    assert not waiting


def is_prompt(message):
    """Tell whether a user wrote this message, which toolrail's news of earlier writes only seems to be."""
    return message["role"] == "user" and not str(message["content"]).startswith("[The outcome of these earlier writes")


def raising(*errors):
    """Give a function that raises each of these in turn, and then no more."""
    left = list(errors)

    def fail():
        if left:
            raise left.pop(0)

    return fail
