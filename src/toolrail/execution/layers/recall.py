"""Restores what a call's record adds to its arguments: the defaults that factories made, and approvers' edits.

It comes before middleware, so that an edit passes every check that the model's own arguments do.
"""

from toolrail.calls import ToolResult
from toolrail.execution import recording
from toolrail.execution.call import Call, Handler, Outcome, with_note
from toolrail.execution.settings import BoundTool
from toolrail.journal.records import CallRecord
from toolrail.rendering import as_json, clip


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    approval = tool.options.approve
    is_editable = bool(approval and approval.editable)
    if not (tool.is_tracked and (is_editable or tool.validator.makes_defaults)):
        return inner

    async def recall(call: Call) -> Outcome:
        while call.is_recorded and (is_editable or call.generated):
            record = await recording.read(call)
            if not (record and recording.has_same_origin(call, record)):
                record = None
            try:
                outcome = await inner(_restored(call, record) if record else call)
            except recording.EditConflict:
                continue
            if record and record.subject.edits and isinstance(outcome, ToolResult):
                return with_note(outcome, _describe_edits(record))
            return outcome
        return await inner(call)

    return recall


def _restored(call: Call, record: CallRecord) -> Call:
    subject = record.subject
    generated = subject.generated if subject.definition == call.tool.definition else ()
    if not (generated or subject.edits):
        return call
    restored = call.with_changes(generated=generated or call.generated, edits=subject.edits)
    return restored.with_arguments(call.sent | subject.edits)


def _describe_edits(record: CallRecord) -> str:
    changed = {name: record.subject.shown.get(name) for name in record.subject.edits}
    return f"Note: a person changed these arguments, and the call used their values: {clip(as_json(changed), 2000)}"
