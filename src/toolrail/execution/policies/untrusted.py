"""Text from outsiders cannot, by itself, cause a write or carry data out.

Once a conversation is exposed, any call may be an outsider's idea. Asking a person about each would stop the ordinary
work too. So this policy goes by the arguments: a reply to the sender has a `to` that a trusted field supplied, and a
mail to a stranger has not. `knowledge.py` keeps what came from where.

The invariant is that only a trusted source makes a value known. A trusted tool repeats what it is asked, so its result
counts only if its own arguments were known. Scripts, inner agents and errors may say anything, and never count.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from toolrail.calls import ToolResult
from toolrail.errors import Denied, ToolError, ToolErrorType
from toolrail.execution.call import Call
from toolrail.execution.context import RunContext
from toolrail.execution.knowledge import Exposure, Knowledge, values_in
from toolrail.execution.policies.approval import ask_predicate
from toolrail.execution.policies.contract import ALLOW, Ask, Policy, Refuse, Ruling, State
from toolrail.execution.settings import BoundTool, has_untrusted_tools
from toolrail.journal.serialization import output_of, stored_output
from toolrail.schema.shapes import Shape, item_shapes, member_shapes
from toolrail.schema.validation.validator import Validator
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject
from toolrail.tools.policies import Approval, Known


class UntrustedText(Policy):
    def applies_to(self, tool: BoundTool) -> bool:
        return not tool.is_composite  # What a script or an agent does is checked call by call.

    def is_in_force(self, context: RunContext) -> bool:
        return context.watch is not None

    def needs_record(self, tool: BoundTool) -> bool:
        return bool(tool.options.untrusted)  # So that a `history=` with this call in it finds its conversation.

    def can_ask(self, tool: BoundTool) -> bool:
        is_declared = tool.options.after_untrusted is not None
        return _is_guarded(tool) and (is_declared or tool.settings.derive(has_untrusted_tools))

    async def check(self, call: Call, state: State) -> Ruling:
        if not _is_guarded(call.tool):
            return ALLOW
        knowledge = _knowledge_of(call)
        exposure: Exposure | None = await call.in_store(knowledge.exposure)
        if exposure is None or (call.tool.is_read and _was_chosen_before(call, exposure)):
            return ALLOW
        rule = call.tool.options.after_untrusted
        doubtful: list[str] = await call.in_store(_doubtful_arguments, call, knowledge)
        if callable(rule):
            is_allowed = await ask_predicate(Approval(when=rule), call) is True
        else:
            is_allowed = not doubtful and (isinstance(rule, Known) or (rule is None and call.tool.is_read))
        return ALLOW if is_allowed else _ask(call, exposure, doubtful)

    async def prepare(self, call: Call) -> None:
        is_undo = call.parent and call.key.is_undo_of(call.parent)  # No model has chosen its arguments.
        if not (call.tool.is_read or is_undo):  # Another call may read what it stores before it has a result.
            await call.in_store(_plant, call)

    async def remember(self, call: Call, result: ToolResult, state: State) -> None:
        has_run = not result.error or bool(state.record and state.record.claim) or not call.is_recorded
        if has_run:
            await call.in_store(_take_in, call, result)


class UnwatchedText(Policy):
    """Refuses an untrusted tool that was added, as by an MCP server, to a run which had none and so keeps no track."""

    def applies_to(self, tool: BoundTool) -> bool:
        return bool(tool.options.untrusted)

    def is_in_force(self, context: RunContext) -> bool:
        return context.watch is None and bool(context.run_id or context.scope)

    async def check(self, call: Call, state: State) -> Ruling:
        problem = f"Not run: {call.name} reads outsiders' text and was only just added. Use it in the next message."
        return Refuse(call.failed(ToolError(problem, type=ToolErrorType.PERMISSION)))


def plant_arguments(knowledge: Knowledge, tool: BoundTool, sent: JsonObject) -> None:
    """Note what an outsider may have chosen for a write, except a secret, which could be guessed from its digest."""
    knowledge.plant(unknown_values(knowledge, tool, tool.validator.masked(sent)))


def unknown_values(knowledge: Knowledge, tool: BoundTool, sent: JsonObject) -> list[Any]:
    """List the values in a call's arguments that neither a trusted source nor the schema has supplied."""
    return knowledge.unknown(_values(sent, [_shape_of(tool.validator)]))


def take_in_output(
    knowledge: Knowledge,
    tool: BoundTool,
    output: Any,
    steered_by: Sequence[Any],
    spellings: Sequence[Sequence[str]] = (),
) -> None:
    """Learn from a call's output as JSON.

    `steered_by` has those of the call's values that an outsider may have chosen. `spellings` are those of the result's
    details, which a history lacks.
    """
    if not steered_by:
        knowledge.learn_values(_trusted_part(tool, output, spellings))
    if not knowledge.unseen(steered_by):
        knowledge.see(values_in(output))


def _trusted_part(tool: BoundTool, output: Any, spellings: Sequence[Sequence[str]]) -> list[Any]:
    """An untrusted field that is not found may be there under another name, so outsiders may have written it all."""
    fields = tool.options.untrusted
    if fields is True:
        return []
    if not fields:
        inside = output_of(output, is_json=True) if isinstance(output, str) else None  # Many tools give JSON as text.
        return list(values_in([output, inside]))
    if set(fields) != {name for name, _ in spellings}:
        return list(_values_beside(fields, output))
    keys = set(_keys_in(output))
    found = {name for name, key in spellings if key in keys}
    declared = {name for node in nodes(tool.tool.signature.output_schema or {}) for name in node.get("properties", ())}
    may_be_absent = declared if keys <= declared else set()  # The return type accounts for every key.
    if not found or set(fields) - found - may_be_absent:
        return []
    return list(values_in(output, {key for _, key in spellings}))


def _values_beside(fields: Sequence[str], output: Any) -> Iterator[Any]:
    """Give what JSON alone can vouch for: the plain values of an outermost object that shows all of `fields`.

    Any other object may have one of them under an alias, or be a part of one.
    """
    for each in output if isinstance(output, list) else [output]:
        if isinstance(each, dict) and each.keys() >= set(fields):
            yield from values_in({key: item for key, item in each.items() if not set(_keys_in(item))}, fields)


def _keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys_in(item)


def _is_guarded(tool: BoundTool) -> bool:
    """An untrusted read reaches outsiders, so it can carry data out in its arguments. A trusted one cannot."""
    rule = tool.options.after_untrusted
    if rule is None:
        return not tool.is_read or bool(tool.options.untrusted)
    return rule != "allow"


def _knowledge_of(call: Call) -> Knowledge:
    knowledge = call.context.knowledge
    assert knowledge
    return knowledge


def _was_chosen_before(call: Call, exposure: Exposure) -> bool:
    """A model chooses all the calls of a turn before it reads any of their results. A script does not."""
    return bool(call.context.run_id and not call.parent and call.key.is_beside(exposure.key))


def _doubtful_arguments(call: Call, knowledge: Knowledge) -> list[str]:
    """Name the arguments that the tool's rule is about, and that no trusted source has supplied."""
    rule, shapes = call.tool.options.after_untrusted, [_shape_of(call.tool.validator)]
    if isinstance(rule, Known):
        named = (name for name in rule.names if name in call.sent)
        return [name for name in named if knowledge.unknown(_values({name: call.sent[name]}, shapes, every=True))]
    lacking = knowledge.unseen if rule is None and call.tool.is_read else knowledge.unknown
    return [name for name, value in call.sent.items() if lacking(_values({name: value}, shapes))]


@lru_cache(1024)
def _shape_of(validator: Validator) -> Shape:
    return Shape(validator.schema, validator.schema)


def _values(value: Any, shapes: Sequence[Shape], *, every: bool = False) -> Iterator[Any]:
    """Give the plain values in arguments, and the keys that the schema does not name.

    Unless `every` is set, those that the schema offers at their own place are left out, since a choice among those
    says next to nothing. One parameter's default is no offer for another, where it could be anybody's id.
    """
    forms = [form for shape in shapes for form in shape.forms]
    if isinstance(value, Mapping):
        for name, item in value.items():
            if not any(name in form.properties for form in forms):
                yield name
            yield from _values(item, member_shapes(forms, name), every=every)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, item_shapes(forms, index), every=every)
    elif value is not None and (every or not _is_offered(value, shapes)):
        yield value


def _is_offered(value: Any, shapes: Sequence[Shape]) -> bool:
    defaults = [shape.node.get("default") for shape in shapes if isinstance(shape.node, Mapping)]
    choices = [choice for shape in shapes for form in shape.forms for choice in form.choices or ()]
    return isinstance(value, bool) or value in defaults or value in choices


def _ask(call: Call, exposure: Exposure, doubtful: Sequence[str]) -> Ask:
    reason = f"The conversation has read text from outsiders, in {exposure.source}."
    if doubtful:
        reason += f" Not known from the user or a trusted tool: {', '.join(name[:100] for name in doubtful[:20])}."
    advice = "Use values that the user or a trusted tool has given, or tell the user what you would like to do."
    refusal = Denied(f"Not run: it needs a person's approval, and nobody can be asked. {reason} {advice}")
    return Ask(reason, otherwise=Refuse(call.failed(refusal)), unknown=doubtful)


def _may_be_steered(call: Call, knowledge: Knowledge) -> bool:
    exposure = knowledge.exposure()
    return exposure is not None and not _was_chosen_before(call, exposure)


def _plant(call: Call) -> None:
    knowledge = _knowledge_of(call)
    if _may_be_steered(call, knowledge):
        plant_arguments(knowledge, call.tool, call.sent)


def _take_in(call: Call, result: ToolResult) -> None:
    """Exposure is stored last. If the process dies before that, the call's replay comes here again."""
    knowledge = _knowledge_of(call)
    if not result.error:
        steered_by = unknown_values(knowledge, call.tool, call.sent) if _may_be_steered(call, knowledge) else []
        # The stored output is what the model reads, so without what middleware took out.
        take_in_output(knowledge, call.tool, stored_output(result), steered_by, result.details.spellings)
    if call.tool.options.untrusted:
        knowledge.expose(f"a result of {call.name}", call.key)
