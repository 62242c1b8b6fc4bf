"""Wording a request for approval: what the call does, and anything else that the person should know."""

import logging
from collections.abc import Mapping
from typing import Any

from toolrail.execution import recording
from toolrail.execution.call import Call
from toolrail.execution.settings import BoundTool, digest
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord, Terms
from toolrail.rendering import clip
from toolrail.schema.validation.parse import canonical
from toolrail.tools.policies import Approval

log = logging.getLogger("toolrail")

MAX_SUMMARY = 2000


def new_request(call: Call, policy: Approval) -> lifecycle.Requested:
    record = call.attempt.record
    notes = [record and record.terms and reason_to_ask_again(call, policy, record), _repeat_warning(call)]
    if policy.not_caller and call.context.caller is None:
        notes.append("Its caller has no name, so anybody who gives one can approve it.")
    terms = Terms(
        policy.people,
        policy.not_caller,
        [] if call.attempt.resends else list(policy.editable),  # One key cannot stand for two amounts.
        summarize(call.tool, call.fresh_values()),
        " ".join(note for note in notes if isinstance(note, str) and note),
        _outline(call.tool),
        sorted({*call.tool.tool.signature.injected, *call.tool.needs}.intersection(call.context.given)),
    )
    expires_at = policy.expires and call.context.storage.now() + policy.expires
    return lifecycle.Requested(recording.subject_of(call), terms, expires_at, call.charges)


def reason_to_ask_again(call: Call, policy: Approval, record: CallRecord) -> str | None:
    """Say why the answers to the record's request do not count for this call. None if they do."""
    terms = record.terms or Terms()
    if record.subject.definition != call.tool.definition:
        before, now = terms.outline, _outline(call.tool)
        changed = [part for part in {**before, **now} if before and before.get(part) != now.get(part)]
        return f"Asked again, because the tool's definition has changed{': ' * bool(changed)}{', '.join(changed)}."
    if not recording.has_same_arguments(call, record):
        return "Asked again, because the arguments are no longer those that were shown."
    if policy.people > terms.people or policy.not_caller > terms.not_caller:
        return "Asked again, because the rule for who must approve has changed."
    return None


def summarize(tool: BoundTool, values: Mapping[str, Any]) -> str:
    """Give what the tool's `describe` says. If that fails, the person still sees the arguments."""
    try:
        return clip(str(tool.options.describe(values)), MAX_SUMMARY) if tool.options.describe else ""
    except Exception:
        log.exception("The describe function of %r failed.", tool.name)
        return ""


def _repeat_warning(call: Call) -> str | None:
    if call.is_repeat:
        return "This is a repeat: an identical call has just succeeded in this run."
    if not call.tool.is_tracked:
        return None
    first = call.context.history.requests.setdefault((call.name, canonical(call.arguments)), call.identity)
    return None if first == call.identity else "This is a repeat: an identical call was asked for in this run."


def _outline(tool: BoundTool) -> dict[str, str]:
    spec = tool.tool.spec
    schema = dict(spec.parameters)
    required = schema.pop("required", ())
    parts = {f"the parameter {name}": [node, name in required] for name, node in schema.pop("properties", {}).items()}
    parts |= {"its description": [spec.description], "its effect": [spec.effect], "its nested types": [schema]}
    return {part: digest({"": value})[:8] for part, value in parts.items()}
