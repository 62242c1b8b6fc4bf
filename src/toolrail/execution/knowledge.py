"""Who has written what a conversation's model has read: its user and trusted tools, or outsiders.

A model cannot be asked where a value came from, and its reasoning cannot be traced. But a value that a trusted source
has supplied is *known*, whoever else has mentioned it, and any other value may be an outsider's. So the store keeps,
for each scope, whether it is *exposed* to outsiders' text, and three sets of digests:

    known       the words of the user and the system prompt, and the values in trusted results
    seen        the words, pairs of words and values of everything that was read
    planted     the pieces of the values that writes were given after exposure without being known

Forgetting must only ever make the policy stricter. A store may drop what is known or seen at any time, but the exposure
and what was planted only together. A run that finds those gone assumes the worst.

So must a wrong guess. A `history=` may be taken for another conversation that had the same call, and then share its
scope. They share the exposure and what was planted, but each has its own *branch* of what is known and seen.

Each lookup is by key, so it costs the same however long the conversation is. All of it blocks.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import chain, pairwise
from typing import Any, NamedTuple

from toolrail.journal.budgets import EXACT
from toolrail.journal.interface import Store
from toolrail.journal.keys import state_key

_WORD = re.compile(r"""[^\s"<>()\[\]{}“”]+""")
_PUNCTUATION = ".,;:!?'`*\u2018\u2019"
_SIGNS = "#$€£¥"
_PIECE = re.compile(r"[0-9]+\.[0-9]+|[^\W_]+")
_SOMETHING = "something or other"
"""It is planted along with any value. No piece or pair of them has three words."""
_ANYTHING = "anything at all"
"""It is planted in place of values that cannot be listed."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?")


class Watch(NamedTuple):
    """How much toolrail sees of a conversation in which there may be untrusted text."""

    is_blind: bool = False
    """Somebody else runs the loop, so the model may have read anything."""
    lasts: float | None = None
    """For how many seconds an exposure counts, if the conversation has no end that toolrail could see."""
    has_begun: bool = False
    """`Knowledge.begin` has been called, so a store that has nothing of the scope has forgotten it."""
    store: Store | None = None
    """Where the scope's knowledge is kept, if the calls are recorded elsewhere."""
    branch: str = ""
    """Which of the scope's sets of known and seen values is this conversation's."""


class Exposure(NamedTuple):
    """What has brought outsiders' text into a conversation."""

    source: str
    """It is in words, for a person."""
    key: str = ""
    """The key of the call whose result it was, if nothing had exposed the conversation before."""
    at: float = 0


BLIND = Watch(is_blind=True)
_PRESUMED = Exposure("something that toolrail cannot see, since it does not run this conversation")
_FORGOTTEN = Exposure("earlier turns, for all that can be told now that their records are gone")


class Knowledge:
    """What one scope has read. With no scope, nothing is known and nothing is kept."""

    def __init__(self, store: Store, scope: str | None, watch: Watch) -> None:
        self._store, self._scope, self._watch = watch.store or store, scope, watch

    @property
    def is_exposed(self) -> bool:
        return self.exposure() is not None

    def is_known(self, value: Any) -> bool:
        """Tell whether a value, or each value inside it, has come from a trusted source."""
        return not self.unknown(values_in(value))

    def was_watched(self) -> bool:
        """Tell whether an earlier run of the scope has kept track of what it read."""
        return self._read_mark() is not None

    def exposure(self) -> Exposure | None:
        stored = self._read_mark()
        if stored is None and self._watch.has_begun:
            return _FORGOTTEN
        exposure = Exposure(*stored) if stored else None
        lasts = self._watch.lasts
        if exposure and (lasts is None or self._store.now() < exposure.at + lasts):
            return exposure
        return _PRESUMED if self._watch.is_blind else None

    def begin(self) -> None:
        """Note that the scope is watched from here on, whichever agent continues it."""
        self._change_mark(lambda stored: stored or [])

    def expose(self, source: str, key: str = "") -> None:
        """The first exposure is the one that is named. Where it runs out, each further one starts it anew."""
        earlier, is_for_good = self.exposure(), self._watch.lasts is None
        if is_for_good and earlier not in (None, _PRESUMED):
            return
        exposure = list(Exposure(source, "" if earlier else key, self._store.now()))
        self._change_mark(lambda stored: stored if stored and is_for_good else exposure)

    def unknown(self, values: Iterable[Any]) -> list[Any]:
        """List the values that are not known."""
        values = list(values)
        known = self._find("known", map(_spelling, values))
        return [value for value in values if _spelling(value) not in known]

    def unseen(self, values: Iterable[Any]) -> list[Any]:
        """List the values that are neither known, nor stand word for word in something that was read."""
        phrases = [(value, _spelling(value), _phrase(value)) for value in self.unknown(values)]
        seen = self._find("seen", (text for _, whole, pairs in phrases for text in (whole, *pairs)))
        return [value for value, whole, pairs in phrases if not (whole in seen or (pairs and seen.issuperset(pairs)))]

    def learn_text(self, text: str) -> None:
        """Take in what the user or the program has written."""
        self._add("known", _words(text))
        self.see([text])

    def learn_values(self, values: Iterable[Any]) -> None:
        """Take in the values of a trusted result, except those that the model has itself stored there."""
        self._add("known", self._not_planted(set(map(_spelling, values))))

    def see(self, values: Iterable[Any]) -> None:
        """Take in values that were read, whoever wrote them."""
        texts: set[str] = set()
        for value in map(_spelling, values):
            words = _words(value)
            texts.update([value], words, map(" ".join, pairwise(words)))
        self._add("seen", self._not_planted(texts))

    def plant(self, values: Iterable[Any]) -> None:
        """Note values that a write was given, so that reading them back does not make them known.

        A tool may split, join, respace or lower-case what it stores, so it is their pieces that are noted.
        """
        split = [_pieces(_spelling(value)) for value in values]
        pairs = (" ".join(pair) for pieces in split for pair in pairwise(["^", *pieces, "$"]))
        if split:
            self._add("planted", {_SOMETHING, *map("".join, split), *chain(*split), *pairs})

    def plant_anything(self) -> None:
        """Note that writes may have stored values that nobody can list, so that no result teaches anything more."""
        self._add("planted", [_ANYTHING])

    def _not_planted(self, texts: Iterable[str]) -> list[str]:
        """Leave out each text that a tool may have made of planted values."""
        summary = self._find("planted", [_SOMETHING, _ANYTHING])
        if _ANYTHING in summary or self.exposure() is _FORGOTTEN:
            return []
        if not summary:  # That is usual, and splitting a long page into pieces is most of the cost of reading it.
            return list(texts)
        pieces = {text: _pieces(text) for text in texts}
        planted = self._find("planted", {*map("".join, pieces.values()), *chain(*pieces.values())})
        return [
            text
            for text, own in pieces.items()
            if not ("".join(own) in planted or (planted.issuperset(own) and self._is_cut_or_joined(own)))
        ]

    def _is_cut_or_joined(self, pieces: list[str]) -> bool:
        """Tell a part of a planted value, or several of them joined, from words that are scattered over a letter."""
        pairs = {" ".join(pair) for pair in pairwise(pieces)}
        seams = [{f"{last} $", f"^ {first}"} for last, first in pairwise(pieces)]
        planted = self._find("planted", pairs.union(*seams))
        return pairs <= planted or any(seam <= planted for seam in seams)

    def _read_mark(self) -> Any:
        return self._store.marks.get(state_key(self._scope, "exposure")) if self._scope else None

    def _change_mark(self, change: Any) -> None:
        if self._scope:
            self._store.marks.update(state_key(self._scope, "exposure"), change, scope=self._scope)

    def _add(self, name: str, texts: Iterable[str]) -> None:
        keys = self._keys(name, texts)
        if keys:
            self._store.marks.add_all(keys, scope=self._scope)

    def _find(self, name: str, texts: Iterable[str]) -> set[str]:
        keys = self._keys(name, texts)
        return {keys[key] for key in self._store.marks.find_all(keys)} if keys else set()

    def _keys(self, name: str, texts: Iterable[str]) -> dict[str, str]:
        if not self._scope:
            return {}
        branch = "" if name == "planted" else self._watch.branch
        return {state_key(self._scope, f"{name}/{_digest(branch, text)}"): text for text in texts}


def values_in(value: Any, leaving_out: Collection[str] = ()) -> Iterator[Any]:
    """Give each plain value and each key in a JSON value, except under the fields in `leaving_out`."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name not in leaving_out:
                yield name
                yield from values_in(item, leaving_out)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from values_in(item, leaving_out)
    elif value is not None:
        yield value


def _digest(branch: str, text: str) -> str:
    prefix = f"{len(branch)} {branch}" if branch else ""
    return hashlib.sha256((prefix + text).encode(errors="surrogatepass")).hexdigest()[:32]


def _spelling(value: Any) -> str:
    """Write a value so that 25, 25.0 and "25.00" are the same. Other text is compared to the letter."""
    text = str(value.value if isinstance(value, Enum) else value)
    return f"{EXACT.normalize(Decimal(text)):f}" if _NUMBER.fullmatch(text) else text


def _words(text: str) -> list[str]:
    """Split text at spaces, quotes and brackets. An address or a URL stays one word, so no part of it is known."""
    words = (word.strip(_PUNCTUATION).strip(_SIGNS) for word in _WORD.findall(text))
    return [_spelling(word) for word in words if word]


def _pieces(text: str) -> list[str]:
    """Give each run of letters or digits, in lower case."""
    return [_spelling(run) for run in _PIECE.findall(text.casefold())] or [text]


def _phrase(value: Any) -> list[str]:
    """Give the pairs of neighbouring words in a value that is nothing but words and single spaces."""
    words = str(value).split(" ")
    return [" ".join(pair) for pair in pairwise(map(_spelling, words))]
