"""Making sure that what middleware takes out of a result stays out.

What it takes out of one part, such as `content`, goes from the others too. And a stored result remembers which
middleware it has passed, so that the same is not applied twice and another is never skipped.
"""

import hashlib
import inspect
import re
from copy import copy
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, MethodType

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import UNCAPPED
from toolrail.rendering import error_text, render

_WORD = re.compile(r"\w+")
_MAX_DEPTH = 6


def fingerprint(middleware: object) -> str:
    """Name a middleware by what it is made of, alike in every process. Two from one factory share their name."""
    return hashlib.sha256(repr(_parts(middleware, _MAX_DEPTH)).encode(errors="replace")).hexdigest()[:12]


def _parts(thing: object, depth: int) -> object:
    """Reduce an object to its plain settings and its code's names and constants. Of the rest, only its class counts."""
    if thing is None or isinstance(thing, str | bytes | int | float):
        return thing
    parts: list[object] = []
    if isinstance(thing, re.Pattern):
        parts = [thing.pattern, thing.flags]
    elif isinstance(thing, list | tuple):
        parts = list(thing)
    elif isinstance(thing, set | frozenset):
        parts = sorted(thing, key=repr)
    elif isinstance(thing, dict):
        parts = list(thing.items())
    elif isinstance(thing, partial):
        parts = [thing.func, thing.args, thing.keywords]
    elif isinstance(thing, MethodType):
        parts = [thing.__func__, thing.__self__]
    elif isinstance(thing, CodeType):
        parts = [thing.co_names, thing.co_consts]
    elif isinstance(thing, FunctionType):
        closed_over = inspect.getclosurevars(thing)
        settings = [*closed_over.nonlocals.values(), *closed_over.globals.values()]
        parts = [thing.__qualname__, thing.__code__, thing.__defaults__, thing.__kwdefaults__, *settings]
    elif depth >= _MAX_DEPTH - 1:  # The middleware is an object with `__call__`, or a method of one.
        parts = list(getattr(thing, "__dict__", {}).values())
    return [type(thing).__qualname__, *(_parts(part, depth - 1) for part in parts if depth)]


class Snapshot:
    """A result as one middleware was given it, which may then change it in place."""

    def __init__(self, result: ToolResult) -> None:
        self._content, self._media, self._hides_output = result.content, result.media, result.details.hides_output
        self._output = None if result.error else render(result.output, UNCAPPED)[0]
        self._error = result.error and error_text(result.error, UNCAPPED)

    def reconcile(self, result: ToolResult) -> ToolResult:
        """Carry what the middleware changed in `content`, `output` or `error` over to the rest."""
        is_rewritten = result.content != self._content
        error = result.error
        if error:
            text = error_text(error, UNCAPPED)
            if not is_rewritten and text != self._error:
                return replace(result, content=text, media=() if self._error is None else result.media)
            return replace(result, error=_saying(error, result.content)) if text != result.content else result
        text, media = render(result.output, UNCAPPED)
        content, hides_output = result.content, self._hides_output
        if is_rewritten:
            hides_output = content != text
        elif text != self._output:
            # With `hides_output`, the output still has what an inner middleware took out of the content.
            content = _without(content, self._output or "", text) if hides_output else text
        media = media if text != self._output and result.media is self._media else result.media
        return replace(result, content=content, media=media, details=result.details._replace(hides_output=hides_output))


def _saying(error: ToolError, content: str) -> ToolError:
    """Copy an error, with the message that `content` has."""
    new = copy(error)
    new.message = "\0"
    before, _, after = error_text(new, UNCAPPED).partition("\0")
    new.message = content.removeprefix(before).removesuffix(after)
    new.args, new.__cause__ = (new.message,), error.__cause__
    return new


def _without(content: str, before: str, after: str) -> str:
    """Blank out the words of `content` that were in `before` and are not in `after`."""
    removed = set(_WORD.findall(before)).difference(_WORD.findall(after))
    return _WORD.sub(lambda word: "***" if word[0] in removed else word[0], content)
