"""The parts of a document that say how a request is written."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.references import follow
from toolrail.spec import JsonObject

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


class Style(BaseModel):
    """How a list or an object is written as text."""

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
        fault = error.errors()[0]
        place = ".".join([model.__name__, *map(str, fault["loc"])])
        raise DefinitionError(f"{place}: {fault['msg']}.") from None


def choose_media(media_types: Iterable[str]) -> tuple[MediaKind, str]:
    """Pick the media type that a model's arguments are best sent as."""
    for kind, pattern in _MEDIA_TYPES:
        for media_type in media_types:
            if re.fullmatch(rf"({pattern}) *(;[ -~]*)?", media_type, re.IGNORECASE | re.ASCII):
                return kind, media_type
    raise DefinitionError(f"It takes {', '.join(media_types)}, and not JSON, a form or text.")
