"""How each family of open models writes a call in its text. To read another, add a row to `MARKUPS`."""
# ruff: noqa: RUF001 (DeepSeek writes its tags with full-width bars)

import ast
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from toolrail.formats.fragments import json_object
from toolrail.utils.digits import exact_json, keeping_digits, may_be_rounded


class Text(str):
    """A value between tags. Only its parameter's schema can say whether `None` or nothing at all is text."""

    __slots__ = ()


class WrittenCall(NamedTuple):
    """A call as it was written. Arguments are JSON, which may be broken, or pairs of a name and a value."""

    name: str
    arguments: str | dict[str, Any] | list[tuple[str, Any]]


class Markup(NamedTuple):
    opening: str
    """A regular expression for the start of a call."""
    closing: str | None
    """The text that ends the call. None: it ends with its JSON."""
    read: Callable[[str], Sequence[WrittenCall]]
    holds_json: bool = True
    """Whether a tag inside double quotes is only text."""


def _json_calls(body: str) -> list[WrittenCall]:
    """Read `{"name": ..., "arguments": ...}`, or a list of those."""
    match json_object(f'{{"calls": {body}}}'):
        case {"calls": [_, *_] as calls}:
            return [_json_call(call, exact_json(call)) for call in calls]
        case {"calls": call}:
            return [_json_call(call, body.strip())]
    # Broken JSON: hand validation the arguments as text, to repair or refuse.
    head, *rest = re.split(r'"(?:arguments|parameters)"\s*:', body.strip(), maxsplit=1)
    named = re.search(r'"name"\s*:\s*"([^"]*)"', head)
    return [WrittenCall(named[1] if named else "", (rest[0].removesuffix("}").strip() if rest else "") or body)]


def _json_call(call: Any, text: str) -> WrittenCall:
    match call:
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            return WrittenCall(name, arguments if isinstance(arguments, str | dict) else exact_json(arguments))
        case {"name": str(name), **others}:
            return WrittenCall(name, text if others else {})
    return WrittenCall("", text)


def _tagged(name: str, inside: str, parameter: str, value: Callable[[re.Match[str]], Any]) -> list[WrittenCall]:
    """Read a call whose arguments are a run of `parameter`. With anything else among them, all stays text."""
    pattern, inside = re.compile(rf"\s*{parameter}", re.DOTALL), inside.strip()
    pairs, position = [], 0
    while found := pattern.match(inside, position):
        pairs.append((found["key"].strip(), value(found)))
        position = found.end()
    return [WrittenCall(name, pairs if position == len(inside) else inside)]


def _qwen(body: str) -> list[WrittenCall]:
    """Read Qwen's tagged parameters. Llama has the same tag, with JSON inside."""
    name, _, inside = body.partition(">")
    parameter = r"<parameter=(?P<key>[^>]*)>(?P<value>(?:(?!<parameter=).)*?)</parameter>(?=\s*(?:<parameter=|\Z))"
    return _tagged(name, inside, parameter, lambda found: Text(found["value"].removeprefix("\n").removesuffix("\n")))


def _glm(body: str) -> list[WrittenCall]:
    name, tag, inside = body.partition("<arg_key>")
    parameter = r"<arg_key>(?P<key>[^<]*)</arg_key>\s*<arg_value>(?P<value>(?:(?!<arg_key>).)*?)</arg_value>"
    return _tagged(name, tag + inside, parameter, lambda found: Text(found["value"]))


def _dsml(body: str) -> list[WrittenCall]:
    def value(found: re.Match[str]) -> Any:
        parsed = json_object(f'{{"value": {found["value"]}}}') if found["string"] == "false" else None
        if parsed and len(parsed) == 1:
            return parsed["value"]
        return found["value"] if found["string"] == "true" else Text(found["value"])

    name, _, inside = body.partition('">')
    opening = r'<｜DSML｜parameter name="(?P<key>[^"]*)"(?: string="(?P<string>true|false)")?>'
    return _tagged(name, inside, opening + r"(?P<value>(?:(?!<｜DSML｜).)*?)</｜DSML｜parameter>", value)


def _deepseek(body: str) -> list[WrittenCall]:
    """V3.1 writes the name and then JSON. V3 and R1 write `function`, the name, and a fenced block."""
    name, _, rest = body.partition("<｜tool▁sep｜>")
    fenced = re.fullmatch(r"([^\n{]+)\n```(?:json)?(.*)```", rest.strip(), re.DOTALL)
    if fenced:
        name, rest = fenced.groups()
    return [WrittenCall(name, rest.strip())]


def _kimi(body: str) -> list[WrittenCall]:
    id, _, arguments = body.partition("<|tool_call_argument_begin|>")
    return [WrittenCall(re.sub(r"^functions\.|:\d+$", "", id.strip()), arguments.strip())]


def _mistral(body: str) -> list[WrittenCall]:
    found = re.fullmatch(r"([^\[{]*)(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?(.*)", body, re.DOTALL)
    assert found
    return [WrittenCall(found[1], found[2].strip())]


def _harmony(body: str) -> list[WrittenCall]:
    header, _, arguments = body.partition("<|message|>")
    return [WrittenCall(header.partition(" ")[0], arguments)]


MARKUPS = (
    Markup("<function=", "</function>", _qwen, holds_json=False),
    Markup(r"<tool_call>(?=\s*[\w.-])", "</tool_call>", _glm, holds_json=False),
    Markup(r"<tool_call>(?!\s*<function=)", "</tool_call>", _json_calls),  # Hermes
    Markup('<｜DSML｜invoke name="', "</｜DSML｜invoke>", _dsml, holds_json=False),
    Markup("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", _deepseek),
    Markup(r"<\|tool_call_begin\|>", "<|tool_call_end|>", _kimi),
    Markup(r"\[TOOL_CALLS\](?=\s*[\[{])|<\|python_tag\|>(?=\s*\{)", None, _json_calls),  # Early Mistral, and Llama
    Markup(r"\[TOOL_CALLS\]", None, _mistral),
    Markup(r"(?:<\|start\|>assistant ?|<\|channel\|>\w+ )to=functions\.", None, _harmony),
)
SECTIONS = {
    "<tool_call>": "</tool_call>",
    "<｜DSML｜function_calls>": "</｜DSML｜function_calls>",
    "<｜DSML｜tool_calls>": "</｜DSML｜tool_calls>",
    "<｜tool▁calls▁begin｜>": "<｜tool▁calls▁end｜>",
    "<|tool_calls_section_begin|>": "<|tool_calls_section_end|>",
}
"""Tags that stand round one call or several."""
THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|end|>",
}
CONTROL_TOKENS = (
    r"(?:<\|start\|>assistant)?<\|channel\|>\w+<\|message\|>|<\|start\|>assistant|<\|(?:end|call|eo[mt]_id)\|>"
)


def unmarked_calls(text: str) -> list[WrittenCall]:
    """Read calls that have no tag and are the whole text: JSON from Llama 3, a list of Python calls from Llama 4."""
    match json_object(text):
        case {"name": str(name), "parameters": dict(arguments), **rest} if rest in ({}, {"type": "function"}):
            return [WrittenCall(name, arguments)]
        case {"name": str(name), "arguments": dict(arguments), **rest} if not rest:
            return [WrittenCall(name, arguments)]
    if not re.match(r"\[\w+\(", text):
        return []
    try:
        listed = ast.parse(text, mode="eval").body
        if may_be_rounded(text):
            _Digits(text).visit(listed)
        return [_python_call(call) for call in listed.elts] if isinstance(listed, ast.List) else []
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return []


class _Digits(ast.NodeTransformer):
    """Reads each fraction again from the source, since Python's parser has rounded it."""

    def __init__(self, source: str) -> None:
        self._lines = source.encode().splitlines()

    def visit(self, node: Any) -> Any:
        match node:
            case ast.Constant(float()):
                return ast.Constant(keeping_digits(self._text_of(node)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(float()) as number):
                minus = "-" if isinstance(sign, ast.USub) else ""
                return ast.Constant(keeping_digits(minus + self._text_of(number)))
        return self.generic_visit(node)

    def _text_of(self, number: ast.expr) -> str:
        return self._lines[number.lineno - 1][number.col_offset : number.end_col_offset].decode()


def _python_call(node: ast.expr) -> WrittenCall:
    match node:
        case ast.Call(func=ast.Name(name), args=[], keywords=keywords) if all(word.arg for word in keywords):
            pairs = [(str(word.arg), ast.literal_eval(word.value)) for word in keywords]
            json.dumps(pairs)  # Raises for what JSON lacks, such as a set.
            return WrittenCall(name, pairs)
    raise ValueError("not a call with keyword arguments")
