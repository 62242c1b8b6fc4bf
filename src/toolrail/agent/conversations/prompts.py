"""A run's prompts: the user's, with or without attachments, and the system's."""

from collections.abc import Sequence

from toolrail.agent.state.steps import Start
from toolrail.formats.attachments import content_part
from toolrail.media import File
from toolrail.rendering import replace_surrogates
from toolrail.transcript import TextMessage
from toolrail.utils.checks import require

Prompt = str | Sequence[str | File]


def user_message(prompt: Prompt) -> TextMessage:
    if isinstance(prompt, str):
        return {"role": "user", "content": replace_surrogates(prompt)}
    require(
        isinstance(prompt, list | tuple) and prompt and all(isinstance(part, str | File) for part in prompt),
        "The prompt must be a string, or a list of strings, Image and File; earlier messages go in history=",
    )
    for file in (part for part in prompt if isinstance(part, File)):
        require("/" in file.media_type, f'{file.media_type!r} is no media type. Write File(data, "text/csv", "a.csv")')
    parts = [replace_surrogates(part) if isinstance(part, str) else part for part in prompt]
    # Providers refuse blank text, which a form sends beside a file when nothing was typed.
    parts = [part for part in parts if isinstance(part, File) or part.strip()] or parts
    return {"role": "user", "content": list(map(content_part, parts))}


def set_prompts(start: Start, agents: str | None, *added: str | None) -> None:
    """Give a run its agent's system prompt, and those that were added to it, each once."""
    start.added_prompt = "\n\n".join(part for part in dict.fromkeys(added) if part and part != agents)
    start.system_prompt = "\n\n".join(filter(None, [agents, start.added_prompt])) or None


def added_prompt(start: Start, agents: str | None) -> str:
    if start.added_prompt is None:  # A run of journal format 1.
        return (start.system_prompt or "").removeprefix(agents or "").strip()
    return start.added_prompt
