"""One scripted turn, as each service would send it: whole, and as the events of a stream.

Every turn costs 100 input tokens, 40 of them cached, and 30 output tokens, counted as that service counts them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

SIGNATURE = "c2lnbmVk+/+/"
REDACTED = "//4AAQ=="


@dataclass
class Say:
    text: str = ""
    calls: Sequence = ()
    reasoning: str = ""
    stop: str | None = None
    """The service's own word, where the turn does not end in the usual way."""
    events: int | None = None
    """End the stream after this many events; a negative number counts from the end."""

    def cut(self, events):
        return events[: self.events]


def _text(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments or {})


def _object(call):
    return json.loads(_text(call))


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def chat(say):
    message = {"role": "assistant", "content": say.text or None}
    if say.reasoning:
        message["reasoning_content"] = say.reasoning
        message["reasoning_details"] = [{"type": "reasoning.text", "text": say.reasoning, "signature": SIGNATURE}]
    if say.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _text(call)}}
            for call in say.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": say.stop or ("tool_calls" if say.calls else "stop")}
    usage = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    return {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def chat_chunk(delta, reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def chat_events(whole):
    (choice,) = whole["choices"]
    for chunk in _chat_chunks(whole, choice):
        yield {**chunk, "model": whole["model"]}
    yield "[DONE]"


def _chat_chunks(whole, choice):
    message = choice["message"]
    yield chat_chunk({"role": "assistant", "content": ""})
    for piece in _pieces(message.get("reasoning_content", "")):
        yield chat_chunk({"reasoning_content": piece, "reasoning_details": [{"type": "reasoning.text", "text": piece}]})
    if "reasoning_content" in message:
        yield chat_chunk({"reasoning_details": [{"type": "reasoning.text", "signature": SIGNATURE}]})
    for piece in _pieces(message["content"] or ""):
        yield chat_chunk({"content": piece})
    for index, call in enumerate(message.get("tool_calls", ())):
        yield chat_chunk({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            yield chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chat_chunk({}, choice["finish_reason"])
    yield {**chat_chunk({}), "choices": [], "usage": whole["usage"]}


def responses(say):
    items = []
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
    for call in say.calls:
        fields = {"call_id": call.id, "name": call.name, "arguments": _text(call)}
        items.append({"type": "function_call", "id": f"fc_{call.id}", "status": "completed", **fields})
    usage = {"input_tokens": 100, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 40}}
    ending = {"status": "incomplete", "incomplete_details": {"reason": say.stop}} if say.stop else {}
    whole = {"id": "r", "object": "response", "model": "m", "status": "completed", "output": items, "usage": usage}
    return whole | ending


def responses_events(whole):
    yield {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {key: value[:0] for key, value in item.items() if key in ("arguments", "content", "encrypted_content")}
        yield {"type": "response.output_item.added", **at, "item": item | blank}
        for piece in _pieces(item.get("arguments", "")):
            yield {"type": "response.function_call_arguments.delta", **at, "delta": piece}
        for piece in _pieces(item["content"][0]["text"] if "content" in item else ""):
            yield {"type": "response.output_text.delta", **at, "content_index": 0, "delta": piece}
        for piece in _pieces(item["summary"][0]["text"] if "summary" in item else ""):
            yield {"type": "response.reasoning_summary_text.delta", **at, "summary_index": 0, "delta": piece}
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def anthropic(say):
    blocks = []
    if say.reasoning:
        blocks.append({"type": "thinking", "thinking": say.reasoning, "signature": SIGNATURE})
        blocks.append({"type": "redacted_thinking", "data": REDACTED})
    if say.text:
        blocks.append({"type": "text", "text": say.text})
    blocks += [{"type": "tool_use", "id": call.id, "name": call.name, "input": _object(call)} for call in say.calls]
    usage = {"input_tokens": 50, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 40, "output_tokens": 30}
    ending = {"stop_reason": say.stop or ("tool_use" if say.calls else "end_turn"), "stop_sequence": None}
    return {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": blocks, "usage": usage} | ending


def anthropic_events(whole):
    usage = {**whole["usage"], "output_tokens": 1}
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(whole["content"]):
        texts = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        blank = dict.fromkeys(texts, "") | ({"input": {}} if "input" in block else {})
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for key, text in texts.items():
            for piece in [text] if key == "signature" else _pieces(text):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": f"{key}_delta", key: piece}}
        for piece in _pieces(json.dumps(block["input"]) if block.get("input") else ""):
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 30}}
    yield {"type": "message_stop"}


def gemini(say):
    calls = [{"functionCall": {"name": call.name, "args": _object(call)}} for call in say.calls]
    if calls:
        calls[0]["thoughtSignature"] = SIGNATURE
    thought = [{"text": say.reasoning, "thought": True}] if say.reasoning else []
    parts = thought + ([{"text": say.text}] if say.text else []) + calls
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 10,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": say.stop or "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


def gemini_events(whole):
    (candidate,) = whole["candidates"]
    for part in candidate["content"]["parts"]:
        for piece in [{**part, "text": text} for text in _pieces(part.get("text", ""))] or [part]:
            yield {"candidates": [{"content": {"role": "model", "parts": [piece]}}]}
    yield {**whole, "candidates": [{**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}]}


def bedrock(say):
    blocks = []
    if say.reasoning:
        blocks.append({"reasoningContent": {"reasoningText": {"text": say.reasoning, "signature": SIGNATURE}}})
        blocks.append({"reasoningContent": {"redactedContent": REDACTED}})
    if say.text:
        blocks.append({"text": say.text})
    blocks += [{"toolUse": {"toolUseId": call.id, "name": call.name, "input": _object(call)}} for call in say.calls]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": say.stop or ("tool_use" if say.calls else "end_turn"),
        "usage": {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 30, "totalTokens": 130},
        "metrics": {"latencyMs": 1},
    }


def bedrock_events(whole):
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        match block:
            case {"toolUse": {"input": arguments, **call}}:
                yield {"contentBlockStart": {**at, "start": {"toolUse": call}}}
                deltas = [{"toolUse": {"input": piece}} for piece in _pieces(json.dumps(arguments))]
            case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
                deltas = [{"reasoningContent": {"text": piece}} for piece in _pieces(text)]
                deltas.append({"reasoningContent": {"signature": signature}})
            case {"text": text}:
                deltas = [{"text": piece} for piece in _pieces(text)]
            case _:
                deltas = [block]
        yield from ({"contentBlockDelta": {**at, "delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


def ollama(say):
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": _object(call)}} for call in say.calls]
    message = {"role": "assistant", "content": say.text, "thinking": say.reasoning, "tool_calls": calls}
    counts = {"prompt_eval_count": 100, "eval_count": 30}
    return {"model": "m", "message": message, "done": True, "done_reason": say.stop or "stop", **counts}


def ollama_events(whole):
    blank, message = {"role": "assistant", "content": ""}, whole["message"]
    fields = [{key: piece} for key in ("thinking", "content") for piece in _pieces(message[key])]
    for field in fields + [{"tool_calls": [call]} for call in message["tool_calls"]]:
        yield {"model": "m", "message": blank | field, "done": False}
    yield {**whole, "message": blank}
