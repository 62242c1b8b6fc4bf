"""Turns a tool's output or error into the text that the model reads."""

from toolrail.rendering.content import IN_DOUBT, as_json, as_plain, clip, error_text, render, replace_surrogates

__all__ = ["IN_DOUBT", "as_json", "as_plain", "clip", "error_text", "render", "replace_surrogates"]
