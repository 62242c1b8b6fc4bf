"""Private keywords, which tell dispatch about a schema what a model is not told."""

from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

ENUM_VALUES = "x-toolrail-values"
"""Beside an `enum` of names: the value of each, which is accepted too."""
SECRET = "x-toolrail-secret"
"""The value is a secret, though its `format` is not "password"."""
SECRET_DEFAULT = "x-toolrail-secret-default"
"""The `default` beside it is a secret."""

MARKS = frozenset({ENUM_VALUES, SECRET, SECRET_DEFAULT})


def unmarked(schema: JsonObject) -> JsonObject:
    """Copy a schema as a model may see it: with no marks, and no secret defaults."""

    def strip(node: JsonObject) -> JsonObject:
        hidden = MARKS | {"default"} if SECRET_DEFAULT in node else MARKS
        return {keyword: value for keyword, value in node.items() if keyword not in hidden}

    return transform(schema, strip)


def is_secret(node: JsonObject) -> bool:
    return node.get("format") == "password" or SECRET in node
