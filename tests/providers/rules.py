"""What each service refuses. `signed` holds the ids of the calls that came after signed reasoning."""

import json
import re
from base64 import b64decode, urlsafe_b64decode
from itertools import pairwise, takewhile

from tests.providers.replies import REDACTED, SIGNATURE

NAME = r"[A-Za-z0-9_-]{1,64}"


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def found(value, key):
    """Every value under `key`, at any depth."""
    if isinstance(value, dict):
        return [item for name, inner in value.items() for item in ([inner] if name == key else found(inner, key))]
    return [item for inner in value for item in found(inner, key)] if isinstance(value, list) else []


def _matches(pattern, text):
    require(isinstance(text, str) and re.fullmatch(pattern, text), f"{text!r} does not match {pattern}")


def _only(fields, allowed):
    require(set(fields) <= set(allowed.split()), f"unknown fields in {sorted(fields)}")


def _unique(ids):
    require(len(ids) == len(set(ids)), f"repeated ids: {ids}")


def _json_object(text):
    try:
        require(isinstance(json.loads(text), dict), "arguments are not an object")
    except (TypeError, ValueError):
        raise Refused(f"arguments are not JSON: {text!r}") from None


def _schema(schema, all_required=False):
    require(schema.get("type") == "object" and not {"anyOf", "oneOf", "allOf"} & set(schema), "root must be an object")
    if all_required:
        require(schema.get("additionalProperties") is False, "strict objects are closed")
        require(set(schema.get("required", ())) == set(schema["properties"]), "strict needs every property required")


def _choice(body, names, chosen):
    require(body.get("tools") != [], "tools must not be empty")
    require(names or "tool_choice" not in body, "tool_choice without tools")
    require(chosen is None or chosen in names, f"tool_choice names no tool: {chosen}")


def chat(body, signed):
    functions = [tool["function"] for tool in body.get("tools") or ()]
    require(len(functions) <= 128, "too many tools")
    for function in functions:
        _matches(NAME, function["name"])
        _schema(function["parameters"], function.get("strict"))
    choice = body.get("tool_choice")
    _choice(body, [f["name"] for f in functions], choice["function"]["name"] if isinstance(choice, dict) else None)
    require(body.get("stream") or "stream_options" not in body, "stream_options without stream")
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            _only(message, "role content tool_call_id name")
            require(isinstance(message["content"], str), "a tool message holds text")
            require(message["tool_call_id"] in waiting, "a tool message answers no call")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"calls without a tool message: {waiting}")
        require("native" not in message and message.get("tool_calls") != [], "unknown or empty field")
        require(message.get("content") or message.get("tool_calls"), "an empty message")
        for call in message.get("tool_calls") or ():
            _matches(".{1,40}", call["id"])
            _matches(NAME, call["function"]["name"])
            _json_object(call["function"]["arguments"])
            waiting.append(call["id"])
            if ("chat", call["id"]) in signed:
                details = [{"type": "reasoning.text", "text": message.get("reasoning_content"), "signature": SIGNATURE}]
                require(message.get("reasoning_details") == details, "reasoning must be sent back unchanged")
        _unique(waiting)
    require(not waiting, f"calls without a tool message: {waiting}")


def responses(body, signed):
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    for function in functions:
        _matches(NAME, function["name"])
        _schema(function["parameters"], function["strict"])
    choice = body.get("tool_choice")
    _choice(body, [f["name"] for f in functions], choice["name"] if isinstance(choice, dict) else None)
    require("max_tokens" not in body, "unknown parameter max_tokens")
    items = body["input"]
    require(not found(items, "created_by"), "unknown parameter created_by")
    callers = {item["call_id"]: item.get("caller") for item in items if item.get("type") == "function_call"}
    for output in (item for item in items if item.get("type") == "function_call_output"):
        require(output.get("caller") == callers.get(output["call_id"]), "an output must name its call's caller")
    for position, item in enumerate(items):
        require(None not in item.values() and item.get("role") != "tool" and "tool_calls" not in item, "bad item")
        if item.get("type") == "reasoning":
            require(item["encrypted_content"] == SIGNATURE, "reasoning cannot be decrypted")
            require(any("id" in after for after in items[position + 1 : position + 2]), "reasoning without its item")
        if item.get("type") == "function_call":
            _matches(".{1,64}", item["call_id"])
            _matches(NAME, item["name"])
            _json_object(item["arguments"])
            turn = takewhile(lambda before: "id" in before, reversed(items[:position]))
            has_reasoning = any(before["type"] == "reasoning" for before in turn)
            require(has_reasoning or ("responses", item["call_id"]) not in signed, "a call without its reasoning")
    calls, outputs = ([i["call_id"] for i in items if i.get("type") == f"function_call{x}"] for x in ("", "_output"))
    _unique(calls)
    require(calls == outputs or "conversation" in body, "each call needs one output")


def anthropic(body, signed):
    require(body.get("max_tokens"), "max_tokens is required")
    tools = [tool for tool in body.get("tools", ()) if "input_schema" in tool]
    for tool in tools:
        _matches(r"[A-Za-z0-9_-]{1,128}", tool["name"])
        _schema(tool["input_schema"])
        for name in tool["input_schema"]["properties"]:
            _matches(r"[A-Za-z0-9_.-]{1,64}", name)
    most_strict = 256 if body.get("model", "").endswith("-5-6") else 20
    require(sum(bool(tool.get("strict")) for tool in tools) <= most_strict, "too many strict tools")
    _unique([tool["name"] for tool in body.get("tools", ())])
    require(not {"betas", "workspace_id", "user_profile_id"} & set(body), "Extra inputs are not permitted")
    require(len(found(body, "cache_control")) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    images = [source["data"] for source in found(body["messages"], "source") if "image" in source["media_type"]]
    require(len(images) <= 100 and all(len(data) <= 5 * 2**20 for data in images), "too many, or over 5 MB")
    _open_server_calls(body)
    _choice(body, [tool["name"] for tool in tools], body.get("tool_choice", {}).get("name"))
    waiting, ids = [], []
    for message in body["messages"]:
        _only(message, "role content")
        require(message["role"] in ("user", "assistant") and message["content"], "a bad role, or no content")
        blocks = message["content"] if isinstance(message["content"], list) else [{"type": "text", "text": "text"}]
        results = list(takewhile(lambda block: block["type"] == "tool_result", blocks))
        require([block["tool_use_id"] for block in results] == waiting, "all results come first in the next message")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += waiting
        for block in blocks:
            _anthropic_block(block)
        if any(("anthropic", id) in signed for id in waiting):
            require(blocks[0].get("signature") == SIGNATURE, "thinking must be sent back")
            require({"type": "redacted_thinking", "data": REDACTED} in blocks, "redacted thinking must be sent back")
    require(not waiting, "calls without results")
    _unique(ids)


def _open_server_calls(body):
    unanswered = {}
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "server_tool_use":
                unanswered[block["id"]] = block["name"]
            unanswered.pop(block.get("tool_use_id"), None)
            is_said = message["role"] == "user" and block["type"] == "text"
            require(not (unanswered and is_said), "a server tool use was found without its result")
    require("code_execution" not in unanswered.values() or body.get("container"), "container_id is required")


def _anthropic_block(block):
    require(block["type"] != "text" or block["text"].strip(), "text must not be blank")
    require(block["type"] != "thinking" or block["signature"] == SIGNATURE, "invalid signature")
    require(not block.get("is_error") or isinstance(block["content"], str), "an error holds only text")
    if block["type"] == "tool_use":
        _matches(r"[A-Za-z0-9_-]+", block["id"])
        _matches(r"[A-Za-z0-9_-]{1,128}", block["name"])
        require(isinstance(block["input"], dict), "input must be an object")


def gemini(body, signed):
    name = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
    require(len(json.dumps(body)) <= 20 * 2**20, "Request payload size exceeds the limit: 20971520 bytes.")
    for declaration in (d for tool in body.get("tools", ()) for d in tool.get("functionDeclarations", ())):
        _matches(name, declaration["name"])
        _schema(declaration.get("parametersJsonSchema") or declaration["parameters_json_schema"])
    kinds = {kind for tool in body.get("tools", ()) for kind in tool}
    if "functionDeclarations" in kinds and len(kinds) > 1:
        require(found(body, "includeServerSideToolInvocations"), "enable include_server_side_tool_invocations")
    waiting = []
    for content in body["contents"]:
        parts = content.get("parts")
        require(content["role"] in ("user", "model") and parts and all(parts), "a bad role, or no parts")
        require(all(set(part) != {"thoughtSignature"} for part in parts), "a part holds nothing")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        require([(r["name"], r.get("id")) for r in results] == waiting, "one response for each call, in order")
        require(all(isinstance(result["response"], dict) for result in results), "a response must be an object")
        calls = [part for part in parts if "functionCall" in part]
        waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
        for called, _ in waiting:
            _matches(name, called)
        if calls:
            signature = urlsafe_b64decode(calls[0].get("thoughtSignature", ""))
            require(signature in (b64decode(SIGNATURE), b"skip_thought_signature_validator"), "missing signature")
    require(not waiting, "calls without responses")


def bedrock(body, signed):
    for spec in found(body.get("toolConfig"), "toolSpec"):
        _matches(NAME, spec["name"])
        _schema(spec["inputSchema"]["json"])
    require(len(found(body, "cachePoint")) <= 4, "too many cache points")
    for kind, most, size in ("image", 20, 3_750_000), ("document", 5, 4_500_000):
        sizes = [len(b64decode(file["source"]["bytes"])) for file in found(body["messages"], kind)]
        require(len(sizes) <= most and max(sizes, default=0) <= size, "too many files, or one too large")
    require(all(a["role"] != b["role"] for a, b in pairwise(body["messages"])), "roles must alternate")
    waiting, ids = [], []
    for message in body["messages"]:
        blocks = message["content"]
        _bedrock_documents(blocks)
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        everything = blocks + [block for result in results for block in result["content"]]
        require(blocks and all(block.get("text", "text").strip() for block in everything), "blank content")
        require([result["toolUseId"] for result in results] == waiting, "all results belong in the next message")
        require("toolConfig" in body or not calls, "toolConfig must be defined when using toolUse blocks")
        waiting = [call["toolUseId"] for call in calls]
        ids += waiting
        for call in calls:
            _matches(r"[A-Za-z0-9_.:-]{1,64}", call["toolUseId"])
            _matches(NAME, call["name"])
            require(isinstance(call["input"], dict), "input must be an object")
        thoughts = [block["reasoningContent"] for block in blocks if "reasoningContent" in block]
        texts = [thought["reasoningText"] for thought in thoughts if "reasoningText" in thought]
        require(all(text.get("signature") == SIGNATURE for text in texts), "invalid signature")
        if any(("bedrock", id) in signed for id in waiting):
            require(texts and {"redactedContent": REDACTED} in thoughts, "reasoning must be sent back")
    require(not waiting, "calls without results")
    _unique(ids)


def _bedrock_documents(blocks):
    kinds = {kind for block in blocks for kind in block}
    require("document" not in kinds or "text" in kinds, "A text block must be included when using documents.")
    for block, following in pairwise(blocks):
        is_movable = block.get("document", {}).get("format", "pdf") != "pdf"
        require(not (is_movable and "cachePoint" in following), "messages.0.content.1.type: Field required")
    for document in found(blocks, "document"):
        is_workbook = b64decode(document["source"]["bytes"]).startswith(b"\xd0\xcf")
        require(document["format"] != "xls" or is_workbook, "The file cannot be parsed as xls.")


def ollama(body, signed):
    require(not {"temperature", "min_p", "num_ctx", "repeat_penalty"} & set(body), "read only inside options")
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require(waiting and message.get("tool_name") == waiting.pop(0), "a tool message answers no call")
        for call in message.get("tool_calls", ()):
            require(isinstance(call["function"]["arguments"], dict), "arguments must be an object")
            waiting.append(call["function"]["name"])
    require(not waiting, "calls without a tool message")
