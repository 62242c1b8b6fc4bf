"""What a card shows. Everything that a user or a model wrote is shown as code, so none of it can mention or link."""

from html import escape
from typing import NamedTuple

from toolrail.execution import Plan
from toolrail.journal.records import CallRecord
from toolrail.rendering import as_json
from toolrail.service.schemas.outcomes import outcome_of
from toolrail.spec import JsonObject
from toolrail.utils.escaping import in_full

_MAX_TEXT = 2900
"""Slack takes 3,000 characters in a section."""


class Card(NamedTuple):
    text: str
    """What a notification shows."""
    content: list[JsonObject]
    link: str | None
    is_final: bool
    """Whether nothing more will happen that it should show."""

    @property
    def blocks(self) -> list[JsonObject]:
        return [*self.content, _section(f"<{self.link}|Open in the console>")] if self.link else self.content


def call_card(record: CallRecord, ticket: str, now: float, link: str | None) -> Card:
    """Show a call as it stands. The buttons answer the request `ticket`, for as long as that is open."""
    pending, is_waiting = record.pending, record.state == "waiting" and not record.is_overdue(now)
    is_replaced = is_waiting and record.ticket != ticket
    arguments = [f"{name}: {as_json(value)}" for name, value in pending.arguments.items()]
    asker = " of ".join(filter(None, [record.caller, record.tenant]))
    request = _code([pending.summary, *arguments, pending.note, asker and f"Asked by {asker}"])
    outcome = outcome_of(record, now, needs_filter=True)
    history = [f"{verdict.type.capitalize()} by {verdict.by or 'somebody'}" for verdict in record.verdicts]
    status = "The request has changed. A new card asks about it." if is_replaced else outcome.text

    blocks = [_section(f"*{as_text(record.name)}*"), _section(request, as_code=True)]
    blocks.append(_section(_code([*history, status]), as_code=True))
    if is_waiting and not is_replaced:
        buttons = [_button("Deny", "danger", ticket)]
        if len(request) <= _MAX_TEXT:
            buttons.insert(0, _button("Approve", "primary", ticket))
        else:
            blocks.append(_section("This call is too long to show whole, so approve it in the console."))
        blocks.append({"type": "actions", "elements": buttons})
    is_open = outcome.status in ("waiting", "approved", "running", "awaiting_result") or record.is_in_doubt(now)
    text = as_text(f"{record.name}: {pending.summary or status}"[:200])
    return Card(text, blocks, link, is_final=is_replaced or not is_open)


def plan_card(plan: Plan | None, link: str | None) -> Card:
    """Sum up a script's plan. It has no buttons, since a card cannot show all the calls that they would approve."""
    if plan is None:
        text = "Nothing of this plan waits any more."
        return Card(text, [_section(text)], link, is_final=True)
    text = f"A plan of {len(plan.pending):,} calls waits for approval in the console."
    summary = _section(_code(str(plan).splitlines()), as_code=True)
    return Card(text, [_section(text), summary], link, is_final=False)


def as_text(text: str) -> str:
    """Write text as one line in which Slack finds no mention and no link."""
    return escape(in_full(text), quote=False)


def _code(lines: list[str]) -> str:
    """Join lines for a block of code, which a backtick in them would end."""
    return "\n".join(as_text(line).replace("`", r"\u0060") for line in lines if line)


def _section(text: str, *, as_code: bool = False) -> JsonObject:
    shown = text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"
    body = f"```{shown}```" if as_code else shown
    return {"type": "section", "text": {"type": "mrkdwn", "text": body, "verbatim": True}}


def _button(label: str, style: str, ticket: str) -> JsonObject:
    text = {"type": "plain_text", "text": label}
    return {"type": "button", "text": text, "style": style, "action_id": label.lower(), "value": ticket}
