"""A tool's arguments, and where in the request each belongs."""

from dataclasses import dataclass, field

from toolrail.integrations.openapi.objects import Encoding, MediaKind, Parameter
from toolrail.spec import JsonObject


@dataclass
class Body:
    kind: MediaKind
    media_type: str
    encodings: dict[str, Encoding]
    required: bool
    fixed: JsonObject
    """The fields that the model cannot set. One whose value is None is not sent."""
    takes_json_patch: bool = False
    """A list is sent as a JSON Patch, and an object as `media_type`."""
    argument: str | None = None
    """The argument that is the whole body. With none, the body is made of all those that are not parameters."""


@dataclass
class Plan:
    """One operation's arguments."""

    schema: JsonObject = field(default_factory=lambda: {"type": "object", "properties": {}, "required": []})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """Those that the model sets, by their arguments' names."""
    fixed: list[tuple[Parameter, object]] = field(default_factory=list)
    key_headers: dict[str, JsonObject] = field(default_factory=dict)
    """The idempotency headers, which are filled with the call's key, and the schema of each."""
    body: Body | None = None
    accept: str | None = None

    def offer(self, name: str, location: str, schema: JsonObject, required: bool) -> str:
        """Add an argument, and return its name: `id`, or `id_query` if there is an `id` already."""
        while name in self.schema["properties"]:
            name += f"_{location}"
        self.schema["properties"][name] = schema
        self.schema["required"] += [name] * required
        return name
