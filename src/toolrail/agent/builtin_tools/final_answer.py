"""A validated final answer. It is asked for as a tool call, which every provider can make."""

import logging
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import Call
from toolrail.execution.durability.attempt import Attempt
from toolrail.execution.settings import CompositeTool
from toolrail.schema.signatures.signature import is_model
from toolrail.schema.validation.parse import invalid
from toolrail.utils.digits import exact_json

log = logging.getLogger("toolrail")

NAME = "final_answer"
_DESCRIPTION = "Give your final answer. Call this alone, once the work is done."


class TypedAnswer:
    def __init__(self, output_type: Any) -> None:
        def final_answer(answer: Any) -> None: ...

        final_answer.__annotations__["answer"] = output_type
        self._is_wrapped = not is_model(output_type) or "root" in getattr(output_type, "model_fields", ())
        tool = CompositeTool(
            final_answer if self._is_wrapped else output_type, _accept, NAME, policy={"effect": "read"}
        )
        self.tool = tool.replace(description=f"{_DESCRIPTION} {tool.description}".strip())

    @staticmethod
    def text_of(call: Call) -> str:
        """Give the answer of an accepted call as JSON text, for `parse`."""
        return to_json(call.sent).decode()

    def check_text(self, text: str) -> str:
        """Check an answer that the model wrote in place of calling the tool. Raises `ToolError`."""
        try:
            return self._check(text)
        except ToolError as error:
            if not self._is_wrapped:
                raise
            try:
                return self._check(exact_json({"answer": from_json(text.encode(), float_mode="decimal")}))
            except ValueError:
                raise error from None

    def parse(self, text: str) -> Any:
        values: Any = self.tool.signature.validator.check(text, [])[1]
        return values["answer"] if self._is_wrapped else values.instance

    def _check(self, arguments: object) -> str:
        try:
            return to_json(self.tool.signature.validator.check(arguments, [])[0]).decode()
        except ToolError:
            raise
        except Exception as error:  # From a validator of the user's. As with a tool, its text stays in the log.
            log.exception("The check of a final answer failed.")
            raise invalid(f"The check of this answer failed with {type(error).__name__}.") from error


async def _accept(call: Call, attempt: Attempt) -> ToolResult:
    return call.succeeded("Accepted.")
