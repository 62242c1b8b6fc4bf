"""What only some servers or models refuse, in the words that they are reported to use. For `Loopback(also=...)`."""

import json
import re
from itertools import pairwise

from tests.providers.rules import found, require


def tokens_in(value):
    return len(json.dumps(value)) // 4


def window(tokens, words="prompt is too long: {} tokens > {} maximum"):
    def rule(seen):
        require(tokens_in(seen.body) <= tokens, words.format(tokens_in(seen.body), tokens))

    return rule


def no_cache_marks(seen):
    require(not found(seen.body, "cache_control"), "messages.0.content.0.cache_control: Extra inputs are not permitted")
    words = "You invoked an unsupported model or your request did not allow prompt caching."
    require(not found(seen.body, "cachePoint"), words, 403)


def bound_thinking():
    """A thinking block is good only under the tools and the system prompt of the first request."""
    first = []

    def rule(seen):
        body = seen.body
        first.append(prefix := [body.get(key) for key in ("system", "tools", "toolConfig")])
        betas = seen.headers.get("anthropic-beta", "") + str(found(body, "anthropic_beta"))
        drops = found(body, "prefix_mismatch_behavior") == ["drop_block"] and "thinking-binding-controls" in betas
        stale = prefix != first[0] and found(body["messages"], "signature")
        require(drops or not stale, "Invalid `signature`. The block is bound to a different conversation.")

    return rule


def azure(seen):
    words = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    require("max_tokens" not in seen.body, words)


def mistral(seen):
    messages = seen.body["messages"]
    require("stream_options" not in seen.body, "body.stream_options: Extra inputs are not permitted", 422)
    roles = pairwise(message["role"] for message in messages)
    require(("tool", "user") not in roles, "Unexpected role 'user' after role 'tool'")
    for id in found(messages, "id") + found(messages, "tool_call_id"):
        require(
            re.fullmatch("[a-zA-Z0-9]{9}", id), f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
        )


def deepseek(seen):
    turns = [message for message in seen.body["messages"] if "tool_calls" in message]
    words = "The `reasoning_content` in the thinking mode must be passed back to the API."
    require(all("reasoning_content" in turn for turn in turns), words)


def groq(seen):
    require(not found(seen.body, "reasoning_content"), "'messages.1': property 'reasoning_content' is unsupported")


def vertex(seen):
    signatures = set(found(seen.body, "thoughtSignature"))
    require(signatures <= {"c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="}, "Corrupted thought signature.")


def bedrock_writer(seen):
    for message in seen.body["messages"]:
        kinds = {kind for block in message["content"] for kind in block}
        words = "Conversation blocks and tool result blocks cannot be provided in the same turn."
        require("toolResult" not in kinds or len(kinds) == 1, words)
    require(not found(seen.body, "status"), "This model doesn't support the status field. Remove status and try again.")


def bedrock_without_streams(seen):
    require("stream" not in seen.path, "not authorized to perform: bedrock:InvokeModelWithResponseStream", 403)


def cannot_read(data):
    def rule(seen):
        require(data not in json.dumps(seen.body), "Could not process image")

    return rule


def nova(seen):
    for message in seen.body["messages"]:
        kinds = pairwise(kind for block in message["content"] for kind in block)
        require(("toolResult", "cachePoint") not in kinds, "extraneous key [cachePoint] is not permitted")


def another_account(seen):
    require(not found(seen.body, "encrypted_content"), "The encrypted content for item rs_1 could not be verified.")
    require(not found(seen.body["input"], "id"), "Item with id 'fc_1' not found.", 404)


def few_images(most, words):
    def rule(seen):
        require(len(found(seen.body, "media_type")) <= most, words)

    return rule


def same_tools():
    """A change to the list of tools voids the whole cache."""
    lists = []

    def rule(seen):
        lists.append(found(seen.body.get("tools", seen.body.get("toolConfig")), "name"))
        require(lists[-1] == lists[0], "the tools have changed")

    return rule
