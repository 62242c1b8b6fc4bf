"""A validated final answer. It is asked for as a tool call, which every provider can make."""

import logging
from typing import Any

from pydantic_core import from_json, to_json

from toolrail.errors import ToolError
from toolrail.schema.signatures.signature import is_model
from toolrail.schema.validation.parse import invalid
from toolrail.tools.tool import Tool

log = logging.getLogger("toolrail")

NAME = "final_answer"
_DESCRIPTION = "Give your final answer. Call this alone, once the work is done."


class TypedAnswer:
    def __init__(self, output_type: Any) -> None:
        def final_answer(answer: Any) -> None: ...

        final_answer.__annotations__["answer"] = output_type
        self._is_wrapped = not is_model(output_type) or "root" in getattr(output_type, "model_fields", ())
        self.tool = Tool(final_answer if self._is_wrapped else output_type, NAME, policy={"effect": "read"})
        self.tool = self.tool.replace(description=f"{_DESCRIPTION} {self.tool.description}".strip())

    def check(self, arguments: object, repairs: list[str]) -> str:
        """The answer as JSON text, for `parse`. Raises `ToolError`."""
        try:
            return to_json(self.tool.signature.validator.check(arguments, repairs)[0]).decode()
        except ToolError:
            raise
        except Exception as error:  # From a validator of the user's. As with a tool, its text stays in the log.
            log.exception("The check of a final answer failed.")
            raise invalid(f"The check of this answer failed with {type(error).__name__}.") from error

    def check_text(self, text: str) -> str:
        """For a model that wrote the answer in place of calling the tool."""
        try:
            return self.check(text, [])
        except ToolError as error:
            if not self._is_wrapped:
                raise
            try:
                return self.check({"answer": from_json(text)}, [])
            except ValueError:
                raise error from None

    def parse(self, text: str) -> Any:
        values: Any = self.tool.signature.validator.check(text, [])[1]
        return values["answer"] if self._is_wrapped else values.instance
