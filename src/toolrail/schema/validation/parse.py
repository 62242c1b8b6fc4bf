"""Reads the text of a call's arguments as JSON values.

Models wrap JSON in fences, write Python literals and get cut off. A repair is made only where the text can mean one
thing: nothing is completed, and a key that is given twice is refused. Repairs work on tokens, since replacing text
would also change what is inside strings.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from jiter import from_json
from pydantic_core import to_json

from toolrail.errors import ToolError, ToolErrorType
from toolrail.spec import JsonObject

MAX_BYTES = 4 * 1024 * 1024
MAX_REPAIR_BYTES = 1024 * 1024
MAX_DEPTH = 64

CUT_OFF = "The call was cut off before its arguments were complete, so it did not run. Send it again, whole."
TOO_DEEP = f"The arguments are nested deeper than {MAX_DEPTH} levels. Send them with less nesting."
_TOO_LARGE = f"The arguments are over {MAX_BYTES // 2**20} MiB. Send less in each call."

_TOKEN = r"""(?s)"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|\w++|\s++|."""
_PYTHON_STRING = r"""(?s)'(?:[^'\\]++|\\[\\'"nrtbf]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8})*+'"""
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_CONTROLS = {code: f"\\u{code:04x}" for code in range(32)}


def invalid(fault: str, advice: str = "") -> ToolError:
    """Make the error for arguments that cannot run. `advice` follows the fault, and only a model is shown it."""
    error = ToolError(fault + advice, type=ToolErrorType.VALIDATION, recoverable=True)
    error.advice = advice
    return error


def parse_arguments(raw: object, repairs: list[str], decimals: bool = False) -> JsonObject:
    """Read the object that `raw` means, as a private copy."""
    value, text = parse_object(raw, repairs, decimals)
    if len(text) > 2 * MAX_DEPTH and text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def parse_object(raw: object, repairs: list[str], decimals: bool = False) -> tuple[JsonObject, bytes]:
    """Read the object that `raw` means, and give its valid JSON text too. Its depth is the caller's to check.

    With `decimals`, fractions keep every digit as `Decimal`.
    """
    if isinstance(raw, str):
        if len(raw) > MAX_BYTES:
            raise invalid(_TOO_LARGE)
        text = raw.encode("utf-8", "surrogatepass") or b"{}"
    else:
        text = _encode(raw)
    value, text = parse_json(text, repairs, decimals)
    if type(value) is str:
        repairs.append("decoded JSON that was encoded twice")
        value, text = parse_json(value.encode() or b"{}", repairs, decimals)
    if type(value) is dict:
        return value, text
    if value is None:
        return {}, b"{}"
    raise invalid('The arguments must be one JSON object. Send them as {"name": value}.')


def parse_json(data: bytes, repairs: list[str], decimals: bool, repair: bool = True) -> tuple[Any, bytes]:
    """Read a JSON value. The text that comes back is `data`, or what it was repaired to."""
    if len(data) > MAX_BYTES:
        raise invalid(_TOO_LARGE)
    mode: Literal["decimal", "float"] = "decimal" if decimals else "float"
    try:
        return from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, float_mode=mode), data
    except ValueError as error:
        if not repair or len(data) > MAX_REPAIR_BYTES:
            raise _explain(str(error)) from None
        repaired = _repair(data.decode("utf-8", "surrogatepass"), repairs)
        return parse_json(repaired.encode("utf-8", "surrogatepass"), repairs, decimals, repair=False)


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise invalid(TOO_DEEP)


def canonical(data: JsonObject) -> str:
    """Write arguments so that equal ones give equal text, whatever the order of their keys."""
    return json.dumps(data, sort_keys=True)


def _encode(raw: object) -> bytes:
    try:
        return to_json(dict(raw) if type(raw) is not dict and isinstance(raw, Mapping) else raw)
    except ValueError as error:
        raise invalid(
            TOO_DEEP if "Circular" in str(error) else "The arguments are not JSON values. Send one JSON object."
        ) from None


def _explain(fault: str) -> ToolError:
    if fault.startswith("EOF"):
        return invalid(CUT_OFF)
    if fault.startswith("recursion"):
        return invalid(TOO_DEEP)
    if fault.startswith("trailing characters"):
        return invalid("More follows the arguments. Send exactly one JSON object for each call.")
    return invalid(f"The arguments are not valid JSON: {fault[:120]}. Send one object, with no NaN and each key once.")


def _repair(text: str, repairs: list[str]) -> str:
    """Mend text that is not JSON. Nothing is completed or guessed, and what is inside a string keeps its value."""
    text = text.strip().removeprefix("\ufeff").lstrip()
    if text.startswith("```"):
        fenced = re.fullmatch(r"(?s)```(?:json[5c]?|python|js|javascript)?([^`].*)```", text, re.IGNORECASE)
        if not fenced:
            raise invalid("Send the arguments as one JSON object with no surrounding text. They may have been cut off.")
        repairs.append("removed a Markdown fence")
        text = fenced[1].strip()
    notes: list[str] = []
    text = "".join(_repair_tokens(re.findall(_TOKEN, text), notes))
    repairs += dict.fromkeys(notes)
    once = _without_repeats(text) if re.search(r"}\s*{", text) else None
    if once:
        repairs.append("dropped a repeat of the same object")
        return once
    return text


def _repair_tokens(tokens: list[str], notes: list[str]) -> list[str]:
    opened: list[int] = []  # Where each open bracket is.
    with_comma: set[int] = set()
    last = before_last = -1  # The latest tokens that are not white space.
    for index, token in enumerate(tokens):
        if token.isspace():
            continue
        if token[0] == '"':
            tokens[index] = token.translate(_CONTROLS)
            if tokens[index] != token:
                notes.append("escaped a raw line break or tab in a string")
        elif token[0] == "'" or token in _PYTHON_WORDS:
            tokens[index] = _PYTHON_WORDS.get(token) or _python_string(token)
            notes.append("read Python literals")
        elif token in "([{":
            opened.append(index)
            if len(opened) > MAX_DEPTH:
                raise invalid(TOO_DEEP)
        elif token == "," and opened:
            with_comma.add(opened[-1])
        elif token in ")]}" and opened:
            start = opened.pop()
            if tokens[last] == "," and tokens[before_last] not in "([{,:":
                tokens[last] = " "
                notes.append("removed a trailing comma")
            if tokens[start] + token == "()" and (start in with_comma or start == last):
                tokens[start], tokens[index] = "[", "]"
                notes.append("read Python literals")
        before_last, last = last, index
    return tokens


def _python_string(token: str) -> str:
    if not re.fullmatch(_PYTHON_STRING, token):
        if re.fullmatch(r"(?s)'(?:[^'\\]++|\\.)*+", token):
            raise invalid(CUT_OFF)
        raise invalid("A string has a backslash with no clear meaning. Send JSON, with each backslash doubled.")
    try:
        return json.dumps(token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape"))
    except UnicodeError:
        raise invalid("A string has an escape that is no character. Send the character itself.") from None


def _without_repeats(text: str) -> str | None:
    try:
        first = text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError:
        return None
    return first if first != text and not text.replace(first, "").strip() else None
