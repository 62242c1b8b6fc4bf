"""The API's bodies, as its OpenAPI document describes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolrail.agent.run import Status
from toolrail.calls import WaitsFor
from toolrail.execution.review.decisions import MAX_REASON
from toolrail.service.schemas.outcomes import OutcomeStatus
from toolrail.spec import Effect, JsonObject
from toolrail.utils.checks import require


class Given(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Execution(Given):
    name: str
    arguments: JsonObject | str | None = Field(None, description="An object, or its text as a model sent it")


class Consent(Given):
    arguments: JsonObject | None = Field(None, description="New values for the parameters that may be edited")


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


class Delivery(Given):
    result: Any = Field(None, description="It must fit the tool's return annotation")
    error: Annotated[str, Field(min_length=1, max_length=2000)] | None = Field(
        None, description="Instead: the work failed, and took no effect"
    )

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        require(("result" in self.model_fields_set) != (self.error is not None), "Give either result or error")
        return self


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
    checks: dict[str, bool] | None = Field(None, description="Only for a key")
    detail: str | None = None
    type: str | None = None


class ResourceMetadata(BaseModel):
    resource: str
    authorization_servers: list[str]
    bearer_methods_supported: list[str] = ["header"]


class Me(BaseModel):
    name: str
    tenant: str | None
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
    edited: JsonObject = Field({}, description="The arguments that an approver changed, as the call ran with them")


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


class BudgetLine(BaseModel):
    """The amounts are decimals, as text."""

    label: str
    amount: str
    left: str = Field(description="Before this call")
    limit: str


class InboxItem(Pending):
    parent: str | None = Field(description="The call that made this one")
    plan: str | None = Field(description="The key of the plan that it is part of")
    created: float
    request: str | None = Field(description="The message that started its run")
    budgets: list[BudgetLine]
    edit_schema: JsonObject | None = Field(description="The JSON Schema of the editable parameters")
    may_decide: bool
    may_approve: bool = Field(description="False too once you have, or if you asked and another must approve")
    may_answer: bool


class Inbox(BaseModel):
    pending: list[InboxItem]
    total: int


class CallOutcome(BaseModel):
    status: OutcomeStatus
    text: str = Field(description="A sentence for people")


class CallDecision(BaseModel):
    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float
    reason: str
    arguments: JsonObject | None = Field(description="As they then were; null once the audit has been pruned")
    before: JsonObject | None = Field(description="The arguments before an edit")
    happened: bool | None = Field(description="What a settlement says")


class Call(BaseModel):
    key: str = Field(description="Names its latest request")
    call_key: str
    name: str
    arguments: JsonObject
    summary: str
    caller: str | None
    tenant: str | None
    run_id: str | None
    parent: str | None
    plan: str | None
    created: float
    updated: float
    state: Literal["waiting", "ready", "running", "deferred", "unknown", "done", "denied", "expired"]
    outcome: CallOutcome
    can_undo: bool = Field(description="Whether its tool has `undo`")
    decided_by: str | None
    reason: str
    decisions: list[CallDecision]


class CallPage(Call):
    request: str | None = Field(description="The message that started its run")
    pending: InboxItem | None
    result: Any = Field(None, description="Of a finished call outside a run, for its own caller")
    media: list[Attachment] = []
    error: Error | None = None


class CallList(BaseModel):
    calls: list[Call]
    next: str | None = Field(description="Pass it as `after` for the next page")


class Decided(Call):
    applied: bool = Field(description="False if the same answer had been given before, by `decided_by`")
    resumes: bool = Field(description="False if this service cannot act on it now, and its own program or caller must")


class Conflict(Error):
    applied: Literal[False]
    decided_by: str | None
    call: Call


class AuditLine(BaseModel):
    id: int
    at: str = Field(description="ISO 8601")
    type: str
    key: str
    name: str
    by: str | None
    caller: str | None
    tenant: str | None
    run_id: str | None
    arguments: JsonObject
    details: JsonObject


class Audit(BaseModel):
    events: list[AuditLine]
    next: int | None = Field(description="Pass it as `after` for the next page")


class RunSummary(BaseModel):
    run_id: str
    status: Status
    response: Any = Field(description="The answer; null unless the run completed")
    detail: str | None = Field(description="Why there is no answer")
    usage: dict[str, int]
    cost: str | None = Field(description="A decimal in US dollars; null where a price is unknown")
    pending: list[Pending]


class RunLine(BaseModel):
    run_id: str
    status: Status
    caller: str | None
    tenant: str | None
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
