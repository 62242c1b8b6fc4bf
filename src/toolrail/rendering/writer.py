"""Writes a tool's output or error as the text that a model reads.

Writing never raises, since a tool that has run must not look as if it had failed. It never falls back on `repr` either,
which may show what is private. `simplify` converts a value until pydantic can write all of it, and a part that still
cannot be written costs only itself. Most results need no conversion, which `is_plain` tells quickly.
"""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, from_json

from toolrail.errors import ToolError
from toolrail.media import File
from toolrail.rendering.clipping import clip, replace_surrogates
from toolrail.rendering.converters import converter_for, is_flat, is_native, native, own_words
from toolrail.rendering.held import holds_only_declared
from toolrail.rendering.hidden import declared_fields, masked, shown_by_pydantic
from toolrail.rendering.pydantic_models import SCALARS, dump
from toolrail.utils.enums import by_name

IN_DOUBT = "It may have taken effect. Do not repeat it: check first, or tell the user."


log = logging.getLogger("toolrail")

_SERIALIZER = SchemaSerializer(core_schema.any_schema(), {"ser_json_inf_nan": "strings", "ser_json_bytes": "base64"})
_to_json = _SERIALIZER.to_json
_NO_CLASS = frozenset[type]().__contains__


def render(output: Any, limit: int) -> tuple[str, Sequence[File]]:
    """Write text as it is, and all else as JSON. Files are taken out, and leave a label in their place."""
    if type(output) is str:
        return clip(output, limit), ()
    media: list[File] = []
    text = write_plain(output)
    if text is None:
        simple = simplify(output, media)
        # A Decimal, a UUID, a path or an enum's name is a value, and is quoted like a date.
        if isinstance(simple, str) and (
            simple is output or converter_for(output.__class__) not in (own_words, by_name)
        ):
            return clip(str.__str__(simple), limit), media or ()
        text = write(simple, media)
    return text if len(text) <= limit else clip(text, limit), media or ()


def error_text(error: ToolError, limit: int) -> str:
    """Write an error, with what the model should know before it tries again."""
    text = f"Error ({error.type}): {clip(str(error.message), limit)}"
    if error.outcome_unknown:
        return f"{text}\n{IN_DOUBT}"
    return text if error.retry_after is None else f"{text}\nTry again in {round(error.retry_after, 2):g} seconds."


def as_json(value: Any, media: list[File] | None = None) -> str:
    """Write a value as valid JSON. Each file in it leaves a label, and is added to `media`."""
    return write(simplify(value, media), media)


def as_plain(value: Any) -> Any:
    """Turn a value into JSON's own types. What Python will not read back, such as 5,000 digits, stays text."""
    text = as_json(value)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def simplify(value: Any, media: list[File] | None, inside: tuple[int, ...] = ()) -> Any:
    """Convert a value until only JSON's types, and those that pydantic writes well, are left in it."""
    if is_plain(value, is_flat) or (is_plain(value, is_native) and holds_only_declared(value)):
        return value
    kind: type = type(value)
    if id(value) in inside:
        return "[a circular reference]"
    inside = (*inside, id(value))
    try:
        if kind is dict:
            return {_key(key): simplify(item, media, inside) for key, item in value.items()}
        if kind is list:
            return [simplify(item, media, inside) for item in value]
        if isinstance(value, File):
            if media is not None:
                media.append(value)
            return repr(value)
        convert = converter_for(kind)
        if convert is native:
            return dump_model(value, media, inside)
        if convert:
            return simplify(convert(value), media, inside)
    except Exception as error:
        return _not_shown(value, error)
    return _not_shown(value, None)


def dump_model(model: Any, media: list[File] | None = None, inside: tuple[int, ...] = ()) -> Any:
    """Turn a pydantic model into JSON's types, without its hidden fields.

    An assignment is not validated, and pydantic writes a value of the wrong type as its own class says, hidden fields
    and all. So a model that has one is written again, with masks.
    """
    files_before = len(media or ())
    dump_with = partial(dump, simplify=lambda item: simplify(item, media, inside), key=_key)
    try:
        return dump_with(model, is_lenient=False)
    except PydanticSerializationError:
        if media:
            del media[files_before:]
        return dump_with(masked(model, {}, shown_by_pydantic), is_lenient=True)


def write(simple: Any, media: list[File] | None) -> str:
    """Write what `simplify` gave."""
    try:
        text: str = _to_json(simple, by_alias=True, warnings="error").decode()
        # A pydantic model follows its own settings, which may write these bare.
        return _to_json(from_json(text)).decode() if "NaN" in text or "Infinity" in text else text
    except Exception:
        return _to_json(_salvage(simple, media)).decode()


def write_plain(value: Any) -> str | None:
    """Write a value that holds JSON's own types alone, as most results do. Give None for text, and for any other."""
    try:
        return _to_json(value).decode() if type(value) is not str and is_plain(value, _NO_CLASS) else None
    except ValueError:  # A lone surrogate, or an odd key.
        return None


def _salvage(simple: Any, media: list[File] | None, depth: int = 0) -> Any:
    """Write a value part by part, so that one part that cannot be written does not cost the rest."""
    if isinstance(simple, str):
        return replace_surrogates(str.__str__(simple))
    if depth > 100:
        return "[nested too deep]"
    if type(simple) is list:
        return [_salvage(item, media, depth + 1) for item in simple]
    if type(simple) is dict:
        return {_salvage_key(key): _salvage(item, media, depth + 1) for key, item in simple.items()}
    try:
        is_model = hasattr(simple, "__pydantic_core_schema__")
        plain = dump_model(simple, media) if is_model else _SERIALIZER.to_python(simple, mode="json")
    except Exception as error:
        return _not_shown(simple, error)
    return _salvage(plain, media, depth + 1) if isinstance(plain, str | list | dict) else plain


def _key(key: Any) -> Any:
    """Write a key that has fields as JSON. pydantic would use its `str`, which may show a hidden one."""
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    return key if _is_plain_key(type(key)) else _salvage_key(key)


def _is_plain_key(cls: type) -> bool:
    return cls in SCALARS or (is_native(cls) and not declared_fields(cls))


def _salvage_key(key: Any) -> str:
    plain = _salvage(simplify(key, None), None)
    return plain if isinstance(plain, str) else _to_json(plain).decode()


def _not_shown(value: Any, error: Exception | None) -> str:
    """Stand in for a value. Its repr would not do: that may be a bare address, or hold what is private."""
    name = type(value).__name__
    log.warning(
        "A tool's result holds a %s, which cannot be shown to the model. Return plain data, or use register_renderer.",
        name,
        exc_info=error,
    )
    return f"[The tool ran, but this {name} could not be shown.]"


def is_plain(value: Any, is_leaf: Callable[[type], bool], depth: int = 32) -> bool:
    """Tell whether a value is made only of dicts, lists, JSON's scalars and classes that `is_leaf` accepts.

    One that is nested deeper than `depth`, as a circular one is, does not count.
    """
    kind = type(value)
    if kind is dict:
        for key in value:
            if type(key) is not str and not _is_plain_key(type(key)):
                return False
        value = value.values()
    elif kind is not list:
        return kind in SCALARS or is_leaf(kind)
    if not depth:
        return False
    if len(value) > 16:  # Many rows have few classes.
        kinds = set(map(type, value))
        if kinds.isdisjoint((dict, list)):
            return all(map(is_leaf, kinds - SCALARS))
    for item in value:  # noqa: SIM110 (a generator is slower)
        if type(item) not in SCALARS and not is_plain(item, is_leaf, depth - 1):
            return False
    return True
