"""The operations that a document lists, and the objects in them that say how a request is written."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.references import follow
from toolrail.spec import JsonObject
from toolrail.utils.checks import first_fault

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

_METHODS = ("get", "head", "options", "query", "put", "delete", "post", "patch", "trace")


M = TypeVar("M", bound=BaseModel)
MediaKind = Literal["json", "form", "multipart", "text"]

JSON_PATCH = "application/json-patch+json"

_MEDIA_TYPES: list[tuple[MediaKind, str]] = [  # In order of preference.
    ("json", r"application/json"),
    ("json", r"application/strategic-merge-patch\+json"),  # It merges lists, which a plain merge patch replaces.
    ("json", r"application/(?!json-patch\+)[\w.-]+\+json"),
    ("json", r"\*/\*|application/\*\+json"),
    ("json", re.escape(JSON_PATCH)),
    ("form", r"application/x-www-form-urlencoded"),
    ("multipart", r"multipart/form-data"),
    ("text", r"text/[\w.+-]+"),
]

_Schema = Annotated[JsonObject, BeforeValidator(lambda schema: {} if schema is True else schema)]


@dataclass(frozen=True)
class Operation:
    """What an `include` test is given.

    For example, `include=lambda operation: "orders" in operation.tags` imports the operations that have that tag.
    """

    name: str
    """The tool's name: the prefix and the `operationId`, or else one made of the method and the path."""
    method: str
    """In capitals."""
    path: str
    tags: tuple[str, ...]
    definition: JsonObject = field(repr=False, compare=False)
    """The document's Operation Object, with the parameters and servers of its path."""

    @property
    def description(self) -> str:
        texts = (str(self.definition.get(key) or "").strip() for key in ("summary", "description"))
        text = "\n\n".join(dict.fromkeys(filter(None, texts))) or str(self)
        return f"Deprecated. {text}" if self.definition.get("deprecated") else text

    @property
    def route(self) -> str:
        """The path that is requested. Some documents add a `#fragment` to list one path several times."""
        return self.path.partition("#")[0]

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


def operations_of(root: JsonObject, prefix: str) -> tuple[list[Operation], dict[str, str]]:
    """List the operations in the document's order, and each path that cannot be read, with the reason."""
    operations, unreadable = [], {}
    for path, item in root["paths"].items():
        if path.startswith("x-"):
            continue
        try:
            item = follow(item, root)
            listed = {method: own for method, own in item.items() if method in _METHODS}
            listed |= follow(item.get("additionalOperations") or {}, root)
            operations += [_operation(path, method, item, follow(own, root), prefix) for method, own in listed.items()]
        except DefinitionError as error:
            unreadable[path] = str(error)
    return operations, unreadable


def _operation(path: str, method: str, item: JsonObject, own: JsonObject, prefix: str) -> Operation:
    name = own.get("operationId") or "_".join([method, *re.findall(r"\w+", PLACEHOLDER.sub(r"by_\1", path))])
    parameters = [*_listed(item, "parameters"), *_listed(own, "parameters")]
    definition = {"servers": item.get("servers"), **own, "parameters": parameters}
    return Operation(f"{prefix}{name}", method.upper(), path, tuple(map(str, _listed(own, "tags"))), definition)


def _listed(node: JsonObject, key: str) -> list[Any]:
    items = node.get(key) or []
    if not isinstance(items, list):
        raise DefinitionError(f"`{key}` must be a list.")
    return items


class Style(BaseModel):
    """A style says how a list or an object is written as text."""

    style: str = "form"
    explode: bool | None = None
    allow_reserved: bool = Field(default=False, alias="allowReserved")

    @property
    def explodes(self) -> bool:
        return self.style in ("form", "cookie") if self.explode is None else self.explode


class Encoding(Style):
    """OpenAPI's Encoding Object, for one field of a form."""

    content_type: str = Field(default="", alias="contentType", pattern=r"^[ -~]*$")

    @property
    def has_style(self) -> bool:
        """Whether the style applies, in place of the content type."""
        return bool(self.model_fields_set - {"content_type"})


class Media(BaseModel):
    """OpenAPI's Media Type Object."""

    schema_: _Schema = Field({}, alias="schema")
    encoding: dict[str, Encoding] = {}


class Parameter(Style):
    """OpenAPI's Parameter Object."""

    name: str
    location: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    style: str = ""
    required: bool = False
    description: str | None = None
    schema_: _Schema = Field({}, alias="schema")
    content: dict[str, Any] = {}


class RequestBody(BaseModel):
    """OpenAPI's Request Body Object."""

    content: dict[str, Any]
    required: bool = False
    description: str | None = None


def read(model: type[M], node: Any, root: JsonObject) -> M:
    try:
        return model.model_validate(follow(node, root))
    except ValidationError as error:
        raise DefinitionError(first_fault(error, model.__name__)) from None


def choose_media(media_types: Iterable[str]) -> tuple[MediaKind, str]:
    """Pick the media type that a model's arguments are best sent as."""
    for kind, pattern in _MEDIA_TYPES:
        for media_type in media_types:
            if re.fullmatch(rf"({pattern}) *(;[ -~]*)?", media_type, re.IGNORECASE | re.ASCII):
                return kind, media_type
    raise DefinitionError(f"It takes {', '.join(media_types)}, and not JSON, a form or text.")
