"""Keeping each long text of a result once. Records and steps hold a reference in its place."""

import hashlib
import sys
from collections.abc import Iterable

import sqlalchemy as sa

from toolrail.journal.sql import insert_if_absent, rows_among
from toolrail.journal.tables import texts
from toolrail.spec import JsonObject

MAX_INLINE = 512
"""A reference, and the row behind it, would cost more than a text this short."""

_ALL = sa.select(texts.c.id, texts.c.data)


_READ_AT_ONCE = 32
"""A text is held twice while it is read, and a long run has thousands."""
_CAN_INTERN = sys.getrefcount(sys.intern(repr(object()))) < 100
"""Python 3.12 and free-threaded builds never free an interned text, and give it a huge count of references."""


class Texts:
    """The long texts of results that are about to be stored. They are deleted with their run, else with their call."""

    def __init__(self, run_id: str | None, call_key: str | None = None) -> None:
        self._owner = {"run_id": run_id, "call_key": None if run_id else call_key}
        self._rows: dict[str, JsonObject] = {}

    def extract(self, result: JsonObject | None) -> JsonObject | None:
        """Give a copy of a stored result in which references stand for the long texts."""
        if result is None:
            return None
        short = {name: self._refer(result[name]) for name in ("content", "whole") if name in result}
        return result | short | {"media": [file | {"data": self._refer(file["data"])} for file in result["media"]]}

    def store(self, connection: sa.Connection) -> None:
        if self._rows:
            insert_if_absent(connection, texts, *self._rows.values())

    def _refer(self, text: str | JsonObject) -> str | JsonObject:
        if not isinstance(text, str) or len(text) <= MAX_INLINE:
            return text
        data = text.encode(errors="replace")
        digest = hashlib.sha256(repr(self._owner).encode())
        digest.update(data)
        text_id = digest.hexdigest()[:32]
        self._rows[text_id] = {"id": text_id, "data": data, **self._owner}
        return {"id": text_id, "length": len(text)}


def restore(connection: sa.Connection, results: Iterable[JsonObject | None]) -> None:
    """Put the texts back into stored results. The whole of a capped one stays behind, under `whole_id`."""
    places: list[tuple[JsonObject, str]] = []
    for result in filter(None, results):
        whole = result.get("whole")
        if isinstance(whole, dict) and whole["length"] > _length(result["content"]):
            result["whole_id"], result["whole_length"] = result.pop("whole")["id"], whole["length"]
        spots = (result, "content"), (result, "whole"), *((file, "data") for file in result["media"])
        places += ((holder, name) for holder, name in spots if isinstance(holder.get(name), dict))
    ids = list({holder[name]["id"] for holder, name in places})
    found: dict[str, str] = {}
    for start in range(0, len(ids), _READ_AT_ONCE):
        for text_id, text in read(connection, ids[start : start + _READ_AT_ONCE]).items():
            found[text_id] = _shared(text)
    for holder, name in places:
        holder[name] = found.get(holder[name]["id"], "")  # It is gone only if its owner has just been pruned.


def read(connection: sa.Connection, ids: Iterable[str]) -> dict[str, str]:
    return {id: data.decode() for id, data in rows_among(connection, _ALL, texts.c.id, ids)}


def _shared(text: str) -> str:
    """Give this process's copy of a text, if it has one, so that a run which is loaded again takes no more memory."""
    return sys.intern(text) if _CAN_INTERN else text


def _length(text: str | JsonObject) -> int:
    return len(text) if isinstance(text, str) else int(text["length"])
