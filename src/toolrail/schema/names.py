"""Makes stand-ins for the names that a provider refuses. They depend on no state, so dispatch can map them back."""

import re
import zlib
from collections.abc import Collection

from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

SAFE_PROPERTY = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
_SAFE = re.compile(SAFE_PROPERTY)
_SAFE_TOOL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def tool_alias(name: str) -> str:
    """Give a name that every provider takes, which is `name` itself if it is one.

    A stand-in always has a checksum, so that `a.b` cannot be taken for an `a_b` that joins the tools later.
    """
    return name if _SAFE_TOOL.fullmatch(name) else _with_checksum(name)


def property_aliases(names: Collection[str]) -> dict[str, str]:
    """Give a stand-in for each of one object's property names that some provider refuses."""
    aliases: dict[str, str] = {}
    taken = set(names)
    for name in sorted(name for name in names if not _SAFE.fullmatch(name)):
        alias = _plain(name)
        aliases[name] = alias if _SAFE.fullmatch(alias) and alias not in taken else _with_checksum(name)
        taken.add(aliases[name])
    return aliases


def schema_aliases(root: JsonObject) -> dict[str, str]:
    """Give the stand-ins for a whole schema. A name has the same one everywhere, however objects are merged."""
    return property_aliases({name for node in nodes(root) for name in node.get("properties", ())})


def aliased_names(root: JsonObject) -> dict[str, str]:
    """Give the property name that each of a schema's stand-ins means."""
    return {alias: name for name, alias in schema_aliases(root).items()}


def _plain(name: str) -> str:
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", name)


def _with_checksum(name: str) -> str:
    return f"{_plain(name)[:55]}_{zlib.crc32(name.encode(errors='replace')):08x}"
