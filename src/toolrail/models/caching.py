"""Where a request marks its prefix for the provider's cache."""

from collections.abc import Callable

from toolrail.spec import JsonObject

Mark = Callable[[list[JsonObject]], list[JsonObject]]


def with_marks(messages: list[JsonObject], mark: Mark) -> list[JsonObject]:
    """Mark the last two messages of the user's side.

    The last writes this request to the cache. The one before reads the previous request back, which the provider
    would not find by itself behind a turn of many calls.
    """
    marked = list(messages)
    for position in [position for position, message in enumerate(messages) if message["role"] == "user"][-2:]:
        marked[position] = {**messages[position], "content": mark(messages[position]["content"])}
    return marked


def without_marks(body: JsonObject, unmark: Mark) -> JsonObject:
    """`body` with no mark on its system prompt or its messages."""
    system = {"system": unmark(body["system"])} if isinstance(body.get("system"), list) else {}
    return {**body, **system, "messages": [{**m, "content": unmark(m["content"])} for m in body["messages"]]}
