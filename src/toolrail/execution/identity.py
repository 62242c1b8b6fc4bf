"""When two calls are the same call. Keys, approvals, repeats, caches and MCP all ask here.

They are the same if they have the same tool, validated arguments, caller, tenant, and plain values among the
dependencies that were given for them. Comparing what the model sent will not do: it may leave a default out, spell a
decimal two ways or list a set in another order. Nor will keeping the values, which may be secret and must be looked up
in SQL. So the values are written in one normal form, and a record stores a digest of that.
"""

import hashlib
import json
from collections.abc import Container, Mapping
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from operator import itemgetter
from pathlib import PurePath
from typing import Any
from uuid import UUID

from toolrail.errors import ToolError
from toolrail.execution.context import RunContext
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.journal.budgets import EXACT
from toolrail.journal.records import CallRecord, Identity
from toolrail.schema.validation.defaults import GeneratedDefaults, defaults_of, given_fields
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import is_secret_name

_PLAIN = str | int | float | Decimal | UUID | Enum
_NO_DEFAULT = object()

_defaults_of = lru_cache(maxsize=256)(defaults_of)
"""A call may hold thousands of objects of one class."""


def identify(
    tool: BoundTool, context: RunContext, sent: JsonObject, values: Mapping[str, Any], generated: GeneratedDefaults = ()
) -> Identity:
    """Work out the identity of a valid call. The caller is no part of it, since a record has that in the clear."""
    masked = tool.validator.masked(sent)
    secrets = {} if masked is sent else {name: value for name, value in sent.items() if masked[name] != value}
    arguments = _normal_form(tool, masked, values, secrets, {path[0] for path, _ in generated})
    action = _digest(f"{_name_among(context.root, tool)!r}{context.tenant!r}{arguments}")
    deps = {name: context.pinned.get(name, "") for name in tool.dependencies}
    return Identity(action, _slow_hash(secrets, salt=action) if secrets else "", deps)


def identify_arguments(tool: BoundTool, context: RunContext, arguments: object) -> Identity | None:
    """Work out the identity that a call with these arguments would have. None if they are not valid."""
    try:
        sent, values = tool.validator.check(arguments, [])
        return identify(tool, context, sent, values, tool.validator.generated_defaults(sent, values))
    except Exception:  # The user's own validator may raise anything. The pipeline reports that.
        return None


def identities_of(record: CallRecord, tool: BoundTool, context: RunContext) -> tuple[Identity | None, Identity | None]:
    """Give a record's identity as it was sent, and as it runs once approvers' edits are applied.

    If it has none, they are worked out from its arguments, as for a call of this tool in this context.
    """
    subject = record.subject
    if subject.identity:
        return subject.identity, subject.edited_identity or subject.identity
    if record.name != tool.name or subject.is_erased:
        return None, None
    as_sent = identify_arguments(tool, context, subject.sent)
    return as_sent, identify_arguments(tool, context, subject.sent | subject.edits) if subject.edits else as_sent


def same_arguments(tool: BoundTool, ours: JsonObject, theirs: JsonObject) -> bool:
    """Tell whether two sets of arguments come to the same values."""
    if canonical(ours) == canonical(theirs):
        return True
    try:
        one, other = (_normal_form(tool, data, tool.validator.values(data)) for data in (ours, theirs))
    except ToolError:
        return False
    return one == other


def pin(deps: Mapping[str, Any]) -> dict[str, str]:
    """Give a digest of each dependency that says whom or what a call is for. A credential has none: it may change."""
    plain = {name: value for name, value in deps.items() if isinstance(value, _PLAIN) and not is_secret_name(name)}
    return {name: _digest(str(value.value if isinstance(value, Enum) else value)) for name, value in plain.items()}


def changed_dependency(before: Mapping[str, str], pinned: Mapping[str, str]) -> str | None:
    """Name a dependency that was pinned otherwise before, where "" stands for not pinned. None if there is none."""
    return next((name for name, digest in before.items() if pinned.get(name, "") != digest), None)


def _name_among(root: ExecutorSettings, tool: BoundTool) -> str:
    """Name a tool so that an inner agent's other tool of the same name is told apart.

    Its module or its description would do that too, but a deploy may change those while it stays the same tool.
    """
    for place, namesake in enumerate(root.all_named(tool.name)):
        if namesake.tool.func == tool.tool.func:
            return f"{tool.name}/{place}" if place else tool.name
    return tool.name


def _normal_form(
    tool: BoundTool,
    sent: JsonObject,
    values: Mapping[str, Any],
    secrets: Container[str] = (),
    made: Container[Any] = (),
) -> str:
    """Write arguments as text that is equal for equal values. `made` names those in which a factory made a default.

    An argument that has its default is left out, so that a deploy which adds a parameter changes no identity.
    """
    parameters, defaults = tool.validator.schema.get("properties", {}), tool.tool.signature.defaults
    has_same_names = not tool.tool.builds_instance and all(name in parameters or name in sent for name in values)
    parts = {}
    for name, raw in sent.items():
        value = values[name] if has_same_names and name in values and name not in secrets else raw
        parameter = parameters.get(name)
        shown_default = parameter.get("default", _NO_DEFAULT) if isinstance(parameter, dict) else _NO_DEFAULT
        try:
            if not (_is_default(raw, shown_default) or _is_default(value, defaults.get(name, shown_default))):
                parts[name] = _write(_without_made(raw, value) if name in made else value)
        except (TypeError, ValueError):  # It is of a type whose equality only its author knows.
            parts[name] = _write(raw)
    return repr(sorted(parts.items()))


def _without_made(sent: Any, value: Any) -> Any:
    """Leave out of a value the defaults that factories have made, since they make others each time."""
    if getattr(value, "__pydantic_root_model__", False):
        return _without_made(sent, value.root)
    if isinstance(sent, list):
        is_in_step = isinstance(value, list | tuple) and len(value) == len(sent)
        return list(map(_without_made, sent, value)) if is_in_step else sent
    if not isinstance(sent, dict):
        return value
    kind: type = type(value)
    defaults = _defaults_of(kind)
    given = [
        (name, _without_made(raw, built))
        for name, raw, built in given_fields(sent, value)
        if not _is_default(built, defaults.get(name, _NO_DEFAULT))
    ]
    return [kind.__name__, sorted(given, key=itemgetter(0))]


def _simplify(value: Any) -> Any:
    """Take a value one step towards JSON, so that equal values end up equal."""
    if isinstance(value, Decimal):
        return str(EXACT.normalize(value))
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    if isinstance(value, date | time | timedelta | UUID | PurePath | bytes):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(map(_write, value))
    if hasattr(type(value), "model_fields") and hasattr(value, "model_extra"):
        return [_set_fields(value), value.model_extra]
    if is_dataclass(value):
        return _set_fields(value)
    raise TypeError


def _set_fields(instance: object) -> list[Any]:
    """Give an object's class, which tells the members of a union apart, and the fields that differ from defaults."""
    kind: type = type(instance)
    defaults = _defaults_of(kind)
    current = {name: getattr(instance, name) for name in defaults}
    return [kind.__name__, {name: value for name, value in current.items() if not _is_default(value, defaults[name])}]


def _is_default(value: object, default: object) -> bool:
    """A default is not validated, so it may be `0` for a decimal or `()` for a list."""
    if value is default:
        return True
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        value, default = list(value), list(default)
    if (value == default) is not True:
        return False
    # Python also takes True for 1, which a tool may not.
    return {type(value), type(default)} <= {int, float, Decimal} or _write(value) == _write(default)


_encode = json.JSONEncoder(sort_keys=True, default=_simplify).encode


def _write(value: Any) -> str:
    text = _encode(value)
    if ".0" not in text:
        return text
    return _encode(json.loads(text, parse_float=_whole_if_possible))


def _whole_if_possible(number: str) -> int | float:
    """Read 5.0 as 5, which it equals."""
    value = float(number)
    return int(value) if value.is_integer() else value


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _slow_hash(secrets: JsonObject, salt: str) -> str:
    """Hash secrets as passwords are hashed, so that guessing them from a journal is slow."""
    return hashlib.scrypt(canonical(secrets).encode(), salt=salt.encode(), n=2**12, r=8, p=1, dklen=16).hex()
