"""Reads a JSON Schema that was written elsewhere, such as an MCP server's.

Such a schema may follow any draft, and refer to its parts by `$id` or `$anchor`. The rest of this package moves and
merges subschemas, which would change what those mean. So every reference is first made a pointer from the root, and one
that cannot be is refused.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urldefrag, urljoin

from toolrail.errors import DefinitionError
from toolrail.schema.walk import children, resolve
from toolrail.spec import JsonObject

_ROOT = "https://schema.invalid/root"
"""The base of a schema that names none. It is only ever compared."""


def point_references(root: JsonObject) -> None:
    """Rewrite each `$ref` to an `$id` or an `$anchor` as a pointer from the root, in place.

    Raises `DefinitionError`, with the place, for a reference that leads nowhere or out of the schema, or is dynamic.
    """
    found = list(_located(root, "#", _ROOT))
    for node, pointer, _ in found:
        # Its target depends on the path to it, which is lost once a schema is rewritten for a provider.
        for keyword in node.keys() & {"$dynamicRef", "$recursiveRef"}:
            raise DefinitionError(f"At {pointer}: {keyword} cannot be enforced. Use a $ref in its place.")
    if not any("$ref" in node for node, _, _ in found):
        return
    pointers = {_ROOT: "#"}
    for node, pointer, base in found:
        pointers.setdefault(base, pointer)
        declared = node.pop("$id", "") if isinstance(node.get("$id"), str) else ""
        for anchor in node.pop("$anchor", None), urldefrag(declared).fragment:
            if anchor:
                pointers[f"{base}#{anchor}"] = pointer
    for node, pointer, base in {id(each[0]): each for each in found}.values():  # A dict may be in two places.
        reference = node.get("$ref")
        if isinstance(reference, str):
            try:
                node["$ref"] = _pointer(reference, base, pointers, root)
            except DefinitionError as error:
                raise DefinitionError(f"At {pointer}: {error}") from None


def _pointer(reference: str, base: str, pointers: dict[str, str], root: JsonObject) -> str:
    address, _, fragment = reference.partition("#")
    document = urljoin(base, address) if address else base
    if fragment and not fragment.startswith("/"):
        document, fragment = f"{document}#{fragment}", ""
    with suppress(KeyError, DefinitionError):
        resolve(pointers[document] + fragment, root)
        return pointers[document] + fragment
    resolve(reference, root)  # A schema that was pasted into another may keep its `$id`, yet point from the new root.
    return reference


def modern_tuple(node: JsonObject) -> JsonObject:
    """Rewrite draft 7's list of `items` as `prefixItems`."""
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    return node


def _located(node: JsonObject, pointer: str, base: str) -> Iterator[tuple[JsonObject, str, str]]:
    """Yield each subschema, outermost first, with its pointer and the address that its references are relative to."""
    if isinstance(node.get("$id"), str):
        base = urljoin(base, urldefrag(node["$id"]).url)
    yield node, pointer, base
    for steps, child in children(node):
        yield from _located(child, pointer + "".join(map(_step, steps)), base)


def _step(name: Any) -> str:
    return "/" + quote(str(name).replace("~", "~0").replace("/", "~1"), safe="$")


def compile_schema(schema: JsonObject, *, formats: bool) -> Any:
    """Make a validator that fetches nothing, and quotes no value in its errors."""
    import jsonschema_rs  # It takes a while to load, and most tools never need it.

    is_rfc_3339 = jsonschema_rs.validator_for({"format": "date-time"}, validate_formats=True).is_valid

    def is_date_time(text: str) -> bool:
        """Take an offset without its colon too, since some APIs, such as Jira's, take no other."""
        return is_rfc_3339(re.sub(r"([+-]\d\d)(\d\d)$", r"\1:\2", text))

    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=formats, formats={"date-time": is_date_time}, mask="it"
        )
    except ValueError as error:
        place = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
        reason = str(error).splitlines()[0]
        raise DefinitionError(f"The parameters are not a valid JSON Schema, at #{place}: {reason}") from error
