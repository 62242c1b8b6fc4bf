"""What a server asks in the middle of a call: MCP's elicitation."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import mcp_types as types

from toolrail.errors import ToolError, ToolErrorType
from toolrail.runtime.backends import LOOP
from toolrail.spec import JsonObject


@dataclass(frozen=True)
class Question:
    """A form that a server wants a person to fill in."""

    server: str
    message: str
    schema: JsonObject
    """A JSON Schema of the answer: an object of plain values."""


FilledForm = Mapping[str, Any] | None
OnQuestion = Callable[[Question], FilledForm | Awaitable[FilledForm]]


class Questions:
    """This puts one server's questions to `on_question`, and turns those that nobody can answer into refusals."""

    def __init__(self, server: str, on_question: OnQuestion | None) -> None:
        self._server = server
        self._on_question = on_question

    def client_options(self) -> dict[str, Any]:
        if self._on_question is None:
            return {}
        forms = types.ElicitationCapability(form=types.FormElicitationCapability())
        return {"elicitation_callback": self._answer, "elicitation_capabilities": forms}

    async def refuse_unanswerable(self, message: Any, call_next: Any) -> Any:
        """Refuse, as the client's middleware, a call that needs such input. The server has not run it yet."""
        result = await call_next(message)
        if result.get("resultType") == "input_required":
            requests = types.InputRequiredResult.model_validate(result).input_requests or {}
            needs = [_need(request) for request in requests.values() if not self._can_answer(request)]
            if needs:
                text = f"The call did not run. The server first needs what cannot be given here: {' '.join(needs)}"
                raise ToolError(text, type=ToolErrorType.PERMISSION)
        return result

    def _can_answer(self, request: types.InputRequest) -> bool:
        return bool(self._on_question) and isinstance(request.params, types.ElicitRequestFormParams)

    async def _answer(self, _: object, request: types.ElicitRequestFormParams) -> types.ElicitResult:
        assert self._on_question
        question = Question(self._server, request.message, dict(request.requested_schema))
        answer = await LOOP.hook(self._on_question, question)
        if not isinstance(answer, Mapping):
            return types.ElicitResult(action="decline")
        fields = question.schema.get("properties", {})
        defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        return types.ElicitResult(action="accept", content=defaults | dict(answer))


def _need(request: types.InputRequest) -> str:
    if isinstance(request, types.ElicitRequest):
        return f"{request.params.message} {getattr(request.params, 'url', '')}".strip()
    return request.method
