"""Requests that one server or model refuses, and the change that it takes instead.

Servers that share an API differ in ways that neither their address nor a model's name reveals. So the plain request
goes first, and a refusal that is known here is answered by sending it again, changed.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from toolrail.errors import ProviderError
from toolrail.formats.attachments import files_in, replace_files
from toolrail.models.base import Request
from toolrail.spec import JsonObject
from toolrail.transcript import Attachment
from toolrail.utils.escaping import well_formed

log = logging.getLogger("toolrail")

_REFUSED_FILE = r"\b(images?|image_url|pdfs?|documents?|multi-?modal|vision|mmproj)\b"
_MOST_REFUSED_FILES = 1000


class Workaround(NamedTuple):
    refusal: str
    """A pattern for the provider's words."""
    change: Callable[[JsonObject], JsonObject]
    """Gives a new body, and leaves the old one as it is."""
    lasts: bool = True
    """Whether the refusal tells of the model, so that later requests are changed at once, or only of this history."""


def without(*keys: str) -> Callable[[JsonObject], JsonObject]:
    return lambda body: {key: value for key, value in body.items() if key not in keys}


_SURROGATES = Workaround("surrogate", well_formed, lasts=False)


class Lessons:
    """What one model has refused so far."""

    def __init__(self, workarounds: Sequence[Workaround]) -> None:
        self.known = (*workarounds, _SURROGATES)
        self.lasting: list[Workaround] = []
        self.refused_files: dict[int, None] = {}  # An ordered set of hashes.


class Draft:
    """The body of one request, as it changes from refusal to refusal."""

    def __init__(self, request: Request, build: Callable[[Request], JsonObject], lessons: Lessons) -> None:
        self._request, self._build, self._lessons = request, build, lessons
        self._changes = list(lessons.lasting)
        self._suspects: set[int] = set()
        self.body = self._built()

    def revise(self, error: ProviderError) -> bool:
        """Whether the refusal is a known one, and the body has changed for it."""
        if error.kind in ("rate_limit", "context_length", "connection"):
            return False
        for workaround in self._lessons.known:
            if workaround not in self._changes and re.search(workaround.refusal, str(error), re.I | re.S):
                changed = workaround.change(self.body)
                if changed != self.body:
                    self._changes.append(workaround)
                    self.body = changed
                    break
        else:
            if not (re.search(_REFUSED_FILE, str(error), re.I) and self._suspect_more_files()):
                return False
            self.body = self._built()
        log.warning("Sending the request again, changed to suit the provider. %s", error)
        return True

    def accepted(self) -> None:
        """Only changes that led to an answer are remembered."""
        lessons = self._lessons
        lessons.lasting += [change for change in self._changes if change.lasts and change not in lessons.lasting]
        if self._suspects:
            lessons.refused_files = dict.fromkeys([*lessons.refused_files, *self._suspects][-_MOST_REFUSED_FILES:])

    def _built(self) -> JsonObject:
        request = self._request
        if self._suspects or self._lessons.refused_files:
            messages = [replace_files(m, self._objection) if files_in(m) else m for m in request.messages]
            request = replace(request, messages=messages)
        body = self._build(request)
        for workaround in self._changes:
            body = workaround.change(body)
        return body

    def _objection(self, file: Attachment) -> str | None:
        mark = hash(file["data"])
        return "the provider refused it" if mark in self._suspects or mark in self._lessons.refused_files else None

    def _suspect_more_files(self) -> bool:
        """First the files of the latest message that has any, since earlier ones have been taken before; then all."""
        groups = [marks for message in self._request.messages if (marks := self._files_sent(message))]
        self._suspects.update(*(groups if self._suspects else groups[-1:]))
        return bool(groups)

    def _files_sent(self, message: Mapping[str, Any]) -> list[int]:
        return [hash(file["data"]) for file in files_in(message) if not self._objection(file)]
