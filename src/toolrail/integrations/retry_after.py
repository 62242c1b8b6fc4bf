"""HTTP's `Retry-After` header."""

import re
from email.utils import parsedate_to_datetime
from time import time
from typing import Any


def retry_after(response: Any) -> float | None:
    """The seconds that `response` asks the client to wait, if it does."""
    value = response.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, float(parsedate_to_datetime(value).timestamp() - time()))
    except (ValueError, OverflowError):
        return None
