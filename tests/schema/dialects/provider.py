"""A stand-in for the providers and their models, written from their documents. It shares no code with the rewriters."""

import json
import re
from dataclasses import dataclass

from toolrail import ToolCall, ToolExecutor, get_tool_defs, process_response

STRICT_FORMATS = ("openai-chat", "openai", "anthropic", "gemini", "bedrock")

TOOL_NAMES = {
    "anthropic": r"[a-zA-Z0-9_-]{1,128}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}",
    "mcp": r"[a-zA-Z0-9_.-]{1,128}",
}
PROPERTY_NAMES = {
    "anthropic": r"[a-zA-Z0-9_.-]{1,64}",
    "bedrock": r"[a-zA-Z0-9_.-]{1,64}",
    "gemini": r"[a-zA-Z_][a-zA-Z0-9_]{0,63}",
}
COMMON = {"$defs", "$ref", "additionalProperties", "anyOf", "description", "enum", "format", "items", "minItems"}
COMMON |= {"properties", "required", "type"}
BOUNDS = {"maximum", "maxItems", "minimum"}
KEYWORDS = {
    "openai": COMMON | BOUNDS | {"const", "exclusiveMaximum", "exclusiveMinimum", "multipleOf", "pattern"},
    "anthropic": COMMON | {"const", "default", "pattern"},
    "bedrock": COMMON | {"const", "default", "pattern"},
    "gemini": COMMON | BOUNDS | {"oneOf", "prefixItems", "title"},
}
STRING_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


@dataclass
class Offer:
    format: str
    name: str
    schema: dict
    strict: bool

    @property
    def dialect(self):
        return self.format.removesuffix("-chat")


def offered(tool, format, strict=None):
    """What a provider is told of one tool."""
    (entry,) = get_tool_defs([tool], format, strict=strict)
    body = entry.get("function") or entry.get("toolSpec") or entry.get("functionDeclarations", [entry])[0]
    schema = next(body[key] for key in body if key == "parameters" or key.lower().endswith("schema"))
    is_strict = bool(strict if format == "gemini" else body.get("strict"))
    return Offer(format, body["name"], schema["json"] if format == "bedrock" else schema, is_strict)


def call_through(tool, offer, arguments):
    """The result of the provider's response in which the model sends `arguments`."""
    if offer.format == "mcp":  # No model, so no response: a server hands the call to an executor.
        return ToolExecutor([tool], timeout=None).execute(ToolCall("1", offer.name, arguments))
    (result,) = process_response(_response(offer.format, offer.name, arguments), [tool])
    return result


def _response(format, name, arguments):
    text = json.dumps(arguments)
    match format:
        case "openai-chat":
            call = {"id": "c", "type": "function", "function": {"name": name, "arguments": text}}
            return {
                "choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}]
            }
        case "openai":
            call = {"type": "function_call", "call_id": "c", "name": name, "arguments": text}
            return {"object": "response", "status": "completed", "output": [call]}
        case "anthropic":
            call = {"type": "tool_use", "id": "c", "name": name, "input": arguments}
            return {"type": "message", "role": "assistant", "stop_reason": "tool_use", "content": [call]}
        case "gemini":
            content = {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]}
            return {"candidates": [{"finishReason": "STOP", "content": content}]}
        case "bedrock":
            call = {"toolUse": {"toolUseId": "c", "name": name, "input": arguments}}
            return {"stopReason": "tool_use", "output": {"message": {"role": "assistant", "content": [call]}}}
        case "ollama":
            message = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}
            return {"model": "m", "done": True, "done_reason": "stop", "message": message}


def rule_violations(offer):
    """What the provider would refuse, or drop without a word."""
    schema, found = offer.schema, []
    if not re.fullmatch(TOOL_NAMES.get(offer.dialect, r"[a-zA-Z0-9_-]{1,64}"), offer.name):
        found.append("tool name")
    combined = schema.keys() & {"$ref", "allOf", "anyOf", "const", "enum", "not", "oneOf"}
    if schema.get("type") != "object" or (offer.dialect != "mcp" and (combined or "properties" not in schema)):
        found.append("root")
    for node in _nodes(schema):
        rule = PROPERTY_NAMES.get(offer.dialect, "(?s).*")
        found += [f"property name {name}" for name in node.get("properties", ()) if not re.fullmatch(rule, name)]
        if offer.strict:
            found += _outside_the_subset(node, offer.dialect, schema)
    if offer.strict and offer.dialect != "openai" and _has_cycle(schema, schema, offer.dialect == "gemini"):
        found.append("recursion")
    if offer.dialect == "ollama":
        kept = {"type", "items", "description", "enum"}
        found += [f"dropped {key}" for node in schema["properties"].values() for key in node.keys() - kept]
    return found


def _outside_the_subset(node, dialect, root):
    yield from node.keys() - KEYWORDS[dialect]
    if "$ref" in node and node["$ref"].removeprefix("#/$defs/") not in root.get("$defs", ()):
        yield "dangling $ref"
    if "$ref" in node and len(node) > 1 and dialect in ("openai", "gemini"):
        yield "siblings of $ref"
    if dialect == "gemini":
        return
    if len(node.keys() & {"type", "anyOf", "$ref"}) != 1:
        yield "needs exactly one of type, anyOf and $ref"
    if node.get("type") == "array" and "items" not in node:
        yield "array with no items"
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        yield "open object"
    if dialect == "openai" and set(node.get("required", ())) != set(node.get("properties", ())):
        yield "optional property"
    if node.get("format", "date") not in STRING_FORMATS | ({"uri"} if dialect != "openai" else set()):
        yield "format"
    if re.search(r"\(\?<?[=!]", node.get("pattern", "")):
        yield "lookaround"
    if dialect != "openai" and node.get("minItems", 0) > 1:
        yield "minItems"
    if any(isinstance(value, dict | list) for value in node.get("enum", ())):
        yield "enum of containers"


def _children(node, only_required=False):
    properties = node.get("properties", {})
    children = [properties[name] for name in (node.get("required", ()) if only_required else properties)]
    children += [child for key in ("anyOf", "oneOf", "allOf", "prefixItems") for child in node.get(key, ())]
    return [child for child in (*children, node.get("items"), node.get("additionalProperties")) if type(child) is dict]


def _nodes(node):
    yield node
    for child in (*_children(node), *node.get("$defs", {}).values()):
        yield from _nodes(child)


def _has_cycle(node, root, only_required, trail=()):
    if node is root and any(
        _has_cycle({"$ref": f"#/$defs/{name}"}, root, only_required) for name in root.get("$defs", ())
    ):
        return True
    if "$ref" in node:
        return node["$ref"] in trail or _has_cycle(_target(node, root), root, only_required, (*trail, node["$ref"]))
    return any(_has_cycle(child, root, only_required, trail) for child in _children(node, only_required))


def _target(node, root):
    return root["$defs"][node["$ref"].removeprefix("#/$defs/")]


def wire_form(arguments, plain, offer):
    """Plain JSON arguments as a model would send them, for a schema that has no references, unions or tuples."""
    return _wire(arguments, plain, offer.schema)


def _wire(value, plain, sent):
    sent = next((option for option in sent.get("anyOf", ()) if option.get("type") != "null"), sent)
    if isinstance(value, list):
        return [_wire(item, plain.get("items", {}), sent.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    if plain.get("type") == "object" and sent.get("type") == "array":
        return [{"key": key, "value": item} for key, item in value.items()]
    if not sent.get("properties"):
        return value
    names = dict(zip(plain["properties"], sent["properties"], strict=True))
    nulls = {names[name]: None for name in names if name not in plain.get("required", ())}
    wire = {name: None for name in nulls if name in sent.get("required", ())}
    for name, item in value.items():
        alias = names.get(name, name)
        wire[alias] = _wire(item, plain["properties"].get(name, {}), sent["properties"].get(alias, {}))
    return wire
