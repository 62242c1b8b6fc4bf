"""When two calls are the same call. Keys, approvals, repeats, caches and MCP all ask here.

They are the same if they have the same tool, validated arguments, caller, tenant, and plain values among the
dependencies that were given for them. Keeping the arguments will not do, since they may be secret and must be looked up
in SQL. So they are written in a normal form, and a record stores a digest of that.

Two parts of the arguments have no one normal form, so they are kept apart, as *aspects*. A field that a factory fills
is the same if both calls leave it out, but also if one names the very date or id that the other was given. And a
class's name tells the members of a union apart, but a deploy may change it.
"""

import hashlib
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from toolrail.errors import ToolError
from toolrail.execution.context import RunContext
from toolrail.execution.settings import BoundTool, ExecutorSettings
from toolrail.journal.records import CallRecord
from toolrail.journal.subjects import Identity
from toolrail.schema.validation.defaults import GeneratedDefaults, completed
from toolrail.schema.validation.normal_form import Detail, NormalForm
from toolrail.schema.validation.parse import canonical
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK, is_secret_name

_PLAIN = str | int | float | Decimal | UUID | Enum
_CLASSES = ""
"""The name of the aspect that holds the names of classes. No field has it."""


def identify(
    tool: BoundTool, context: RunContext, sent: JsonObject, values: dict[str, Any], generated: GeneratedDefaults = ()
) -> Identity:
    """Work out the identity of a valid call. The caller is no part of it, since a record has that in the clear."""
    masked = tool.validator.masked(sent)
    secrets = [] if masked is sent else _secrets_in(sent, masked)
    arguments = _normal_form(tool, masked, values, Detail(without=tool.validator.factory_fields, names_classes=False))
    action = _digest(f"{name_among(context.root, tool)!r}{context.tenant!r}{arguments.text}")
    deps = {name: context.pinned.get(name, "") for name in tool.dependencies}
    readings = [masked, tool.validator.masked(completed(sent, generated))] if generated else [masked]
    aspects = _aspects(tool, readings, values)
    return Identity(action, _slow_hash(secrets, salt=action) if secrets else "", deps, arguments.nulls, aspects)


def identify_arguments(
    tool: BoundTool, context: RunContext, arguments: object, generated: GeneratedDefaults = ()
) -> Identity | None:
    """Work out the identity that a call with these arguments would have. None if they are not valid."""
    try:
        sent, values = tool.validator.check(arguments, [])
        if generated:
            values = tool.validator.values(completed(sent, generated))
        return identify(tool, context, sent, values, generated)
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
    as_sent = identify_arguments(tool, context, subject.sent, subject.generated)
    if not subject.edits:
        return as_sent, as_sent
    return as_sent, identify_arguments(tool, context, subject.sent | subject.edits, subject.generated)


def same_arguments(tool: BoundTool, ours: JsonObject, theirs: JsonObject) -> bool:
    """Tell whether two sets of arguments come to the same values, with the same fields sent as `null`."""
    if canonical(ours) == canonical(theirs):
        return True
    try:
        one, other = (_normal_form(tool, data, tool.validator.values(data), Detail()) for data in (ours, theirs))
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


def name_among(root: ExecutorSettings, tool: BoundTool) -> str:
    """Name a tool so that an inner agent's other tool of the same name is told apart.

    Its module or its description would do that too, but a deploy may change those while it stays the same tool.
    """
    for place, namesake in enumerate(root.all_named(tool.name)):
        if namesake.tool.func == tool.tool.func:
            return f"{tool.name}/{place}" if place else tool.name
    return tool.name


def _aspects(tool: BoundTool, readings: list[JsonObject], values: dict[str, Any]) -> dict[str, list[str]]:
    """Digest each aspect in each reading of the arguments: as they were sent, and with what factories have made."""
    fields = tool.validator.factory_fields
    names = [*fields, _CLASSES] if tool.validator.has_classes else fields
    aspects = {}
    for name in names:
        detail = Detail(without=fields - {name})
        texts = [_normal_form(tool, reading, values, detail).text for reading in readings]
        texts.append(canonical(readings[0]))  # The same JSON is the same call, whatever a deploy has renamed.
        aspects[name] = list(map(_digest, texts))
    return aspects


def _normal_form(tool: BoundTool, sent: JsonObject, values: dict[str, Any], detail: Detail) -> NormalForm:
    return tool.validator.normal_form(sent, values, tool.tool.signature.defaults, detail)


def _secrets_in(sent: Any, masked: Any) -> list[Any]:
    """List what the masks stand for, in an order that does not depend on how the call was written."""
    if isinstance(masked, dict):
        return [secret for key in sorted(masked) for secret in _secrets_in(sent[key], masked[key])]
    if isinstance(masked, list):
        return [secret for pair in zip(sent, masked, strict=True) for secret in _secrets_in(*pair)]
    return [sent] if masked == MASK else []


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _slow_hash(secrets: list[Any], salt: str) -> str:
    """Hash secrets as passwords are hashed, so that guessing them from a journal is slow."""
    return hashlib.scrypt(canonical({"": secrets}).encode(), salt=salt.encode(), n=2**12, r=8, p=1, dklen=16).hex()
