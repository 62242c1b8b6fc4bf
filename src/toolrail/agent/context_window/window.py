"""What the model is sent of a history. The history itself never changes: compaction is only another view of it."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolrail.agent.context_window.note import (
    HISTORY,
    DenialsBehind,
    WritesBehind,
    answered_calls,
    message_handle,
    write_note,
)
from toolrail.execution.settings import MAX_CONTENT
from toolrail.formats.attachments import content_part, files_in, replace_files, text_of, with_text_files_read
from toolrail.formats.wire import without_nulls
from toolrail.rendering import clip
from toolrail.transcript import Message, ToolMessage

_FILE_TOKENS = 1500
_LONGEST_OLD_TEXT = 4000
_LONGEST_EDITS = 600
_SHORTEST_MASKED = 200
"""A shorter result says more than its handle, for about as many tokens."""
_SHORTEST_MASKED_ERROR = 2000
"""An error may hold a person's reason for a denial, which has to outlast the results round it."""


@dataclass(frozen=True, slots=True)
class Cut:
    """How far a history has been compacted. The numbers are positions in it."""

    masked: int = 0
    """Before this, results give way to their handles, files to notes, and long texts to their ends."""
    dropped: int = 0
    """Before this, messages are left out, and a note stands for them."""
    note_limit: int = 0
    """About how many characters that note may have."""
    task: int = 0
    """This message always stays."""
    clipped: int = 0
    """Before this, a result keeps at most `clip_to` characters."""
    clip_to: int = 0
    summary: str = ""
    """A model's summary of the messages that are left out."""


NO_CUT = Cut()


@dataclass(slots=True)
class Transcript:
    """A conversation's whole history, which only grows, and what a view has to know of it."""

    messages: Sequence[Message]
    capped: Container[int]
    """The positions of the results that the executor has capped, and whose whole text is kept."""
    writes_behind: WritesBehind
    denials_behind: DenialsBehind
    can_read: bool = True
    """Whether the model can be offered `read_result`."""
    max_content: int = MAX_CONTENT
    """The executor's cap on a result with the text of its files. It also caps each text file that the user attaches."""
    _answered: dict[int, tuple[str, Mapping[str, Any]]] = field(init=False, default_factory=dict)
    """By position, each result's handle and call, as far as the latest result that has been cut."""
    _unread: Iterator[tuple[int, str, Mapping[str, Any]]] = field(init=False)
    """It is never read to its end, so it goes on into the messages that are added later."""

    def __post_init__(self) -> None:
        self._unread = answered_calls(self.messages)

    def note(self, cut: Cut) -> str:
        left_out = self.messages[: cut.dropped]
        return write_note(
            left_out, cut.task, cut.note_limit, cut.summary, self.writes_behind, self.denials_behind, self.can_read
        )

    def shown(self, position: int, cut: Cut) -> Message:
        """Give one message as the model sees it."""
        message = self.messages[position]
        if message["role"] != "tool":
            is_old = position < cut.masked and position != cut.task and message["role"] in ("user", "assistant")
            return _lightened(message, self._how_to_read(HISTORY)) if is_old else self._with_files_capped(position)
        read: ToolMessage = with_text_files_read(message)
        text = text_of(read["content"])
        shortest = _SHORTEST_MASKED_ERROR if message.get("is_error") else _SHORTEST_MASKED
        if position < cut.masked and (len(text) > shortest or message.get("media")):
            left_out = f"[Left out to save room.{self._how_to_read_result(position)}]"
            return {**message, "content": left_out + self._edits_behind(position), "media": []}
        if position < cut.clipped and len(text) > cut.clip_to:
            text = clip(text, min(cut.clip_to, self.max_content)) + self._edits_behind(position)
        elif read is not message and len(text) > self.max_content:
            text = clip(text, self.max_content)
        elif not (position in self.capped and self.can_read):
            return message
        return {**read, "content": f"{text}\n[This is only a part.{self._how_to_read_result(position)}]"}

    def _handle_and_call(self, position: int) -> tuple[str, Mapping[str, Any]]:
        while position not in self._answered:
            at, handle, entry = next(self._unread)
            self._answered[at] = handle, entry
        return self._answered[position]

    def _how_to_read_result(self, position: int) -> str:
        handle, _ = self._handle_and_call(position)
        return self._how_to_read(handle)

    def _edits_behind(self, position: int) -> str:
        """Tell of a person's changes, since the call still shows the model's own arguments once its result is cut."""
        _, entry = self._handle_and_call(position)
        edited = [write.for_the_model() for write in self.writes_behind(entry) if write.is_edited]
        return f"\n[It ran {clip('; '.join(edited), _LONGEST_EDITS)}.]" if edited else ""

    def _with_files_capped(self, position: int) -> Message:
        """Cut each long text file of a message. A model that could not read the rest is sent all of it."""
        message: Any = self.messages[position]
        read = with_text_files_read(message) if self.can_read else message
        if read is message:
            return self.messages[position]
        rest = f"\n[This is only a part.{self._how_to_read(message_handle(position))}]"
        parts = []
        for part, as_read in zip(message["content"], read["content"], strict=True):
            is_long_file = as_read is not part and len(as_read["text"]) > self.max_content
            parts.append(content_part(clip(as_read["text"], self.max_content) + rest) if is_long_file else part)
        capped: Message = message | {"content": parts}
        return capped

    def task(self, cut: Cut) -> Message:
        """Give the message that always stays, as the model sees it."""
        return self._with_files_capped(cut.task)

    def _how_to_read(self, handle: str) -> str:
        return f' read_result(handle="{handle}") reads or searches it all.' if self.can_read else ""


class Window:
    """A transcript under one cut. It grows with the transcript, so that each request begins with the one before."""

    def __init__(self, transcript: Transcript, cut: Cut) -> None:
        self.transcript, self.cut = transcript, cut
        self._view: list[Message] = []
        self._seen = cut.dropped
        self._measured = self._tokens = 0
        if cut.dropped:
            self._add_head()

    @property
    def messages(self) -> list[Message]:
        end = len(self.transcript.messages)
        self._view += (self.transcript.shown(position, self.cut) for position in range(self._seen, end))
        self._seen = end
        return self._view

    @property
    def tokens(self) -> int:
        """An estimate of the view's size."""
        self._tokens += sum(map(tokens_of, self.messages[self._measured :]))
        self._measured = len(self._view)
        return self._tokens

    def _add_head(self) -> None:
        """The note joins a message of the user's, since some models refuse two of those in a row."""
        history, cut, note = self.transcript.messages, self.cut, self.transcript.note(self.cut)
        self._view += (message for message in history[: cut.dropped] if message["role"] in ("system", "developer"))
        pieces: list[Any] = [self.transcript.task(cut)["content"], note] if cut.task < cut.dropped else [note]
        if cut.dropped < len(history) and history[cut.dropped]["role"] == "user":
            pieces.append(self.transcript.shown(cut.dropped, cut)["content"])
            self._seen += 1
        self._view.append({"role": "user", "content": _joined(pieces)})


def tokens_of(message: Mapping[str, Any]) -> int:
    """Guess at four bytes a token. The provider's own count corrects that from turn to turn."""
    message = with_text_files_read(message)
    text = text_of(message.get("content"))
    if message["role"] == "assistant":
        text = max(f"{text}{message.get('tool_calls', '')}", str(message.get("native", "")), key=len)
    return 10 + len(text.encode(errors="replace")) // 4 + _FILE_TOKENS * len(files_in(message))


def _lightened(message: Any, how_to_read: str) -> Any:
    """Shorten an old message. One that is large must not cost the model all the small ones before it."""
    if files_in(message):
        message = replace_files(message, lambda _: "it was left out to save room")
    text = text_of(message.get("content"))
    if len(text) <= _LONGEST_OLD_TEXT:
        return message
    return {
        **without_nulls(message, "native"),
        "content": f"{clip(text, _LONGEST_OLD_TEXT // 2)}\n[This is only a part.{how_to_read}]",
    }


def _joined(contents: Sequence[Any]) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    return [
        part for content in contents for part in (content if isinstance(content, list) else [content_part(content)])
    ]
