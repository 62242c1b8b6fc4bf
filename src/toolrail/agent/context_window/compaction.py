"""Chooses what gives way when the window fills: old results first, then the oldest turns.

Each compaction frees about half of the room, so that they are rare and the provider's cache holds in between.
Sizes are in the window's estimated tokens, and `task` is the position of the message that always stays.
"""

from dataclasses import replace
from itertools import accumulate, pairwise

from toolrail.agent.context_window.window import Cut, Transcript, Window, tokens_of
from toolrail.formats.attachments import text_of, with_text_files_read

_SHORTEST_CLIP = 400


def keep_within(window: Window, room: int, task: int) -> Cut | None:
    """Give a new cut if the window has more than `room` tokens, and enough of them can go."""
    if window.tokens <= room:
        return None
    cut = _for_room(window.cut, room, task)
    pinned = _pinned_tokens(window.transcript, cut)
    if window.tokens - pinned <= room // 4:
        return None
    return _if_smaller(window, _plan(window.transcript, cut, max(room - pinned, room // 4)))


def shrink(window: Window, task: int) -> Cut | None:
    """Give a cut for a window that the provider has refused. At worst only the task is left; None if only that was."""
    cut, end = _for_room(window.cut, window.tokens, task), len(window.transcript.messages)
    free = max(window.tokens - _pinned_tokens(window.transcript, cut), 0)
    return _if_smaller(window, _plan(window.transcript, cut, free)) or _if_smaller(window, Cut(end, end, 0, task))


def _for_room(cut: Cut, room: int, task: int) -> Cut:
    """Let the note take half of the room, at four characters a token."""
    return replace(cut, note_limit=2 * room, task=task)


def _plan(transcript: Transcript, cut: Cut, free: int) -> Cut:
    """Keep the latest turn, clipped if it must be; before it, whole turns; before those, turns with only handles."""
    history, end = transcript.messages, len(transcript.messages)
    starts = [position for position in range(cut.dropped, end) if history[position]["role"] != "tool"]
    latest = max((p for p in starts if p == cut.task or history[p]["role"] == "assistant"), default=cut.dropped)
    whole, masked = _sizes(transcript, cut), _sizes(transcript, replace(cut, masked=end))
    latest_size = whole[end] - whole[latest]
    if latest_size > free * 0.6:
        cut = _with_results_clipped(transcript, cut, latest, free // 2)
    target, used = max(free // 2 - latest_size, free // 4), 0
    first_whole = first_kept = latest
    for start, stop in reversed([*pairwise(p for p in starts if p <= latest)]):
        if first_whole == stop and used + whole[stop] - whole[start] <= target // 2:
            first_whole = start
        sizes = whole if first_whole == start else masked
        used += sizes[stop] - sizes[start]
        if used > target:
            break
        first_kept = start
    return replace(cut, masked=max(first_whole, cut.masked), dropped=first_kept)


def _with_results_clipped(transcript: Transcript, cut: Cut, start: int, room: int) -> Cut:
    results = [message for message in transcript.messages[start:] if message["role"] == "tool"]
    if not results:
        return cut
    characters = sum(len(text_of(with_text_files_read(result)["content"])) for result in results)
    each = characters * room // sum(map(tokens_of, results)) // len(results)
    return replace(cut, clipped=len(transcript.messages), clip_to=max(each, _SHORTEST_CLIP))


def _sizes(transcript: Transcript, cut: Cut) -> list[int]:
    """List, by position, the tokens of what is shown before it. The task counts apart."""
    sizes = (
        0 if position < cut.dropped or position == cut.task else tokens_of(transcript.shown(position, cut))
        for position in range(len(transcript.messages))
    )
    return [*accumulate(sizes, initial=0)]


def _pinned_tokens(transcript: Transcript, cut: Cut) -> int:
    note = transcript.note(replace(cut, dropped=len(transcript.messages)))
    return tokens_of(transcript.task(cut)) + len(note) // 4


def _if_smaller(window: Window, cut: Cut) -> Cut | None:
    return cut if Window(window.transcript, cut).tokens < window.tokens else None
