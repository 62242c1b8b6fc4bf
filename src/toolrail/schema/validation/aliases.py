"""Relates the two names of a field that has an alias: its own, which the tool uses, and the one in the schema.

Options, records and people go by the schema's name, and a tool's keywords go by its own. A lookup under the wrong one
finds nothing, which a guard would take for a value that was left out. So validated values carry their aliases, and
`by_schema_name` is the one way from the tool's names to the schema's.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


class Aliased(dict[str, Any]):
    """This dict lists each value once, and finds it under its other name too, so users' functions may use either."""

    aliases: Mapping[str, str] = {}
    """The other name of each key that has one."""

    def key_of(self, name: Any) -> Any:
        """Give the key that a name stands for. A name that is itself a key stands for no other."""
        if super().__contains__(name):
            return name
        return next((key for key, alias in self.aliases.items() if alias == name), name)

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self.key_of(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self.key_of(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self.key_of(name), default)


def with_aliases(values: dict[str, Any], aliases: Mapping[str, str]) -> Aliased:
    """Make new values answer to their other names too."""
    aliased = values if isinstance(values, Aliased) else Aliased(values)
    aliased.aliases = aliases
    return aliased


def schema_name(values: Mapping[str, Any], name: str) -> str:
    """Give the name that the schema has for one of a call's validated values."""
    return values.aliases.get(name, name) if isinstance(values, Aliased) else name


def by_schema_name(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """List a call's validated values under the names that the schema has for them."""
    if not (isinstance(values, Aliased) and values.aliases):
        return values
    renamed = {schema_name(values, name): value for name, value in values.items()}
    return with_aliases(renamed, {alias: name for name, alias in values.aliases.items()})


def as_sent(value: Any) -> Any:
    """Take objects apart as a model would send them, with the schema's names and with their secrets unwrapped.

    pydantic's own dump will not do. It uses other aliases, leaves out excluded fields, and writes a mask for a secret.
    """
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if getattr(value, "__pydantic_root_model__", False):
        return as_sent(value.root)
    if hasattr(value, "model_dump") or is_dataclass(value):
        return _fields_as_sent(value)
    if isinstance(value, Mapping):
        return {name: as_sent(item) for name, item in value.items()}
    return list(map(as_sent, value)) if isinstance(value, list | tuple | set | frozenset) else value


def _fields_as_sent(instance: Any) -> Any:
    is_model = hasattr(instance, "model_dump")
    dumped = instance.model_dump(by_alias=False, round_trip=True, warnings=False) if is_model else {}
    if not isinstance(dumped, dict):  # Its class writes it, and presumably reads it, as one value.
        return as_sent(dumped)
    declared = {} if is_model else {field.name: field.default for field in fields(instance)}
    declared |= getattr(type(instance), "__pydantic_fields__", {})
    sent = dict(getattr(instance, "model_extra", None) or {})
    for name, field in declared.items():
        own = getattr(instance, name, None)
        part = as_sent(own)
        # A field's serializer may undo what its validator did, so a part that needed no change is taken from the dump.
        sent[_sent_name(name, field)] = as_sent(dumped.get(name, own)) if part is own else part
    return sent


def _sent_name(name: str, field: Any) -> str:
    alias = getattr(field, "validation_alias", None)
    choices = getattr(alias, "choices", [alias])
    return next((choice for choice in choices if isinstance(choice, str)), name)
