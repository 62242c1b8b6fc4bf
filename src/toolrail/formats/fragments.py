"""Puts a call's arguments together from the pieces of a stream.

Most servers send only what is new. Some send all so far each time, and some send an empty object first, so as_dict
joining would break the JSON. A later version replaces an earlier one only if it extends it. Versions that contradict
each other are left as broken text, so that the call is refused rather than run with a guess.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import jiter

from toolrail.spec import JsonObject
from toolrail.utils.digits import may_be_rounded, read_wire


def json_object(text: str) -> JsonObject | None:
    """Return the object that `text` spells, if it spells exactly one and leaves no doubt."""
    try:
        value = jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError:
        return None
    if not isinstance(value, dict):
        return None
    return read_wire(text) if may_be_rounded(text) else value


def join_arguments(pieces: Sequence[str]) -> str:
    """Join the text of the arguments. Objects that contradict each other stay side by side, and are later refused."""
    joined = "".join(pieces)
    if len(pieces) < 2 or json_object(joined) is not None:
        return joined
    kept: list[str] = []
    for text in _versions(pieces):
        earlier, later = json_object(kept[-1]) if kept else None, json_object(text)
        if earlier is not None and later is not None and extends(later, earlier):
            kept[-1] = text
        elif not kept or later != {}:
            kept.append(text)
    return "".join(kept)


def streamed_input(pieces: Sequence[str]) -> JsonObject | str:
    """Return streamed arguments as an object. Anything doubtful stays text, for validation to judge."""
    text = join_arguments(pieces)
    value = json_object(text or "{}")
    return text if value is None else value


def _versions(pieces: Sequence[str]) -> list[str]:
    """Split the text wherever the server began the arguments again, unless it only went over the same text."""
    versions = [""]
    for piece in pieces:
        if piece.startswith(versions[-1]):
            versions[-1] = piece
        elif piece.lstrip().startswith("{") and is_whole(versions[-1]):
            versions.append(piece)
        else:
            versions[-1] += piece
    return versions


def is_whole(text: str) -> bool:
    return text.rstrip().endswith("}") and json_object(text) is not None


def extends(later: Any, earlier: Any) -> bool:
    """Tell whether `earlier` is what a parser of unfinished JSON could have made of the start of `later`."""
    if not (isinstance(later, dict) and isinstance(earlier, dict)):
        return False
    return earlier.items() <= later.items() or json.dumps(later).startswith(json.dumps(earlier).rstrip('}]"'))


def last_snapshots(items: Sequence[JsonObject], call_of: Callable[[JsonObject], tuple[Any, ...]]) -> list[JsonObject]:
    """Drop each call that a later one, of the same id and name, extends. `call_of` gives id, name and arguments."""
    kept: list[JsonObject] = []
    places: dict[tuple[Any, Any], int] = {}
    for item in items:
        id, name, arguments = call_of(item)
        place = places.get((id, name)) if id else None
        if place is not None and extends(arguments or {}, call_of(kept[place])[2] or {}):
            kept[place] = {**kept[place], **item}
        else:
            places[id, name] = len(kept)
            kept.append(item)
    return kept
