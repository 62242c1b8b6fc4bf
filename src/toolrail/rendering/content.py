"""What the model sees of an output or an error."""

import json
import logging
from collections.abc import Sequence, Set, ValuesView
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, from_json

from toolrail.errors import ToolError
from toolrail.media import File

log = logging.getLogger("toolrail")

IN_DOUBT = "It may have taken effect. Do not repeat it: check first, or tell the user."

_write_json = SchemaSerializer(
    core_schema.any_schema(), {"ser_json_inf_nan": "strings", "ser_json_bytes": "base64"}
).to_json


def render(output: Any, limit: int) -> tuple[str, Sequence[File]]:
    """Strings as they are, and all else as JSON. Files are taken out, and leave a label in their place."""
    if type(output) is not dict:  # The commonest kind is spared two checks.
        if isinstance(output, str):
            return clip(str.__str__(output), limit), ()
        if isinstance(output, File):
            return repr(output), (output,)
    media: list[File] = []
    text = as_json(output, media)
    return text if len(text) <= limit else clip(text, limit), media or ()


def as_json(value: Any, media: list[File] | None = None) -> str:
    """Valid JSON for anything. It never raises: a tool that has run must not look as if it had failed."""
    try:
        text = _write_json(value, by_alias=True, warnings=False, fallback=lambda item: _describe(item, media)).decode()
        # A pydantic model follows its own settings, which may write these bare.
        return _write_json(from_json(text)).decode() if "NaN" in text or "Infinity" in text else text
    except Exception:
        log.warning("A %s cannot be written as JSON; its repr stands in.", type(value).__name__, exc_info=True)
        return _write_json(f"The tool ran, but its result cannot be written as JSON: {_safe_repr(value)}").decode()


def _describe(unknown: Any, media: list[File] | None) -> Any:
    if isinstance(unknown, File) and media is not None:
        media.append(unknown)
    if hasattr(unknown, "keys"):  # A mapping, or a database's row.
        return {key: unknown[key] for key in unknown.keys()}  # noqa: SIM118
    if isinstance(unknown, Sequence | Set | ValuesView):
        return list(unknown)
    return unknown.tolist() if hasattr(unknown, "tolist") else str(unknown)


def as_plain(value: Any) -> Any:
    """`value` as JSON's own types. What Python refuses to read back, such as a number of 5,000 digits, stays text."""
    text = as_json(value)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def error_text(error: ToolError, limit: int) -> str:
    text = f"Error ({error.type}): {clip(str(error.message), limit)}"
    if error.outcome_unknown:
        return f"{text}\n{IN_DOUBT}"
    return text if error.retry_after is None else f"{text}\nTry again in {round(error.retry_after, 2):g} seconds."


def _safe_repr(value: Any) -> str:
    try:
        return replace_surrogates(repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def clip(text: str, limit: int) -> str:
    if len(text) > limit:
        head = limit * 2 // 3
        notice = f"\n[... truncated: {len(text) - limit} of {len(text)} characters left out ...]\n"
        text = text[:head] + notice + text[len(text) - (limit - head) :]
    return replace_surrogates(text)


def replace_surrogates(text: str) -> str:
    """No provider takes a lone surrogate."""
    return text if text.isascii() else text.encode(errors="replace").decode()
