"""The bodies that the API answers with. Routes return these, and its OpenAPI document is made from them."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, model_validator

from toolrail.agent import Status
from toolrail.calls import WaitsFor
from toolrail.spec import Effect, JsonObject
from toolrail.utils.escaping import well_formed

OutcomeStatus = Literal[
    "waiting",
    "approved",
    "running",
    "awaiting_result",
    "unknown",
    "succeeded",
    "failed",
    "refused",
    "denied",
    "expired",
    "cancelled",
    "not_happened",
]

Amount = Annotated[Decimal, PlainSerializer(lambda amount: f"{amount:f}", str)]
"""A decimal, written as text with every digit and no exponent."""


class Shown(BaseModel):
    """A response's body, or a part of one."""

    model_config = ConfigDict(from_attributes=True)

    @classmethod
    def of(cls, source: object, **given: Any) -> Self:
        """Build it from `given`, and take each other field from the attribute of `source` that has its name."""
        names = cls.model_fields.keys() - given.keys()
        return cls(**{name: getattr(source, name) for name in names}, **given)

    @model_validator(mode="before")
    @classmethod
    def _mend_text(cls, fields: Any) -> Any:
        """Replace lone surrogates, since half a character in one call would make a whole page fail to encode."""
        if not isinstance(fields, dict):
            return fields
        return {name: value and well_formed(value) for name, value in fields.items()}


class Error(Shown):
    detail: str
    summary: str | None = Field(None, description="`detail` for a person, where that has advice for a model")
    type: str
    request_id: str | None = None
    key: str | None = None
    run_id: str | None = None
    outcome_unknown: bool = Field(False, description="The call may have taken effect")
    retry_after: float | None = None


class Health(Shown):
    status: Literal["healthy"]
    tools_count: int


class Readiness(Shown):
    status: Literal["ready", "unavailable"]
    checks: dict[str, bool] | None = Field(None, description="Only for a key")
    detail: str | None = None
    type: str | None = None


class ResourceMetadata(Shown):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None
    bearer_methods_supported: list[str] = ["header"]


class Me(Shown):
    name: str
    tenant: str | None
    admin: bool
    approve: bool | list[str] = Field(description="Whether it may decide calls, or the tools for which it may")
    model: str | None
    max_file_bytes: int = Field(description="How large the files of one message may be, together")


class Definitions(Shown):
    tools: list[JsonObject]


class ToolLine(Shown):
    name: str
    description: str
    effect: Effect
    approval: Literal["never", "sometimes", "always"]


class Catalog(Shown):
    tools: list[ToolLine]


class ToolPage(ToolLine):
    parameters: JsonObject
    definitions: dict[str, JsonObject]
    findings: list[JsonObject]
    switched_off: str | None = Field(description="The reason, if an operator has switched it off")
    tokens: int | None = Field(description="Null if no format can describe it")


class Attachment(Shown):
    media_type: str
    data: str = Field(description="Base64")
    name: str | None


class Executed(Shown):
    result: Any
    repairs: list[str]
    media: list[Attachment]
    seconds: float
    key: str | None = Field(description="Set if the call is in the journal")
    edited: JsonObject = Field({}, description="The arguments that an approver changed, as the call ran with them")


class Pending(Shown):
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
    allows_standing: bool = Field(False, description="Whether it may be approved with `standing`")


class Waiting(Shown):
    status: Literal["pending"]
    detail: str
    key: str
    pending: list[Pending]


class BudgetLine(Shown):
    label: str
    amount: Amount
    left: Amount = Field(description="Before this call")
    limit: Amount


class InboxItem(Pending):
    parent: str | None = Field(description="The call that made this one")
    plan: str | None = Field(description="The key of the plan that it is part of")
    created: float
    request: str | None = Field(description="The message that started its run")
    unknown_arguments: list[str] = Field(description="After untrusted text, those that no trusted source supplied")
    budgets: list[BudgetLine]
    edit_schema: JsonObject | None = Field(description="The JSON Schema of the editable parameters")
    result_schema: JsonObject | None = Field(description="The JSON Schema of its result, if a person is to give that")
    may_decide: bool
    may_approve: bool = Field(description="False too once you have, or if you asked and another must approve")
    may_answer: bool
    may_run_again: bool = Field(description="Whether a call of unknown outcome can run again, if it did not happen")


class Inbox(Shown):
    pending: list[InboxItem]
    total: int


class CallOutcome(Shown):
    status: OutcomeStatus
    text: str = Field(description="A sentence for people")


class CallDecision(Shown):
    type: Literal["approved", "edited", "denied", "settled", "answered"]
    by: str | None
    at: float
    reason: str
    arguments: JsonObject | None = Field(description="As they then were; null once the audit has been pruned")
    before: JsonObject | None = Field(description="The arguments before an edit")
    happened: bool | None = Field(description="What a settlement says")
    run: bool | None = Field(description="Whether a call that did not happen was to run")
    standing: bool = Field(description="Whether an approval was also given for the tool's later calls")
    under: str | None = Field(description="The key of the standing approval by which it was given in advance")


class Call(Shown):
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
    state: Literal["new", "waiting", "ready", "running", "deferred", "unknown", "done", "denied", "expired"]
    outcome: CallOutcome
    can_undo: bool = Field(description="Whether its tool has `undo`")
    is_switched_off: bool = Field(description="Whether it is approved, and waits for its tool to be switched on")
    has_standing: bool = Field(description="Whether a standing approval that was given with it is in force")
    decided_by: str | None
    reason: str
    decisions: list[CallDecision]


class CallPage(Call):
    request: str | None = Field(description="The message that started its run")
    pending: InboxItem | None
    may_take_back: bool = Field(description="Whether it is approved and has not started, and you may deny it")
    result: Any = Field(None, description="For its own caller, if it was made outside a run; and for whoever gave it")
    media: list[Attachment] = []
    error: Error | None = None


class CallList(Shown):
    calls: list[Call]
    next: str | None = Field(description="Pass it as `after` for the next page")


class Decided(Call):
    applied: bool = Field(description="False if the same answer had been given before, by `decided_by`")
    resumes: bool = Field(description="False if this service cannot act on it now, and its own program or caller must")


class Conflict(Error):
    applied: Literal[False]
    decided_by: str | None
    call: Call


class AuditLine(Shown):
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


class Audit(Shown):
    events: list[AuditLine]
    next: int | None = Field(description="Pass it as `after` for the next page")


class RunSummary(Shown):
    run_id: str
    status: Status
    response: Any = Field(description="The answer; null unless the run completed")
    detail: str | None = Field(description="Why there is no answer")
    usage: dict[str, int]
    cost: str | None = Field(description="A decimal in US dollars; null where a price is unknown")
    pending: list[Pending]


class RunLine(Shown):
    run_id: str
    status: Status
    caller: str | None
    tenant: str | None
    title: str
    created: float
    updated: float


class Order(Shown):
    type: Literal["run_cancelled", "run_resumed"]
    by: str | None
    at: float


class RunPage(RunSummary, RunLine):
    conversation: str | None
    previous_run_id: str | None
    orders: list[Order] = Field(description="Who cancelled or resumed it, oldest first")
    events: list[JsonObject]
    calls: list[Call] = Field(description="The calls that the journal recorded, with who decided each")


class RunList(Shown):
    runs: list[RunLine]
    next: str | None = Field(description="Pass it as `after` for the next page")


class WriteLine(Shown):
    key: str
    name: str
    arguments: JsonObject
    can_undo: bool
    status: Literal["standing", "undone", "unknown"]
    note: str = Field(description="Why it has not been undone, if a person has decided that")


class UndoPage(Shown):
    is_complete: bool = Field(description="Whether every write is known to have been undone")
    summary: str
    may_undo: bool = Field(description="Whether the caller may decide every tool that would be undone")
    writes: list[WriteLine]
    pending: list[str] = Field(description="The keys of undos that wait for a person")


class ConversationLine(Shown):
    conversation: str
    title: str = Field(description="The start of its first message")
    run_id: str = Field(description="Its latest run")
    status: Status
    updated: float


class ConversationList(Shown):
    conversations: list[ConversationLine]
    next: int | None = Field(description="The `offset` of the next page")


class Exchange(RunSummary):
    message: str = Field(description="What the user said")


class ConversationPage(ConversationLine):
    runs: list[Exchange] = Field(description="Oldest first. A run's own page has its events")


def errors(*statuses: int) -> dict[int | str, JsonObject]:
    """Describe these statuses of a route, for the OpenAPI document."""
    return {status: {"model": Error} for status in statuses}
