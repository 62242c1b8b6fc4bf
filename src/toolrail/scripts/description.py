"""What the model is told of scripts: the rules, and what each tool returns."""

import json
from collections.abc import Mapping
from typing import Any

from toolrail.scripts.limits import MAX_CALLS, MAX_SECONDS
from toolrail.spec import JsonObject
from toolrail.tools.tool import Tool

RULES = (
    "Run a Python script that calls the other tools. Use it for many or chained calls. "
    "Each tool is a plain function: keyword arguments, JSON results, an exception on failure. "
    "A person may deny some calls of a loop, so catch Exception per item. "
    "You see only the last expression and what is printed. "
    'parallel(tool, [{"arg": 1}, ...]) runs reads at once; load_result("r1") gives an earlier cut result whole. '
    "Approvals are asked for all at once, unless you branch on a write's result or pass it on. "
    f"No files, network, sleep or packages; at most {MAX_CALLS} calls and {MAX_SECONDS} s of computing."
)

_MAX_DEPTH = 4
_MAX_TYPE = 400
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def describe_functions(functions: Mapping[str, Tool[..., Any]]) -> str:
    """List each function whose result, name or undo says more than its tool's definition does."""
    lines = []
    for name, tool in functions.items():
        returns, facts = return_type(tool), [f"the tool {tool.name}"] * (name != tool.name)
        facts += ["can be undone"] * bool(tool.options.undo)
        if returns or facts:
            lines.append(f"{name} -> {returns or 'any'}" + (f" ({'; '.join(facts)})" if facts else ""))
    return "\n".join(lines)


def return_type(tool: Tool[..., Any]) -> str:
    """Write what a tool returns, as deeply as fits in a line. Nothing if it does not say."""
    if not (schema := tool.signature.output_schema):
        return ""
    texts = (_written(schema, schema, depth) for depth in range(_MAX_DEPTH, 0, -1))
    return next((text for text in texts if len(text) <= _MAX_TYPE), "dict" if "properties" in schema else "")


def _written(node: Any, root: JsonObject, depth: int) -> str:
    if not isinstance(node, dict) or depth < 0:
        return "any"
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return _written(root.get("$defs", {}).get(name, root if name == "#" else None), root, depth)
    if "enum" in node or "const" in node:
        return "|".join(map(json.dumps, node.get("enum") or [node.get("const")]))
    if options := node.get("anyOf") or node.get("oneOf"):
        return "|".join(dict.fromkeys(_written(option, root, depth - _is_union(option, root)) for option in options))
    match node.get("type"):
        case list(kinds):
            return "|".join(_written(node | {"type": kind}, root, depth) for kind in kinds)
        case "array" if "prefixItems" in node:
            return f"[{', '.join(_written(item, root, depth - 1) for item in node['prefixItems'])}]"
        case "array":
            return f"list[{_written(node.get('items'), root, depth - 1)}]"
        case "object" if node.get("properties") and depth:
            fields = (f"{name}: {_written(item, root, depth - 1)}" for name, item in node["properties"].items())
            return f"{{{', '.join(fields)}}}"
        case "object":
            values = _written(node.get("additionalProperties"), root, depth - 1)
            return "dict" if values == "any" else f"dict[str, {values}]"
        case "string" if "format" in node:
            return f"str({node['format']})"
        case kind:
            return _SCALARS.get(kind or "", "any")


def _is_union(node: Any, root: JsonObject) -> bool:
    """A union may hold itself, so one inside another counts as a level."""
    target = root.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2], node) if isinstance(node, dict) else {}
    return "anyOf" in target or "oneOf" in target or target.get("$ref") == "#"
