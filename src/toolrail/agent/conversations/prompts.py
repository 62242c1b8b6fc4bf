"""A run's prompts: the user's, with or without attachments, and the system's."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.agent.state.steps import Start
from toolrail.errors import UsageError
from toolrail.formats.attachments import content_part
from toolrail.media import File
from toolrail.rendering import replace_surrogates
from toolrail.transcript import TextMessage
from toolrail.utils.checks import require


@dataclass(frozen=True, slots=True)
class Untrusted:
    """A prompt, or a part of one, that outsiders have written: a pasted mail, say, or an uploaded file.

    The model reads it as it is. From then on the conversation is exposed, and nothing in this text counts as known.

    `run.messages` carries the exposure to any agent that is given it as `history=`, through JSON too. The messages
    of `to_messages()` lose it once they are stored or rebuilt. To mark one of those yourself, add `"untrusted": True`
    to it, and then nothing in that message counts as known. No provider is sent either mark.
    """

    content: str | File

    def __post_init__(self) -> None:
        require(isinstance(self.content, str | File), "Untrusted takes a string, an Image or a File")

    def __str__(self) -> str:
        raise UsageError('Inside a string, untrusted text would pass for yours. Write ["Answer:", Untrusted(text)].')


Prompt = str | Untrusted | Sequence[str | File | Untrusted]


def user_message(prompt: Prompt) -> TextMessage:
    if isinstance(prompt, str):
        return {"role": "user", "content": replace_surrogates(prompt)}
    given = [prompt] if isinstance(prompt, Untrusted) else prompt
    require(
        isinstance(given, list | tuple) and given and all(isinstance(part, str | File | Untrusted) for part in given),
        "The prompt must be a string, or a list of strings, Image, File and Untrusted; earlier messages go in history=",
    )
    # Providers refuse blank text, which a form sends beside a file when nothing was typed.
    parts = [part for part in given if not _is_blank(part)] or given
    message: TextMessage = {"role": "user", "content": [content_part(_checked(part)) for part in parts]}
    outsiders = [position for position, part in enumerate(parts) if isinstance(part, Untrusted)]
    if outsiders:
        message["untrusted"] = outsiders
    return message


def _is_blank(part: str | File | Untrusted) -> bool:
    content = part.content if isinstance(part, Untrusted) else part
    return isinstance(content, str) and not content.strip()


def _checked(part: str | File | Untrusted) -> str | File:
    content = part.content if isinstance(part, Untrusted) else part
    if isinstance(content, str):
        return replace_surrogates(content)
    require(
        "/" in content.media_type, f'{content.media_type!r} is no media type. Write File(data, "text/csv", "a.csv")'
    )
    return content


def set_prompts(start: Start, agents: str | None, *added: str | None) -> None:
    """Give a run its agent's system prompt, and those that were added to it, each once."""
    start.added_prompt = "\n\n".join(part for part in dict.fromkeys(added) if part and part != agents)
    start.system_prompt = "\n\n".join(filter(None, [agents, start.added_prompt])) or None


def added_prompt(start: Start, agents: str | None) -> str:
    if start.added_prompt is None:  # A run of journal format 1.
        return (start.system_prompt or "").removeprefix(agents or "").strip()
    return start.added_prompt
