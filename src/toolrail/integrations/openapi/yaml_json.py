"""YAML as OpenAPI means it: version 1.2, with JSON's values and with strings for keys.

PyYAML's loaders follow 1.1, where `no` is false, `2024-01-31` a date and `12:30` is 750. So only its parser is used.
"""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.utils.extras import needs_extra

_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
# With a leading zero, as in a postcode, digits are text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_LOOSE_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*)")


def parse_yaml(text: str) -> Any:
    with needs_extra("openapi"):
        import yaml

    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        documents = _Builder(events, budget=1_000_000 + 10 * len(text)).documents()
    except yaml.YAMLError as error:
        raise DefinitionError(f"The document is not valid YAML: {' '.join(str(error).split())}") from error
    if len(documents) > 1:
        raise DefinitionError("The file holds more than one YAML document.")
    return documents[0] if documents else None


class _Builder:
    """This builds values from the parser's events, and counts the characters that they would take with no aliases."""

    def __init__(self, events: Iterator[Any], budget: int) -> None:
        self._events = events
        self._budget = budget
        self._size = 0
        self._anchors: dict[str, tuple[Any, int]] = {}

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if _kind(event) == "DocumentStart")
        values = (self._value(next(self._events)) for _ in starts)
        return [value for value in values if value is not None]

    def _value(self, event: Any, *, is_key: bool = False) -> Any:
        if _kind(event) == "Alias":
            return self._alias(event)
        before = self._size
        self._size += 1
        if _kind(event) == "Scalar":
            self._size += len(event.value)
            is_text = is_key or event.style or event.tag == "tag:yaml.org,2002:str"
            value = event.value if is_text else _plain(event.value)
        elif _kind(event) == "SequenceStart":
            value = [self._value(item) for item in self._until("SequenceEnd")]
        else:
            value = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _mapping(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._until("MappingEnd"):
            key, value = self._value(event, is_key=True), self._value(next(self._events))
            if not isinstance(key, str):
                raise _invalid(event, "a key must be text")
            if key in own:
                raise _invalid(event, f"the key {key!r} is given twice")
            if key != "<<":
                own[key] = value
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _invalid(event, "`<<` merges only mappings")
                merged |= source
        return merged | own

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _invalid(event, f"*{event.anchor} refers to nothing that is complete before it")
        value, size = self._anchors[event.anchor]
        self._size += size
        if self._size > self._budget:
            raise _invalid(event, "its aliases make it over ten times as large")
        return value

    def _until(self, end: str) -> Iterator[Any]:
        return takewhile(lambda event: _kind(event) != end, self._events)


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def _plain(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return json.loads(text)
    return float(text) if _LOOSE_FLOAT.fullmatch(text) else _WORDS.get(text, text)


def _invalid(event: Any, problem: str) -> DefinitionError:
    return DefinitionError(f"The YAML document cannot be read at line {event.start_mark.line + 1}: {problem}.")
