"""The option `--deps`."""

import pkgutil
from typing import Any

from toolrail.cli.terminal import summary
from toolrail.errors import UsageError
from toolrail.utils.checks import require


def load_deps(name: str | None) -> Any:
    """Load `module:function`, which makes a run's dependencies from its caller."""
    if not name:
        return None
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise UsageError(f"--deps takes module:function, and {name} cannot be loaded. {summary(error)}") from error
    require(callable(function), f"--deps takes a function of the caller, and {name} is not one")
    return function
