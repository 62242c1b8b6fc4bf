"""Finds tools by a query: by BM25 over their words, and by similarity of meaning too if there is an embedder."""

import sqlite3
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from toolrail.errors import UsageError
from toolrail.rendering import replace_surrogates
from toolrail.schema.walk import nodes
from toolrail.spec import ToolSpec
from toolrail.tools.embedding import Embedder, SemanticIndex
from toolrail.tools.words import keywords, spaced, words

_MAX_QUERY_CHARACTERS = 4000
_MAX_QUERY_WORDS = 32
_MAX_MATCHES = 8000
"""Word matches to score for one query. The commonest words cost the most time and say the least, so they go first."""


class _ToolText(NamedTuple):
    """This is the text of one tool, in the fields that are weighed separately."""

    name: str
    description: str
    parameter_names: str
    parameter_descriptions: str
    choices: str


_RANKED = """
    SELECT rowid, -bm25(tools, 2, 1, 0.5, 0.5, 1) AS score FROM tools WHERE tools MATCH ?
    ORDER BY score DESC, rowid LIMIT ?
"""  # One weight for each of the fields.


class SearchIndex:
    """Indexes a fixed list of tools. It may be searched from any thread."""

    def __init__(self, specs: Sequence[ToolSpec], embedder: Embedder | None = None) -> None:
        tools = [_fields(spec) for spec in specs]
        self._positions = {spec.name: position for position, spec in enumerate(specs)}
        self._words = _WordIndex(tools)
        self._meaning = None
        if embedder is not None and tools:
            self._meaning = SemanticIndex([_prose(fields) for fields in tools], embedder)

    def search(self, query: str, k: int) -> list[int]:
        """Give the positions of up to `k` tools, best first. Any text is a query, and an exact name comes first."""
        if k < 0:
            raise UsageError(f"k is the number of tools to find, so it cannot be {k}.")
        k = min(k, len(self._positions))
        query = replace_surrogates(query[:_MAX_QUERY_CHARACTERS]).strip()
        named = [self._positions[query]] if query in self._positions else []
        if self._meaning and words(query):
            found = self._meaning.rank(query, self._words.scores(query, len(self._positions)), k)
        else:
            found = list(self._words.scores(query, k))
        return list(dict.fromkeys(named + found))[:k]


class _WordIndex:
    """Keeps the tools' words in an FTS5 table in memory."""

    def __init__(self, tools: Sequence[_ToolText]) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        columns = ", ".join(_ToolText._fields)
        tokenizer = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
        rows = ((row, *(" ".join(keywords(text)) for text in fields)) for row, fields in enumerate(tools))
        with self._db:
            self._db.execute(
                f"""CREATE VIRTUAL TABLE tools USING fts5({columns}, content='', tokenize="{tokenizer}")"""
            )
            self._db.executemany(f"INSERT INTO tools (rowid, {columns}) VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._db.execute("INSERT INTO tools (tools) VALUES ('optimize')")

    def scores(self, query: str, limit: int) -> dict[int, float]:
        """Score the best tools that share a word with the query, best first."""
        # A word holds no quote mark, and inside quotes `OR` and `NEAR` are plain words.
        terms = [f'"{word}"' for word in dict.fromkeys(keywords(query))]
        with self._lock:
            terms = self._rarest(terms)
            return dict(self._db.execute(_RANKED, (" OR ".join(terms), limit))) if terms else {}

    def _rarest(self, terms: list[str]) -> list[str]:
        count = "SELECT count(*) FROM tools WHERE tools MATCH ?"
        matches_of = {term: self._db.execute(count, (term,)).fetchone()[0] for term in terms}
        counted = [(matches, term) for term, matches in matches_of.items() if matches]
        chosen, total = [], 0
        for matches, term in sorted(counted)[:_MAX_QUERY_WORDS]:
            if total > _MAX_MATCHES:
                break
            chosen.append(term)
            total += matches
        return chosen


def _fields(spec: ToolSpec) -> _ToolText:
    names, descriptions, choices = [], [], []
    for node in nodes(spec.parameters):
        names += node.get("properties", ())
        descriptions.append(node.get("description", ""))
        choices += node.get("enum", ())
        choices.append(node.get("const", ""))
    parts = (" ".join(str(item) for item in items if item != "") for items in (names, descriptions, choices))
    return _ToolText(spec.name, spec.description, *parts)


def _prose(tool: _ToolText) -> str:
    """Write a tool as one text. What matters most comes first, since embedders cut long texts short."""
    return replace_surrogates(
        f"{spaced(tool.name)}: {tool.description} {spaced(tool.parameter_names)}. "
        f"{tool.parameter_descriptions} {tool.choices}"
    )
