"""Turns a tool's output or error into the text that the model reads."""

from toolrail.rendering.clipping import clip, replace_surrogates
from toolrail.rendering.converters import register_renderer
from toolrail.rendering.hidden import hidden_places, spellings_in
from toolrail.rendering.lazy import materialize
from toolrail.rendering.writer import IN_DOUBT, as_json, as_plain, error_text, render, write_plain

__all__ = [
    "IN_DOUBT",
    "as_json",
    "as_plain",
    "clip",
    "error_text",
    "hidden_places",
    "materialize",
    "register_renderer",
    "render",
    "replace_surrogates",
    "spellings_in",
    "write_plain",
]
