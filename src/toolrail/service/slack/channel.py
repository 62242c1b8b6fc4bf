"""Posting a card for each request, and keeping it true.

A call may be decided in Slack, in the console, on the command line or by its expiry, and in any process. So no decision
tells Slack. The journal lists the cards that may still change, and the service compares each with its record.
"""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote

from toolrail.calls import PendingCall
from toolrail.errors import UsageError
from toolrail.execution import is_reviewed_as_plan, plan_of, store_of_notice
from toolrail.journal.keys import CallKey
from toolrail.journal.marks import lasting
from toolrail.journal.records import CallRecord
from toolrail.journal.store import Journal
from toolrail.service.auth.callers import Caller
from toolrail.service.auth.sites import is_http_url
from toolrail.service.slack.cards import Card, as_text, call_card, plan_card
from toolrail.utils.checks import require
from toolrail.utils.extras import needs_extra

TIMEOUT = 10
_GONE = ("message_not_found", "channel_not_found", "cant_update_message", "edit_window_closed", "invalid_blocks")
"""Slack's errors for a card that can never be updated."""


class _Posted(NamedTuple):
    key: str
    channel: str
    ts: str
    """Slack's id of the message."""
    shows: str
    """A digest of what the card shows."""


class Slack:
    """An `on_pending` function that posts a card with Approve and Deny. The service that has it takes the clicks.

    A click counts only with Slack's signature, at most five minutes old. Anybody who is not mapped, or lacks the right,
    decides nothing, and is told so in a message that only they see.

    The card is updated within seconds, wherever the call is decided. An edit posts a new card. The summary and the
    arguments are shown as code, so they cannot mention or link. A call that is too long to show whole has no Approve
    button. A script's plan and an unknown outcome each get one card, which links to the console and has no buttons.

    For `toolrail serve`, `SLACK_API_URL` takes the place of `base_url`.

    Args:
        token: The bot token of a Slack app that has the scope `chat:write`.
        signing_secret: The app's signing secret, which proves that a click comes from Slack.
        channel: The id of a channel that the app has joined. Its members see the calls of every tenant.
        approvers: For each Slack user's id, a `Caller` or the name of a key. Nobody else decides anything.
        console: The service's address, for a link to the call. By default its `public_url`.
        base_url: Where Slack's API is, if not at slack.com.
    """

    def __init__(
        self,
        token: str,
        signing_secret: str,
        channel: str,
        approvers: Mapping[str, Caller | str],
        *,
        console: str | None = None,
        base_url: str | None = None,
    ) -> None:
        with needs_extra("slack"):
            from slack_sdk import WebClient
            from slack_sdk.signature import SignatureVerifier

        for name, value in ("token", token), ("signing_secret", signing_secret), ("channel", channel):
            require(isinstance(value, str) and value.strip(), f"Slack needs a {name}")
        are_callers = isinstance(approvers, Mapping) and all(isinstance(a, Caller | str) for a in approvers.values())
        require(are_callers, "approvers maps each Slack user's id to a Caller, or to the name of a key")
        require(console is None or is_http_url(console), "The console's URL starts with https:// or http://")
        self.channel, self.approvers, self.console = channel, dict(approvers), console
        self.verifier = SignatureVerifier(signing_secret.strip())
        self._client = WebClient(token.strip(), base_url=base_url or WebClient.BASE_URL, timeout=TIMEOUT)
        self._mark = lasting(f"slack/{channel}")
        """Names the mark that holds the open cards, by ticket."""

    def __call__(self, pending: PendingCall) -> None:
        """Post a card, unless the request has one. If Slack refuses it, this raises, and is called again later."""
        journal = store_of_notice.get(None)
        if not isinstance(journal, Journal):
            raise UsageError("Slack needs a journal: pass it as on_pending= beside journal=.")
        record = journal.call(CallKey.of_ticket(pending.key))
        if record is None or pending.waits_for == "result":  # A result is no person's decision.
            return
        script = journal.call(record.parent) if record.parent and pending.needs_approval else None
        ticket = pending.key
        if script and is_reviewed_as_plan(script):
            record, ticket = script, script.key
        card = self._card(journal, record, ticket)
        if card.is_final or ticket in self.open_cards(journal):
            return
        posted = self._client.chat_postMessage(
            channel=self.channel, text=card.text, blocks=card.blocks, unfurl_links=False, unfurl_media=False
        )
        self._note(journal, ticket, _Posted(record.key, posted["channel"], posted["ts"], _digest(card)))

    def open_cards(self, journal: Journal) -> dict[str, _Posted]:
        """Read the cards that may still change, by the ticket of their request."""
        return {ticket: _Posted(*fields) for ticket, fields in (journal.marks.get(self._mark) or {}).items()}

    def refresh(self, journal: Journal) -> None:
        """Update each card whose call has changed. One that Slack will not take now is tried again the next time."""
        cards = self.open_cards(journal)
        records = journal.calls_by_key(posted.key for posted in cards.values())
        for ticket, posted in cards.items():
            card = self._card(journal, records[posted.key], ticket) if posted.key in records else None
            if card is None:  # Its call has been pruned.
                self._note(journal, ticket, None)
            elif _digest(card) != posted.shows:
                is_open = self._update(posted, card) and not card.is_final
                self._note(journal, ticket, posted._replace(shows=_digest(card)) if is_open else None)

    def tell(self, user: str, text: str) -> None:
        """Say something in the channel that only one user sees."""
        self._client.chat_postEphemeral(channel=self.channel, user=user, text=as_text(text))

    def _update(self, posted: _Posted, card: Card) -> bool:
        """Replace a card. False if that can never be done."""
        from slack_sdk.errors import SlackApiError

        try:
            self._client.chat_update(channel=posted.channel, ts=posted.ts, text=card.text, blocks=card.blocks)
        except SlackApiError as error:
            if error.response.get("error") in _GONE:
                return False
            raise
        return True

    def _note(self, journal: Journal, ticket: str, posted: _Posted | None) -> None:
        """Store an open card, or with None forget it."""

        def change(cards: dict[str, Any] | None) -> dict[str, Any]:
            changed = (cards or {}) | {ticket: posted}
            return {name: card for name, card in changed.items() if card}

        journal.marks.update(self._mark, change)

    def _card(self, journal: Journal, record: CallRecord, ticket: str) -> Card:
        is_plan = is_reviewed_as_plan(record)
        page = "plans" if is_plan else "inbox"
        link = self.console and f"{self.console.rstrip('/')}/#/{page}/{quote(ticket, safe='')}"
        if is_plan:
            return plan_card(plan_of(journal, record.key), link)
        return call_card(record, ticket, journal.now(), link)


def _digest(card: Card) -> str:
    """The link is left out. Replicas that each link to themselves would otherwise rewrite a card for ever."""
    return sha256(json.dumps(card.content).encode()).hexdigest()[:16]
