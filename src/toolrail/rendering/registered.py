"""Holds the renderers that users have registered, which count for an object wherever it stands in a result."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

Converter = Callable[[Any], Any]

RENDERERS: dict[type, Converter] = {}


@lru_cache(maxsize=1024)
def renderer_for(cls: type) -> Converter | None:
    """Find the renderer of a class, or of its nearest base that has one."""
    return next((RENDERERS[base] for base in cls.__mro__ if base in RENDERERS), None)
