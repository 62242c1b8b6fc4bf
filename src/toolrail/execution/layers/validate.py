"""Refuses a call whose tool or arguments are wrong, and turns what the inner layers raise into a result."""

from toolrail.errors import ToolError, ToolErrorType
from toolrail.execution.call import Call, Outcome
from toolrail.execution.context import INTERRUPTIONS
from toolrail.execution.durability.attempt import Attempt, Handler
from toolrail.execution.failures import to_tool_error
from toolrail.execution.identity import identify
from toolrail.execution.settings import BoundTool
from toolrail.schema.validation.defaults import completed
from toolrail.utils.checks import close_names, nearest

_SEND_AGAIN = "Nothing ran. Send the call again under the right name, with the same arguments"


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    validator, name, is_known = tool.validator, tool.name, tool.is_known
    makes_defaults, has_secrets = bool(validator.factory_fields), validator.has_secrets

    async def validate(call: Call, attempt: Attempt) -> Outcome:
        repairs: list[str] = []
        try:
            allowed = call.context.allowed
            if not is_known or (allowed is not None and name not in allowed):
                raise _not_found(call)
            sent, values = validator.check(call.request.arguments, repairs)
            if has_secrets:
                validator.refuse_masks(sent)
            generated = validator.generated_defaults(sent, values) if makes_defaults else ()
            arguments = completed(sent, generated) if generated else sent
            identity = identify(tool, call.context, sent, values, generated) if call.is_recorded else None
            call = call.validated(sent, generated, arguments, values, repairs, identity)
            attempt.accept(call)
            return await inner(call, attempt)
        except INTERRUPTIONS:
            raise
        except Exception as exception:
            result = call._replace(repairs=repairs).failed(
                to_tool_error(call, exception, may_have_run=attempt.has_started)
            )
            if attempt.has_started and not attempt.result:
                return attempt.end_try(result)
            return attempt.keep_unknown_outcome(result)

    return validate


def _not_found(call: Call) -> ToolError:
    allowed, name, settings = call.context.allowed, call.request.name, call.tool.settings
    names = [known for known in settings.registry.by_name if allowed is None or known in allowed]
    message = f"There is no tool named {name[:100]!r}. {nearest(name, names)}"
    if names:
        # Only the tool that was meant knows which of the arguments are secret.
        meant = close_names(name, names)
        arguments = len(meant) == 1 and settings.bind(meant[0]).validator.outline(call.request.arguments)
        message += f" {_SEND_AGAIN}: {arguments}" if arguments else f" {_SEND_AGAIN}."
    return ToolError(message, type=ToolErrorType.NOT_FOUND, recoverable=True)
