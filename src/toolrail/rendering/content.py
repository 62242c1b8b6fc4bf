"""What the model reads of an output or an error."""

from collections.abc import Sequence
from typing import Any

from toolrail.errors import ToolError
from toolrail.media import File
from toolrail.rendering.clipping import clip
from toolrail.rendering.converters import converter_for, own_words
from toolrail.rendering.writer import simplify, write, write_plain
from toolrail.utils.enums import by_name

IN_DOUBT = "It may have taken effect. Do not repeat it: check first, or tell the user."


def render(output: Any, limit: int) -> tuple[str, Sequence[File]]:
    """Write text as it is, and all else as JSON. Files are taken out, and leave a label in their place."""
    if text := write_plain(output):
        return text if len(text) <= limit else clip(text, limit), ()
    media: list[File] = []
    simple = simplify(output, media)
    # A Decimal, a UUID, a path or an enum's name is a value, and is quoted like a date.
    if isinstance(simple, str) and (simple is output or converter_for(output.__class__) not in (own_words, by_name)):
        return clip(str.__str__(simple), limit), media or ()
    text = write(simple, media)
    return text if len(text) <= limit else clip(text, limit), media or ()


def error_text(error: ToolError, limit: int) -> str:
    text = f"Error ({error.type}): {clip(str(error.message), limit)}"
    if error.outcome_unknown:
        return f"{text}\n{IN_DOUBT}"
    return text if error.retry_after is None else f"{text}\nTry again in {round(error.retry_after, 2):g} seconds."
