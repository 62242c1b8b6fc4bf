"""What the user says to start a run: text, with or without attachments."""

from collections.abc import Sequence

from toolrail.checks import require
from toolrail.formats.attachments import content_part
from toolrail.media import File
from toolrail.messages import TextMessage
from toolrail.rendering import replace_surrogates

Prompt = str | Sequence[str | File]


def user_message(prompt: Prompt) -> TextMessage:
    if isinstance(prompt, str):
        return {"role": "user", "content": replace_surrogates(prompt)}
    require(
        isinstance(prompt, list | tuple) and prompt and all(isinstance(part, str | File) for part in prompt),
        "The prompt must be a string, or a list of strings, Image and File; earlier messages go in history=",
    )
    parts = [replace_surrogates(part) if isinstance(part, str) else part for part in prompt]
    return {"role": "user", "content": list(map(content_part, parts))}
