"""How past writes stand. Whatever a model or a person is told of them is made here, from their records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.rendering import as_json, clip

WriteStatus = Literal["made", "unknown", "undone", "perhaps undone"]

_MAX_ARGUMENTS = 200


@dataclass(frozen=True, slots=True)
class Write:
    """A write that has taken effect, or may have."""

    key: str
    name: str
    arguments: Mapping[str, Any] = field(hash=False)
    """The arguments that it ran with, with secrets masked."""
    status: WriteStatus = "made"
    note: str = ""
    """Why it has not been undone, if that is not plain."""
    asked: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """The model's own arguments, with people's edits. What middleware has put in is not for the model."""
    is_edited: bool = field(default=False, repr=False)
    undo_of: str | None = field(default=None, repr=False)
    """The key under which its undo was tried. That is another call's if the two had one effect."""

    def __str__(self) -> str:
        return f"{self.name}({clip(as_json(self.arguments), _MAX_ARGUMENTS)})"

    def for_the_model(self, *, as_code: bool = False) -> str:
        """Write it as a call, with what the model could not know from having made it."""
        arguments = clip(as_json(self.asked), _MAX_ARGUMENTS)
        text = f"{self.name}({arguments})" if as_code else f"{self.name} {arguments}"
        return f"{text}, as a person changed it" if self.is_edited else text


def writes_among(store: Store, records: Iterable[CallRecord]) -> list[Write]:
    """Say how each of these calls stands that has taken effect or may have. It keeps their order, and blocks."""
    by_effect: dict[str, CallRecord] = {}
    for record in records:
        if record.may_have_taken_effect and not record.is_undo:
            # An idempotent write that was sent again has two records and one effect, for which the newer stands.
            # But of two plain successes it is the older, whose output says how things stood before either.
            older = by_effect.get(record.tool_key)
            if not (older and older.has_succeeded and not older.doubted and record.has_succeeded):
                by_effect[record.tool_key] = record
    made = [record for record in by_effect.values() if record.has_succeeded]
    # A later run may have sent any of them again, and then undone it.
    shared = [write for write in made if write.subject.can_undo or write.resends or write.doubted]
    undos = _latest_tries(store, [write.key for write in made]) | _shared_undos(store, shared)
    return [_write(record, undos.get(record.key)) for record in by_effect.values()]


def undone_among(store: Store, writes: Sequence[CallRecord]) -> set[str]:
    """Find which of these writes, each the newest record of its effect, are known to have been undone. It blocks."""
    resent = [write for write in writes if write.resends or write.doubted]
    undos = _latest_tries(store, [write.key for write in writes]) | _shared_undos(store, resent)
    return {key for key, undo in undos.items() if undo.has_succeeded}


def is_left(undo: CallRecord) -> bool:
    """Tell from the record of an undo whether a person has said that its write is to stay."""
    was_dropped = undo.state == "done" and not undo.has_succeeded and bool(undo.verdicts)
    return undo.state == "denied" or (was_dropped and undo.verdicts[-1].type == "settled")


def _write(record: CallRecord, undo: CallRecord | None) -> Write:
    subject = record.subject
    status: WriteStatus = "made" if record.has_succeeded else "unknown"
    note = ""
    if undo and undo.may_have_taken_effect:
        status = "undone" if undo.has_succeeded else "perhaps undone"
    elif undo and is_left(undo):
        note = f"{undo.verdicts[-1].by or 'A person'} has decided to leave it, so it can only be taken back by hand."
    asked = subject.masked(subject.sent | subject.edits)
    return Write(
        str(record.key), record.name, subject.shown, status, note, asked, record.is_edited, undo and undo.parent
    )


def _shared_undos(store: Store, writes: Sequence[CallRecord]) -> dict[CallKey, CallRecord]:
    """By a write's key, give an undo of its effect that was tried for any call which was sent under the same key."""
    undos: dict[str, CallRecord] = {}
    for scope, name in {(write.scope, write.name) for write in writes if write.scope}:
        records = store.calls(scope=scope, name=name)
        resent = {record.resends for record in records}
        effects = {record.key: record.tool_key for record in records if record.tool_key in resent}
        for key, undo in _latest_tries(store, list(effects)).items():
            if undo.may_have_taken_effect:
                undos[effects[key]] = undo
    return {write.key: undos[write.tool_key] for write in writes if write.tool_key in undos}


def _latest_tries(store: Store, open_keys: Sequence[CallKey]) -> dict[CallKey, CallRecord]:
    """By a write's key, give the record of the last try at undoing it."""
    latest: dict[CallKey, CallRecord] = {}
    number = 1
    while open_keys:
        found = store.calls_by_key(key.undo(number) for key in open_keys)
        tried = {key: found[key.undo(number)] for key in open_keys if key.undo(number) in found}
        latest |= tried
        open_keys = [key for key, undo in tried.items() if not undo.has_succeeded]
        number += 1
    return latest
