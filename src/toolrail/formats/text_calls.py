"""Calls that an open model left in its text, because its server did not parse them."""

import json
import re
from dataclasses import replace

from toolrail.calls import ToolCall
from toolrail.formats.wire import read_call, streamed_input
from toolrail.messages import Native
from toolrail.replies import Reply

_OPENING = r"(?:<tool_call>\s*)?<function=|<tool_call>|(?:<\|start\|>assistant ?|<\|channel\|>\w+ )to=functions\."
_JSON_THEN_CLOSING = r'((?:"(?:\\.|[^"\\])*+"|[^"<]|<(?!/tool_call>))*+)</tool_call>'  # A tag in a string is text.
_ARGUMENTS_KEY = r'"(?:arguments|parameters)"\s*:'
_HARMONY_HEADER = r"(?:<\|start\|>assistant)?<\|channel\|>\w+<\|message\|>|<\|end\|>|<\|start\|>assistant"


def read_text_calls(reply: Reply) -> Reply:
    """Move `<tool_call>` JSON, `<function=...>` XML and Harmony calls out of the text and into `calls`.

    A reply that has real calls is left alone. An unclosed call makes the whole reply cut off.
    """
    if reply.calls:
        return reply
    text, opening = reply.text, re.compile(_OPENING)
    position, stop = _after_thinking(text), reply.stop
    prose, calls = [text[:position]], []
    while found := opening.search(text, position):
        prose.append(text[position : found.start()])
        call, end = _read_one(text, found)
        calls.append(call)
        if end is None:
            position, stop = len(text), "cut_off"
        else:
            position = end
    if not calls:
        return reply
    rest = re.sub(_HARMONY_HEADER, "", "".join(prose) + text[position:]).strip()
    return replace(reply, text=rest, calls=calls, stop=stop, native=_without_text(reply.native))


def _after_thinking(text: str) -> int:
    """A call that the model only thought about is no call."""
    if not text.lstrip().startswith("<think>"):
        return 0
    end = text.find("</think>")
    return len(text) if end < 0 else end


def _read_one(text: str, opening: re.Match[str]) -> tuple[ToolCall, int | None]:
    """The call that starts at `opening`, and where it ends, if it does."""
    start = opening.end()
    if opening[0].endswith("<function="):
        body, end = _until("</function>", text, start)
        if end and opening[0].startswith("<tool_call>"):
            between, end = _until("</tool_call>", text, end)
            end = None if between.strip() else end
        return _xml_call(body), end
    if opening[0] == "<tool_call>":
        closed = re.compile(_JSON_THEN_CLOSING, re.DOTALL).match(text, start)
        return (_json_call(closed[1].strip()), closed.end()) if closed else (_json_call(text[start:]), None)
    body, end = _until("<|call|>", text, start)
    header, _, arguments = body.partition("<|message|>")
    if end is None and arguments and isinstance(streamed_input([arguments]), dict):
        end = len(text)  # `<|call|>` is the stop token, which most servers leave out.
    return read_call("", header.partition(" ")[0], arguments), end


def _until(closing: str, text: str, start: int) -> tuple[str, int | None]:
    end = text.find(closing, start)
    return (text[start:], None) if end < 0 else (text[start:end], end + len(closing))


def _json_call(body: str) -> ToolCall:
    match streamed_input([body]):
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            return read_call("", name, arguments if isinstance(arguments, str | dict) else json.dumps(arguments))
        case {"name": str(name), **others}:
            return read_call("", name, body if others else {})
    # Broken JSON: hand dispatch the arguments as text, to repair or refuse.
    head, *rest = re.split(_ARGUMENTS_KEY, body, maxsplit=1)
    named = re.search(r'"name"\s*:\s*"([^"]*)"', head)
    return read_call("", named[1] if named else "", (rest[0].removesuffix("}").strip() if rest else "") or body)


def _xml_call(body: str) -> ToolCall:
    """Every value is text here. Dispatch turns it into the declared type, where only one meaning is possible."""
    name, _, inside = body.partition(">")
    before, *parameters = inside.split("<parameter=")
    if not parameters or before.strip():
        return read_call("", name, inside.strip())  # Llama puts JSON here.
    pairs = []
    for parameter in parameters:
        key, _, value = parameter.rstrip().partition(">")
        if not value.endswith("</parameter>"):
            return read_call("", name, inside)
        value = value.removesuffix("</parameter>").removeprefix("\n").removesuffix("\n")
        pairs.append(f"{json.dumps(key)}: {json.dumps(value)}")
    return read_call("", name, "{" + ", ".join(pairs) + "}")  # As text, so that a key given twice is noticed.


def _without_text(native: Native | None) -> Native | None:
    """A provider's own copy of the turn would bring the markup back. Fields that only stand beside the text stay."""
    return native if native and isinstance(native["data"], dict) and "content" not in native["data"] else None
