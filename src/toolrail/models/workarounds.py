"""Requests that one server or model refuses, and the change that it takes instead.

Servers that share an API differ in ways that neither their address nor a model's name reveals. So the plain request
goes first, and a refusal that is known is answered by sending it again, changed. Only a refusal counts: an outage says
nothing about the request, whatever words are in it. And a change is remembered only once it has led to an answer.
"""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from toolrail.errors import ProviderError
from toolrail.formats.attachments import (
    Media,
    files_in,
    is_image,
    is_text,
    replace_files,
    with_photos_scaled,
    within_counts,
)
from toolrail.formats.failures import A_REFUSED_FILE, TOO_MANY_FILES
from toolrail.formats.history import without_native
from toolrail.models.base import Request
from toolrail.spec import JsonObject
from toolrail.transcript import Attachment
from toolrail.utils.escaping import well_formed

log = logging.getLogger("toolrail")

_MOST_REFUSED_FILES = 1000


class Workaround(NamedTuple):
    refusal: str
    """A pattern for the provider's words."""
    change: Callable[[JsonObject], JsonObject] | None
    """Returns a new body, and leaves the old one as it is. It may also be `WITHOUT_REASONING`."""
    lasts: bool = True
    """Whether the refusal tells of the model, so that later requests are changed at once, or only of this history."""


WITHOUT_REASONING = None
"""The change that sends the model's turns as bare text and calls, without the provider's own copy of them."""

_SURROGATES = Workaround("surrogate", well_formed, lasts=False)


def without(*keys: str) -> Callable[[JsonObject], JsonObject]:
    return lambda body: {key: value for key, value in body.items() if key not in keys}


@dataclass(slots=True)
class LearnedWorkarounds:
    """What one model has refused so far."""

    known: Sequence[Workaround]
    media: Media
    """The files that it takes. The counts fall when it refuses a request for having too many."""
    lasting: list[Workaround] = field(default_factory=list)
    refused_files: list[int] = field(default_factory=list)
    """The hashes of their data, oldest first."""


class RequestDraft:
    """The body of one request, as it changes from refusal to refusal."""

    def __init__(self, request: Request, build: Callable[[Request], JsonObject], learned: LearnedWorkarounds) -> None:
        self._request = replace(request, messages=list(map(with_photos_scaled, request.messages)))
        self._build, self._learned = build, learned
        self._changes = list(learned.lasting)
        self._media = learned.media
        self._suspects: set[int] = set()
        self.body = self._built(self._changes)
        self._warn_of_new_files()

    def revise(self, error: ProviderError, model: str) -> bool:
        """Change the body, if the refusal is a known one. Return whether it has changed."""
        if error.kind not in ("request", "authentication"):  # AWS refuses some features as forbidden.
            return False
        # A model's name, such as llama3.2-vision, is no complaint about a file.
        words = re.sub(rf"(?<!\w){re.escape(model)}(?!\w)", "", f"{error} {error.code or ''}")
        if not (self._apply_workaround(words) or (error.kind == "request" and self._leave_out_files(words))):
            return False
        self.body = self._built(self._changes)
        log.warning("Sending the request again, changed to suit the provider. %s", error)
        return True

    def accepted(self) -> None:
        """Remember the changes that led to an answer."""
        learned = self._learned
        learned.lasting += [change for change in self._changes if change.lasts and change not in learned.lasting]
        learned.media = self._media
        learned.refused_files = [*learned.refused_files, *self._suspects][-_MOST_REFUSED_FILES:]

    def _warn_of_new_files(self) -> None:
        """Log each file of the latest message that cannot be sent. The model is told in the file's place."""
        for file in files_in(self._request.messages[-1]) if self._request.messages else ():
            objection = self._media.objection(file)
            if objection and not is_text(file):
                log.warning("The model is not shown %r: %s.", file.get("name") or file["media_type"], objection)

    def _built(self, changes: Sequence[Workaround]) -> JsonObject:
        messages = self._messages()
        if any(workaround.change is WITHOUT_REASONING for workaround in changes):
            messages = list(map(without_native, messages))
        body = self._build(replace(self._request, messages=messages))
        for workaround in changes:
            body = workaround.change(body) if workaround.change else body
        return body

    def _messages(self) -> Sequence[Any]:
        """Return the history, with a note in place of each file that is left out."""
        messages = self._request.messages
        if self._suspects or self._learned.refused_files:
            messages = [replace_files(message, self._objection) for message in messages]
        return within_counts(messages, self._media)

    def _apply_workaround(self, words: str) -> bool:
        for workaround in (*self._learned.known, _SURROGATES):
            is_called_for = workaround not in self._changes and re.search(workaround.refusal, words, re.I | re.S)
            if is_called_for and self._built([*self._changes, workaround]) != self.body:
                self._changes.append(workaround)
                return True
        return False

    def _leave_out_files(self, words: str) -> bool:
        sent = [files for files in map(self._files_taken, self._messages()) if files]
        if re.search(TOO_MANY_FILES, words, re.I):  # Then the oldest go.
            of_images = "document" not in words.lower() or "image" in words.lower()
            count = sum(is_image(file) == of_images for files in sent for file in files)
            if count > 1:
                fewer: dict[str, Any] = {"images" if of_images else "documents": count - 1}
                self._media = replace(self._media, **fewer)
                return True
        if not (sent and re.search(A_REFUSED_FILE, words, re.I)):
            return False
        # The latest files are suspected first, since earlier ones have been taken before. If that fails, all go.
        self._suspects.update(hash(file["data"]) for files in (sent if self._suspects else sent[-1:]) for file in files)
        return True

    def _files_taken(self, message: Mapping[str, Any]) -> list[Attachment]:
        return [file for file in files_in(message) if not self._media.objection(file)]

    def _objection(self, file: Attachment) -> str | None:
        mark = hash(file["data"])
        return "the provider refused it" if mark in self._suspects or mark in self._learned.refused_files else None
