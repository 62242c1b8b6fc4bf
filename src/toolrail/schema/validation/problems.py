"""Words for what is wrong with a call's arguments, and for what the model should do next."""

import json
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from toolrail.errors import ToolError
from toolrail.schema.shapes import KINDS, TIME_EXAMPLES, Form, Shape
from toolrail.schema.validation.parse import MAX_REPAIR_BYTES, invalid
from toolrail.spec import JsonObject

MAX_PROBLEMS = 5
MAX_REPEATED = 600
"""Characters of the arguments that a refusal repeats."""

Path = tuple[str | int, ...]
Note = tuple[Path, str]


def describe(note: Note) -> str:
    path, text = note
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path).removeprefix(".")
    return f"{place}: {text}" if place else text


def refusal(problems: list[Note], sent: JsonObject, secret: Collection[str]) -> ToolError:
    """Make the error that lists `problems`, and asks for the call again with the rest of what was `sent`."""
    lines = "\n".join(f"- {describe(problem).rstrip('.')}" for problem in problems[:MAX_PROBLEMS])
    faulty = {path[0] if path else None for path, _ in problems}
    # Which arguments are sound is known only if the list is complete, and each problem has a place.
    is_known = len(problems) < MAX_PROBLEMS and None not in faulty
    sound = {name: value for name, value in sent.items() if name not in faulty} if is_known else {}
    advice = f"Correct this and send the whole call again. {keep(sound, secret)}"
    return invalid(f"Invalid arguments, so the call did not run.\n{lines}\n{advice.rstrip()}")


def keep(arguments: JsonObject, secret: Collection[str]) -> str:
    """Ask for these arguments again. A model that is not asked tends to drop the optional ones.

    One that is long, or named in `secret`, is only named: a value is repeated whole or not at all.
    """
    shown, named, room = [], [], MAX_REPEATED
    for name, value in arguments.items():
        text = json.dumps({name: value}, ensure_ascii=False, default=str)[1:-1]
        if name in secret or len(text) > room:
            named.append(name[:64])
        else:
            shown.append(text)
            room -= len(text)
    parts = [f"{{{', '.join(shown)}}}"] * bool(shown) + named[:20] + ["the rest"] * (len(named) > 20)
    return f"Keep the other arguments that you sent: {' and '.join(parts)}" if parts else ""


def whole_arguments(raw: object) -> JsonObject:
    """Read the arguments that came before broken JSON broke, leaving out the last, which may have been cut."""
    if isinstance(raw, str) and len(raw) <= MAX_REPAIR_BYTES:
        with suppress(ValueError):
            partial = from_json(
                raw.encode(),
                allow_inf_nan=False,
                partial_mode="trailing-strings",
                catch_duplicate_keys=True,
                float_mode="decimal",
            )
            if isinstance(partial, dict):
                return dict(list(partial.items())[:-1])
    return {}


def brief(value: Any) -> str:
    """Write a value short enough for an error message."""
    if isinstance(value, Decimal):
        return str(value)[:50]
    text = to_json(value[:60] if isinstance(value, str | list) else value, fallback=repr).decode()
    return text if len(text) <= 50 else f"{text[:47]}..."


def kind_of(value: Any) -> str:
    """Name a value's type, where the value may be a secret."""
    return f"this {KINDS.get(type(value), 'value')}"


def expected(shape: Shape) -> str:
    return " or ".join(list(dict.fromkeys(map(_name, shape.forms)))[:20]) or "no value"


def _name(form: Form) -> str:
    if form.choices is not None:
        listed = ", ".join(to_json(choice).decode()[:50] for choice in form.choices[:20])
        return f"exactly {listed}" if len(form.choices) == 1 else f"one of {listed}{', ...' * (len(form.choices) > 20)}"
    if form.format in TIME_EXAMPLES:
        return f"a {form.format} such as {TIME_EXAMPLES[form.format]}"
    return " or ".join(form.types)
