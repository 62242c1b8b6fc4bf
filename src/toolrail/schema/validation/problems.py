"""Puts into words what is wrong with a call's arguments, and what the model should do next."""

import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from toolrail.errors import ToolError
from toolrail.schema.flat import KINDS
from toolrail.schema.shapes import TIME_EXAMPLES, Form, Shape
from toolrail.schema.validation.parse import CUT_OFF, MAX_REPAIR_BYTES, invalid
from toolrail.spec import JsonObject

MAX_PROBLEMS = 5
MAX_REPEATED = 600
"""Characters of the arguments that a refusal repeats."""

Path = tuple[str | int, ...]
Note = tuple[Path, str]
SecretTest = Callable[[str, Any], bool]
"""Tells whether an argument, given by its name and value, is or holds a secret."""


def note_text(note: Note) -> str:
    """Write a problem or a repair after its place, as in `items[0].sku: required, but missing`."""
    path, text = note
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path).removeprefix(".")
    return f"{place}: {text}" if place else text


def refusal(problems: list[Note], sent: JsonObject, secret: SecretTest, root: Shape) -> ToolError:
    """Make the error that lists `problems`, and asks for the call again with the rest of what was `sent`."""
    lines = "".join(f"- {note_text(problem).rstrip('.')}\n" for problem in problems[:MAX_PROBLEMS])
    # Which arguments are sound is known only if the list is complete, and each problem has a place.
    if len(problems) < MAX_PROBLEMS and all(path for path, _ in problems):
        # Without an outline, a model tends to drop the optional arguments: the sound ones and the faulty one too.
        whole = outline(_corrected(sent, [str(path[0]) for path, _ in problems], root, secret), secret)
        advice = f"Send the whole call again, keeping the other arguments that you sent: {whole}"
    else:
        advice = "Correct this, and send the whole call again."
    return invalid(f"Invalid arguments, so the call did not run.\n{lines}", advice)


def after_broken_json(error: ToolError, raw: object, secret: SecretTest) -> ToolError:
    """Add to a parser's error the arguments that came before a cut. The last may not be whole, so is only named."""
    sent = None
    if isinstance(raw, str) and len(raw) <= MAX_REPAIR_BYTES:
        with suppress(ValueError):
            options: Any = {"allow_inf_nan": False, "catch_duplicate_keys": True, "float_mode": "decimal"}
            sent = from_json(raw.encode(), partial_mode="trailing-strings", **options)
    if not (isinstance(sent, dict) and len(sent) > 1 and error.message == CUT_OFF):
        return error
    whole = outline(sent | {list(sent)[-1]: _Blank("<value>")}, secret)
    return invalid(CUT_OFF, f" It began: {whole[:-1]}, <the rest>}}")


class _Blank(str):
    """A blank is a place in the outline of a call that the model is to fill in."""


_AS_BEFORE = _Blank("<as before>")
_TO_CORRECT = _Blank("<what the user asked for>")  # Asked for any correct value, a small model takes the default.


def _corrected(sent: JsonObject, faulty: list[str], root: Shape, secret: SecretTest) -> JsonObject:
    """Keep what is sound, give a misspelt name its one likely spelling, and leave blanks for the rest."""
    from difflib import get_close_matches

    known = {name: shape for form in root.forms for name, shape in form.properties.items()}
    is_open = any(form.extra for form in root.forms)
    arguments = {}
    for name, value in (sent | {name: sent.get(name) for name in faulty}).items():
        if name not in faulty:
            arguments[name] = value
        elif name in known or is_open:
            choice = likely_choice(value, known[name]) if name in known else None
            arguments.setdefault(name, choice or _TO_CORRECT)
        else:
            meant = get_close_matches(name[:128], known.keys() - sent.keys(), n=2, cutoff=0.8)
            if len(meant) == 1:
                arguments[meant[0]] = _AS_BEFORE if secret(name, value) else value
    return arguments


def outline(arguments: JsonObject, secret: SecretTest) -> str:
    """Write arguments for the model to send again. A value is repeated whole or not at all, and a secret never."""
    members, room = [], MAX_REPEATED
    for name, value in islice(arguments.items(), 30):
        text = value if isinstance(value, _Blank) else json.dumps(value, ensure_ascii=False, default=str)
        if not isinstance(value, _Blank) and (len(text) > room or secret(name, value)):
            text = _AS_BEFORE
        members.append(f"{json.dumps(name[:64], ensure_ascii=False)}: {text}")
        room -= len(text)
    return f"{{{', '.join(members + ['<the rest as before>'] * (len(arguments) > 30))}}}"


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
    """Say what a shape takes, as in "integer or null"."""
    return " or ".join(list(dict.fromkeys(map(_name, shape.forms)))[:20]) or "no value"


def likely_choice(value: Any, shape: Shape) -> str | None:
    """Suggest the one choice that a text shortens or extends, as "euros" does "EUR".

    Mere likeness will not do: "inactive" is like "active".
    """
    word = value[:100].strip(" .'\"").lower() if isinstance(value, str) else ""
    choices = {each for form in shape.forms for each in form.choices or () if isinstance(each, str) and len(each) > 1}
    near = [each for each in choices if word.startswith(each.lower()) or each.lower().startswith(word)]
    return near[0] if len(word) > 1 and len(near) == 1 else None


def _name(form: Form) -> str:
    if form.choices is not None:
        listed = ", ".join(to_json(choice).decode()[:50] for choice in form.choices[:20])
        return f"exactly {listed}" if len(form.choices) == 1 else f"one of {listed}{', ...' * (len(form.choices) > 20)}"
    if form.format in TIME_EXAMPLES:
        return f"a {form.format} such as {TIME_EXAMPLES[form.format]}"
    return " or ".join(form.types)
