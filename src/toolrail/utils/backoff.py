"""How long to wait before trying again: by our own doubling, or as an HTTP server asks."""

import random
import re
from collections.abc import Mapping
from time import time

_MOST_DOUBLINGS = 32  # Far past any `longest`, and it keeps the power from overflowing a float.
_NUMBER = r"[0-9]{1,9}(\.[0-9]+)?"


def backoff(retries_made: int, *, first: float, longest: float, jitter: float = 0.0) -> float:
    """Return the seconds to wait: `first`, doubled for each retry made so far, and at most `longest`.

    `jitter` is the largest share that is taken off at random, so that callers do not all retry at once.
    """
    delay = min(first * 2.0 ** min(retries_made, _MOST_DOUBLINGS), longest)
    return delay * random.uniform(1 - jitter, 1) if jitter else delay


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's headers ask the client to wait, or None if they name no length of time.

    `Retry-After` holds seconds or a date. `Retry-After-Ms`, which OpenAI and Azure send beside it, is more exact.
    """
    from email.utils import parsedate_to_datetime  # It is slow to import, and only a failure needs it.

    milliseconds = headers.get("retry-after-ms", "")
    if re.fullmatch(_NUMBER, milliseconds):
        return float(milliseconds) / 1000
    value = headers.get("retry-after", "")
    if re.fullmatch(_NUMBER, value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time())
    except (ValueError, OverflowError):
        return None
