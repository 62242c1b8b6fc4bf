"""Reads the calls that an open model left in its text, because its server did not parse them.

A search for tags is not enough. Models draft calls while they think, often with no opening tag for the thought, and a
tag may stand inside an argument's string. So the text is scanned once, from tag to tag, and only a closed call that
comes after the last thought may run. `call_markup` has each family's tags.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from toolrail.calls import ToolCall
from toolrail.formats.call_markup import (
    CONTROL_TOKENS,
    MARKUPS,
    SECTIONS,
    THOUGHTS,
    Markup,
    Text,
    WrittenCall,
    unmarked_calls,
)
from toolrail.formats.fragments import json_object
from toolrail.formats.wire import read_call
from toolrail.messages import Reply
from toolrail.schema.names import tool_alias
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Native
from toolrail.utils.digits import exact_json

_MOST_DRAFTS = 50
"""Each broken draft has the rest of the text read again. A model that writes this many is going round in circles."""
_STRING = r'"(?:\\.|[^"\\])*+"'
_END_OF_THOUGHT = "|".join(re.escape(tag) for tag in THOUGHTS.values() if tag != "<|end|>")  # That ends any message.
_TAG = "|".join(
    [
        *(f"(?P<markup{row}>{markup.opening})" for row, markup in enumerate(MARKUPS)),
        *map(re.escape, [*THOUGHTS, *SECTIONS, *SECTIONS.values()]),
        _END_OF_THOUGHT,
    ]
)


def read_text_calls(reply: Reply, tools: Iterable[ToolSpec] = ()) -> Reply:
    """Move the calls that are written in the text into `calls`. Those in the model's thoughts are only drafts.

    A reply that has real calls is left alone. An unclosed call makes the whole reply cut off.
    """
    if reply.calls:
        return reply
    scan = _Scan(reply.text)
    scan.run()
    marked = scan.calls
    written = marked or unmarked_calls(reply.text[scan.last_thought_end :].strip())
    if not written:
        return reply
    schemas = {name: spec.parameters for spec in tools for name in (tool_alias(spec.name), spec.name)}
    if not marked and any(call.name not in schemas for call in written):
        return reply  # An answer that happens to look like a call.
    prose = scan.prose() if marked else reply.text[: scan.last_thought_end]
    return replace(
        reply,
        text=re.sub(CONTROL_TOKENS, "", prose).strip(),
        calls=[_as_call(call, schemas.get(call.name.strip(), {})) for call in written],
        stop="cut_off" if scan.is_unclosed else reply.stop,
        native=_without_text(reply.native),
    )


@dataclass(slots=True)
class _Scan:
    """One pass over the text, from tag to tag."""

    text: str
    calls: list[WrittenCall] = field(default_factory=list)
    spans: list[tuple[int, int]] = field(default_factory=list)
    """Where the calls and their tags stand."""
    last_thought_end: int = 0
    is_unclosed: bool = False
    broken_drafts: int = 0

    def run(self) -> None:
        tags, position = re.compile(_TAG), 0
        while found := tags.search(self.text, position):
            tag, position = found[0], found.end()
            if found.lastgroup:
                position = self._call(MARKUPS[int(found.lastgroup.removeprefix("markup"))], found)
            elif tag in THOUGHTS:
                position = self.last_thought_end = self._after(THOUGHTS[tag], position) or len(self.text)
            elif tag in THOUGHTS.values():
                self._was_all_thought(position)
            else:
                self.spans.append(found.span())
                self.is_unclosed = tag in SECTIONS

    def prose(self) -> str:
        starts, ends = [0, *(end for _, end in self.spans)], [*(start for start, _ in self.spans), len(self.text)]
        return "".join(self.text[start:end] for start, end in zip(starts, ends, strict=True))

    def _call(self, markup: Markup, opening: re.Match[str]) -> int:
        start = opening.end()
        end = self._end_of(markup, start)
        body = self.text[start:end].removesuffix(markup.closing or "")
        # A draft may break off anywhere, so the end of a thought counts unless it is inside a JSON string.
        skipped = f"{_STRING}|" if end and (markup.holds_json or json_object(body.partition(">")[2])) else ""
        for found in re.finditer(f"{skipped}({_END_OF_THOUGHT})", body, re.DOTALL):
            if found[1]:
                self.broken_drafts += 1
                self._was_all_thought(start + found.end() if self.broken_drafts < _MOST_DRAFTS else len(self.text))
                return self.last_thought_end
        self.calls += markup.read(body)
        self.is_unclosed |= end is None
        self.spans.append((opening.start(), end or len(self.text)))
        return end or len(self.text)

    def _end_of(self, markup: Markup, start: int) -> int | None:
        if markup.closing is None:
            return _end_of_json(self.text, start)
        if not markup.holds_json:
            return self._after(markup.closing, start)
        closing = re.escape(markup.closing)
        closed = re.compile(f'(?:{_STRING}|(?!{closing})[^"])*+{closing}', re.DOTALL).match(self.text, start)
        return closed.end() if closed else None

    def _after(self, tag: str, start: int) -> int | None:
        found = self.text.find(tag, start)
        return None if found < 0 else found + len(tag)

    def _was_all_thought(self, end: int) -> None:
        """Many templates put the opening tag in the prompt, so only the closing one shows."""
        self.calls, self.spans, self.is_unclosed, self.last_thought_end = [], [], False, end


def _end_of_json(text: str, start: int) -> int | None:
    """Find where the first object, or list of objects, after `start` closes."""
    first = re.compile(r"\[\s*\{|\{").search(text, start)
    depth = 0
    for token in re.compile(rf'{_STRING}|[\[\]{{}}"]', re.DOTALL).finditer(text, first.start()) if first else ():
        if token[0] == '"':
            break
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return token.end()
    return None


def _as_call(written: WrittenCall, schema: JsonObject) -> ToolCall:
    if not isinstance(written.arguments, list):
        return read_call("", written.name, written.arguments)
    members = []
    for key, value in written.arguments:
        if isinstance(value, Text) and key in schema.get("properties", ()):
            types = _types(schema["properties"][key])
            if "null" in types and value.strip() in ("None", "null"):
                value = None
            elif not value.strip() and "string" not in types and key not in schema.get("required", ()):
                continue
        members.append(f"{json.dumps(key)}: {exact_json(value)}")
    # As text, so that a key given twice is noticed. Validation turns the other texts into their declared types.
    return read_call("", written.name, "{" + ", ".join(members) + "}")


def _types(schema: Any) -> set[str]:
    """Return the JSON types that a parameter takes. An enum is no free text, and a schema that names no type is."""
    if not isinstance(schema, Mapping):
        return {"string"}
    branches = schema.get("anyOf") or schema.get("oneOf")
    if branches:
        return set().union(*map(_types, branches))
    if "$ref" in schema or "enum" in schema:
        choices = schema.get("enum", ())
        return {kind for kind, value in (("null", None), ("string", "")) if value in choices}
    kind = schema.get("type", "string")
    return {kind} if isinstance(kind, str) else set(kind)


def _without_text(native: Native | None) -> Native | None:
    """Drop a provider's own copy of the turn, which would bring the markup back. Fields beside the text stay."""
    return native if native and isinstance(native["data"], dict) and "content" not in native["data"] else None
