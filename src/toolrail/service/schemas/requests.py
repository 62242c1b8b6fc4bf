"""The bodies that clients send."""

from base64 import b64decode
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from toolrail.execution import MAX_REASON
from toolrail.media import File, Image
from toolrail.spec import JsonObject
from toolrail.utils.checks import require, require_name


class Given(BaseModel):
    """A request's body. A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Execution(Given):
    name: str
    arguments: JsonObject | str | None = Field(None, description="An object, or its text as a model sent it")


class Consent(Given):
    arguments: JsonObject | None = Field(None, description="New values for the parameters that may be edited")
    standing: bool = Field(
        False, description="Also approve the tool's later calls in this conversation (over MCP, for an hour)"
    )


class SwitchOrder(Given):
    tool: str = Field(description='Its name, or "*" for every write')
    tenant: str | None = Field(None, description="By default your own; with none, every tenant")
    reason: str = Field("", max_length=MAX_REASON, description="Needed to switch off. The model is told this")


class Denial(Given):
    reason: str = Field("", max_length=MAX_REASON, description="The model, or the caller, is told this")


class Settlement(Given):
    happened: bool = Field(description="False lets the call run again, unless `run` is false")
    run: bool = Field(True, description="Whether a call that did not happen is to run")
    output: Any = Field(None, description="If it happened, what it would have returned")

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        require(self.happened or self.output is None, "A call that did not happen has no output")
        return self


class Limits(Given):
    max_iterations: int | None = Field(None, ge=1, description="For the whole run")
    token_budget: int | None = Field(None, ge=1, description="For the whole run")
    cost_budget: float | None = Field(None, gt=0, lt=1e9, description="For the whole run, in US dollars")


class Delivery(Given):
    result: Any = Field(None, description="It must fit the tool's return annotation")
    error: Annotated[str, Field(min_length=1, max_length=2000)] | None = Field(
        None, description="Instead: the work failed, and took no effect"
    )

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        require(("result" in self.model_fields_set) != (self.error is not None), "Give either result or error")
        return self


class PlanAnswers(Given):
    """Calls are named by their keys, so that none is approved unseen. One that is in neither list keeps waiting."""

    approve: list[str] = Field([])
    deny: list[str] = Field([])
    reason: Annotated[str, Field(max_length=MAX_REASON)] = Field("", description="For the denied calls")


def _base64(text: str) -> str:
    require(b64decode("".join(text.split()), validate=True), "The file is empty")
    return text


def _printable(text: str) -> str:
    require_name("conversation", text)
    return text


class Upload(Given):
    media_type: str = Field("", pattern=r"^([\w.+-]+/[\w.+-]+(;[ -~]*)?)?$", max_length=200)
    data: Annotated[str, Field(min_length=1, description="Base64"), AfterValidator(_base64)]
    name: Annotated[str, Field(max_length=255)] | None = None

    def as_file(self) -> File:
        """Give the file. Browsers send no type for one whose extension they do not know."""
        kind = Image if self.media_type.startswith("image/") else File
        return kind(b64decode(self.data), self.media_type or "application/octet-stream", self.name)


class Chat(Given):
    message: str = Field("", description="It may be left out if there are attachments")
    attachments: list[Upload] = Field([], max_length=100)
    system_prompt: Annotated[str, Field(min_length=0)] | None = Field(None, description="Added to the agent's")
    conversation: Annotated[str, AfterValidator(_printable)] | None = Field(
        None, description="Continue your conversation of this id, or begin it"
    )
    previous_run_id: str | None = Field(None, description="Continue from the end of this run")
    stream: bool = Field(False, description="Answer with server-sent events")

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        require(self.message or self.attachments, "Give a message, or attachments")
        require(None in (self.conversation, self.previous_run_id), "Give conversation or previous_run_id, not both")
        return self

    @property
    def prompt(self) -> str | list[str | File]:
        files = [upload.as_file() for upload in self.attachments]
        if not files:
            return self.message
        return [self.message, *files] if self.message else [*files]
