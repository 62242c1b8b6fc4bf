"""`${NAME}` in a configuration file."""

import os
import re
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$\{(?:(env:)?(\w+|/)(?::-([^{}]*))?\})?")


def expand(text: str, predefined: Mapping[str, str] | None = None) -> str:
    """Fill in `${NAME}`, `${env:NAME}` and `${NAME:-default}`. Raises `ValueError` for one that has no value."""

    def value_of(match: re.Match[str]) -> str:
        from_environment, name, default = match.groups()
        if name is None:
            raise ValueError("only ${NAME} and ${NAME:-default} can be filled in, so use an environment variable")
        if predefined and name in predefined and not from_environment:
            return predefined[name]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _VARIABLE.sub(value_of, text)
