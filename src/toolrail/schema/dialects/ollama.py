"""Ollama's SDK keeps only `type`, `enum`, `items` and `description` of a parameter. So the rest goes into words."""

from toolrail.schema.dialects.portable import compact, spell, with_note
from toolrail.schema.dialects.references import DEFINITIONS, Inliner, gather
from toolrail.schema.flat import ANNOTATIONS, Schema, branches, constants, flatten, split
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

_KEPT_AT_THE_ROOT = ("type", "properties", "required")
_UNSAID = ANNOTATIONS - {"default", "deprecated", "example", "examples"}


def rewrite(schema: JsonObject) -> JsonObject:
    """Write a schema, whose root is a plain object, in the keywords that reach the model."""
    root = gather(schema)
    inliner = Inliner(root)
    explained: set[str] = set()

    def in_words(node: JsonObject) -> str:
        rest = inliner.inline({keyword: value for keyword, value in node.items() if keyword not in _UNSAID})
        return "; ".join(filter(None, [spell(rest), *_glossary(rest, root, explained)]))

    properties = {}
    for name, child in root["properties"].items():
        kept, rest = _divide(child, root, inliner)
        properties[name] = with_note(kept, in_words(rest))
    rules = {key: value for key, value in root.items() if key not in _KEPT_AT_THE_ROOT and value is not False}
    overall = " ".join(filter(None, [root.get("description"), in_words(rules)]))
    plain = {keyword: root[keyword] for keyword in _KEPT_AT_THE_ROOT if keyword in root} | {"properties": properties}
    if not properties:
        return with_note(plain, overall)
    first = next(iter(properties))  # The root's own description is dropped too.
    properties[first] = with_note(properties[first], overall and f"for the arguments as a whole: {overall}")
    return plain


def _divide(node: Schema, root: JsonObject, inliner: Inliner) -> tuple[JsonObject, JsonObject]:
    """Divide a parameter into what the SDK keeps and what it would drop."""
    rest = flatten(node, root)
    options = branches(node, root)
    values = [option for option in options if option.get("type") != "null"]
    if len(values) == 1 and split(rest) is not None:  # `T | None` is T, with one more type.
        words = {keyword: value for keyword, value in rest.items() if keyword in ANNOTATIONS}
        rest = flatten({"allOf": [words, values[0]]}, root)
    kept: JsonObject = {}
    rest.pop("type", None)
    if options and all("type" in option for option in options):
        types = list(dict.fromkeys(option["type"] for option in options))
        kept["type"] = types if len(types) > 1 else types[0]
    choices = constants(rest)
    if choices:
        rest = {keyword: value for keyword, value in rest.items() if keyword not in ("const", "enum")}
        kept["enum"] = [*choices, None] if len(values) < len(options) and None not in choices else choices
    if isinstance(rest.get("items"), dict) and "prefixItems" not in rest:
        rest["items"] = inliner.inline(rest["items"])
        if not any("$ref" in part for part in nodes(rest["items"])):
            kept["items"] = rest.pop("items")
    if "description" in rest:
        kept["description"] = rest["description"]
    return kept, rest


def _glossary(node: JsonObject, root: JsonObject, explained: set[str]) -> list[str]:
    """Write a line for each definition that `node` still needs, and that no earlier parameter has explained."""
    lines, todo = [], [node]
    while todo:
        for reference in [part["$ref"] for part in nodes(todo.pop()) if "$ref" in part]:
            if reference not in explained:
                explained.add(reference)
                todo.append(root["$defs"][reference.removeprefix(DEFINITIONS)])
                lines.append(f"{reference} is {compact(todo[-1])}")
    return lines
