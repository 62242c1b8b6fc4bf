"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolrail.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that an extra provides, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{error.name} is not installed. Run: pip install 'toolrail[{extra}]'") from error
