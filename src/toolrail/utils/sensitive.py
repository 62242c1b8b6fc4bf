"""Recognises secrets that no type declares."""

import re

MASK = "**********"

_SECRET_NAME = (
    r"(^|_)(password|passwd|passphrase|pwd|secret|token|credentials?|authorization|auth|bearer|cookie|dsn|apikey"
    r"|(api|access|secret|private|signing|encryption|license|subscription)_key)(_(hash|digest|key|value))?$"
)


def is_secret_name(name: str) -> bool:
    """Tell whether a parameter, column or variable is named as secrets are: `api_key`, `X-Auth-Token`, `dbPassword`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    return re.search(_SECRET_NAME, words) is not None


def has_secret_name(name: str, value: object) -> bool:
    """Tell whether a JSON value, or any part of it, goes by a secret's name."""
    if isinstance(value, dict) and any(has_secret_name(key, item) for key, item in value.items()):
        return True
    return is_secret_name(name) or (isinstance(value, list) and any(has_secret_name("", item) for item in value))
