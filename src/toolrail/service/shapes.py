"""The API's bodies, as its OpenAPI document describes them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolrail.agent.run import Status
from toolrail.calls import WaitsFor
from toolrail.spec import Effect, JsonObject


class Given(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Execution(Given):
    name: str
    arguments: JsonObject | str | None = Field(None, description="An object, or its text as a model sent it")


class Consent(Given):
    arguments: JsonObject | None = Field(None, description="New values for the parameters that may be edited")


class Denial(Given):
    reason: Annotated[str, Field(max_length=2000)] = Field("", description="The model, or the caller, is told this")


class Settlement(Given):
    happened: bool = Field(description="False lets the call run again, unless `run` is false")
    run: bool = Field(True, description="Whether a call that did not happen is to run")
    output: Any = Field(None, description="If it happened, what it would have returned")


class Error(BaseModel):
    detail: str
    type: str
    request_id: str | None = None
    key: str | None = None
    run_id: str | None = None
    outcome_unknown: bool = Field(False, description="The call may have taken effect")
    retry_after: float | None = None


class Health(BaseModel):
    status: Literal["healthy"]
    tools_count: int


class Readiness(BaseModel):
    status: Literal["ready", "unavailable"]
    checks: dict[str, bool]
    detail: str | None = None
    type: str | None = None


class Me(BaseModel):
    name: str
    admin: bool
    approve: bool | list[str] = Field(description="Whether it may decide calls, or the tools for which it may")
    model: str | None


class Definitions(BaseModel):
    tools: list[JsonObject]


class ToolLine(BaseModel):
    name: str
    description: str
    effect: Effect
    approval: Literal["never", "sometimes", "always"]


class Catalog(BaseModel):
    tools: list[ToolLine]


class ToolPage(ToolLine):
    parameters: JsonObject
    definitions: dict[str, JsonObject]
    findings: list[JsonObject]
    tokens: int


class Attachment(BaseModel):
    media_type: str
    data: str = Field(description="Base64")
    name: str | None


class Executed(BaseModel):
    result: Any
    repairs: list[str]
    media: list[Attachment]
    seconds: float
    key: str | None = Field(description="Set if the call is in the journal")


class Pending(BaseModel):
    key: str
    name: str
    arguments: JsonObject
    caller: str | None
    waits_for: WaitsFor
    call_key: str = Field(description="The key that the tool sees, which never changes")
    run_id: str | None
    summary: str
    note: str = Field(description="That it is a repeat, or why it is asked again")
    editable: list[str]
    people: int = Field(description="How many must approve")
    approved_by: list[str]
    expires_at: float | None
    tenant: str | None


class Waiting(BaseModel):
    status: Literal["pending"]
    detail: str
    key: str
    pending: list[Pending]


class InboxItem(Pending):
    created: float
    may_decide: bool


class Inbox(BaseModel):
    pending: list[InboxItem]
    total: int


class Call(BaseModel):
    key: str
    name: str
    arguments: JsonObject
    caller: str | None
    run_id: str | None
    state: Literal["waiting", "ready", "running", "deferred", "unknown", "done", "denied", "expired"]
    decided_by: str | None
    reason: str
    result: Any = Field(None, description="Of a finished call outside a run, for its own caller")
    media: list[Attachment] = []
    error: Error | None = None


class Decided(Call):
    applied: bool = Field(description="False if the same answer had been given before, by `decided_by`")


class RunSummary(BaseModel):
    run_id: str
    status: Status
    response: Any = Field(description="The answer; null unless the run completed")
    detail: str | None = Field(description="Why there is no answer")
    usage: dict[str, int]
    pending: list[Pending]


class RunLine(BaseModel):
    run_id: str
    status: Status
    caller: str | None
    title: str
    created: float
    updated: float


class RunPage(RunSummary, RunLine):
    events: list[JsonObject]
    calls: list[Call] = Field(description="The calls that the journal recorded, with who decided each")


class RunList(BaseModel):
    runs: list[RunLine]
    next: str | None = Field(description="Pass it as `after` for the next page")


def errors(*statuses: int) -> dict[int | str, JsonObject]:
    return {status: {"model": Error} for status in statuses}
