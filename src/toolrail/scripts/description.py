"""What the model is told of scripts, and what the type checker is told of the same tools."""

import json
from collections.abc import Mapping
from functools import lru_cache
from keyword import iskeyword
from typing import Any

from toolrail.rendering.types import FORMATS
from toolrail.schema.shapes import Form, Shape
from toolrail.schema.signatures.signature import Signature
from toolrail.scripts.limits import MAX_CALLS, MAX_SECONDS
from toolrail.tools.tool import Tool

RULES = (
    "Run a Python script that calls the other tools. Use it for many or chained calls. "
    "Each tool is a plain function: keyword arguments, an exception on failure. "
    "Results are dicts and lists, with real Decimals and dates. "
    "A tool with no type below may give JSON as a str: json.loads that. "
    "A person may deny some calls of a loop, so catch Exception per item. "
    "You see only the last expression and what is printed. "
    'parallel(tool, [{"arg": 1}, ...]) runs reads at once; load_result("r1") gives an earlier cut result whole. '
    "Approvals are asked for all at once, unless you branch on a write's result or pass it on. "
    "Import only collections, datetime, decimal, functools, itertools, json, math, random, re, statistics. "
    f"No yield, files, network or sleep; at most {MAX_CALLS} calls and {MAX_SECONDS} s of computing."
)

_MAX_DEPTH = 4
_MAX_TYPE = 400
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_STUBS = """
import datetime as _datetime, decimal as _decimal, typing as _typing
def parallel(*args, **kwargs) -> _typing.Any: ...
def load_result(*args, **kwargs) -> _typing.Any: ...
"""


@lru_cache(1024)
def result_shape(signature: Signature) -> Shape:
    """Give the shape of what a tool says that it returns. Anything fits it if the tool does not say."""
    schema = signature.output_schema or {}
    return Shape(schema, schema)


def describe_functions(functions: Mapping[str, Tool[..., Any]]) -> str:
    """List each function whose result, name or undo says more than its tool's definition does."""
    lines = []
    for name, tool in functions.items():
        returns, facts = _return_type(tool), [f"the tool {tool.name}"] * (name != tool.name)
        facts += ["can be undone"] * bool(tool.options.undo)
        if returns != "any" or facts:
            lines.append(f"{name} -> {returns}" + (f" ({'; '.join(facts)})" if facts else ""))
    return "\n".join(lines)


def stubs_of(functions: Mapping[str, Tool[..., Any]]) -> str:
    """Declare the functions for the type checker. Arguments are of any type, since validation converts many."""
    declarations = [_STUBS]

    def annotation(shape: Shape, depth: int) -> str:
        # A script checks for None in ways that the checker cannot follow, and knows which of a union it has.
        forms = [form for form in shape.forms if set(form.types) != {"null"}]
        if len(forms) != 1 or len(forms[0].types) != 1 or not depth:
            return "_typing.Any"
        [form] = forms
        if "array" in form.types and not form.prefix:
            return f"list[{annotation(form.items, depth - 1)}]"
        if form.properties and not form.extra:
            fields = ", ".join(f"{key!r}: {annotation(each, depth - 1)}" for key, each in form.properties.items())
            name = f"Result{len(declarations)}"
            declarations.append(f"{name} = _typing.TypedDict({name!r}, {{{fields}}})")
            return name
        if form.format in FORMATS:
            return f"_{FORMATS[form.format].__module__}.{FORMATS[form.format].__name__}"
        return _SCALARS.get(form.types[0], "_typing.Any")

    for name, tool in functions.items():
        returns = annotation(result_shape(tool.signature), _MAX_DEPTH + 1)
        declarations.append(f"def {name}({_parameters(tool)}) -> {returns}: ...")
    return "\n".join(declarations)


def _parameters(tool: Tool[..., Any]) -> str:
    forms = Shape(tool.spec.parameters, tool.spec.parameters).forms
    if len(forms) != 1 or forms[0].has_aliases or any(map(iskeyword, forms[0].properties)):
        return "**others"
    [form] = forms
    named = [name if name in form.required else f"{name}=..." for name in form.properties]
    return ", ".join(["*"] * bool(named) + named + ["**others"] * bool(form.extra))


def _return_type(tool: Tool[..., Any]) -> str:
    """Write what a tool returns, as deeply as fits in a line."""
    texts = (_written(result_shape(tool.signature), depth) for depth in range(_MAX_DEPTH, -1, -1))
    return next((text for text in texts if len(text) <= _MAX_TYPE), "any")


def _written(shape: Shape | None, depth: int) -> str:
    if shape is None or depth < 0:
        return "any"
    return "|".join(dict.fromkeys(_written_form(form, depth) for form in shape.forms))


def _written_form(form: Form, depth: int) -> str:
    if form.choices:
        return "|".join(map(json.dumps, form.choices))
    match list(form.types):
        case ["array"] if form.prefix:
            return f"[{', '.join(_written(item, depth - 1) for item in form.prefix)}]"
        case ["array"]:
            return f"list[{_written(form.items, depth - 1)}]"
        case ["object"] if form.properties and depth:
            fields = (f"{name}: {_written(item, depth - 1)}" for name, item in form.properties.items())
            return f"{{{', '.join(fields)}}}"
        case ["object"]:
            return f"dict[str, {_written(form.extra, depth - 1)}]".removesuffix("[str, any]")
        case [kind]:
            return FORMATS[form.format].__name__ if form.format in FORMATS else _SCALARS[kind]
    return "any"
