"""A bill for input, by the rules that Anthropic documents for its cache, on Messages and on Converse.

A mark stores the prefix up to it, if that has 1,024 tokens. A later request reads the longest stored prefix that ends
within 20 blocks before one of its marks. A read costs a tenth, and a write a quarter more. Four characters are a token.
"""

import json
from hashlib import sha256

from tests.providers.quirks import tokens_in


class Bill:
    def __init__(self):
        self.stored = set()
        self.total = 0
        """In tokens at the plain price."""

    def charge(self, service, body):
        prefixes, marks = _prefixes(body)
        reachable = [prefixes[n] for mark in marks for n in range(max(mark - 20, 0), mark + 1)]
        read = max((tokens for digest, tokens in reachable if digest in self.stored), default=0)
        stored = [prefixes[mark] for mark in marks if prefixes[mark][1] >= 1024]
        self.stored.update(digest for digest, _ in stored)
        written = max([read, *(tokens for _, tokens in stored)]) - read
        plain = prefixes[-1][1] - read - written
        self.total += plain + read / 10 + written * 1.25
        if service == "bedrock":
            return {"inputTokens": plain, "cacheReadInputTokens": read, "cacheWriteInputTokens": written}
        return {"input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}


def _prefixes(body):
    """The digest and the tokens of all up to each block, and which blocks are marked."""
    system = body.get("system", [])
    blocks = [*body.get("toolConfig", body).get("tools", ())]
    blocks += [{"type": "text", "text": system}] if isinstance(system, str) else system
    blocks += [block for message in body["messages"] for block in message["content"]]
    digest, tokens, prefixes, marks = sha256(), 0, [], []
    for block in blocks:
        if content := {key: value for key, value in block.items() if key not in ("cache_control", "cachePoint")}:
            digest.update(json.dumps(content, sort_keys=True).encode())
            tokens += tokens_in(content)
            prefixes.append((digest.digest(), tokens))
        if content != block:
            marks.append(len(prefixes) - 1)
    return prefixes, marks
