"""Puts stand-ins in place of property names, wherever a schema mentions them."""

from collections.abc import Mapping

from toolrail.schema.dialects.notes import compact, with_note
from toolrail.schema.dialects.references import gather
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject


def rename(schema: JsonObject, aliases: Mapping[str, str]) -> JsonObject:
    """A copy of `schema` that uses `aliases`. Descriptions keep the real names, which may carry the meaning."""

    def names(listed: list[str]) -> list[str]:
        return [aliases.get(name, name) for name in listed]

    def change(node: JsonObject) -> JsonObject:
        if "properties" in node:
            node["properties"] = {
                aliases.get(name, name): _labelled(child, name) if name in aliases else child
                for name, child in node["properties"].items()
            }
        if "required" in node:
            node["required"] = names(node["required"])
        for keyword in node.keys() & {"dependencies", "dependentRequired", "dependentSchemas"}:
            node[keyword] = {
                aliases.get(name, name): names(needs) if isinstance(needs, list) else needs
                for name, needs in node[keyword].items()
            }
        return node

    return transform(gather(schema), change)


def _labelled(child: JsonObject | bool, name: str) -> JsonObject | bool:
    if child is False:
        return child
    return with_note({} if child is True else child, f"stands for {compact(name)}")
