"""Telling another system of each call that starts to wait, as Standard Webhooks describes."""

import json
import logging
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from time import monotonic
from urllib.parse import quote

import httpx2
import standardwebhooks

from toolrail.calls import PendingCall
from toolrail.errors import ToolrailError
from toolrail.journal.serialization import dump_pending
from toolrail.rendering import as_json
from toolrail.service.auth.sites import is_http_url
from toolrail.utils.backoff import retry_after
from toolrail.utils.checks import require

log = logging.getLogger("toolrail")

SECRET_VARIABLE = "TOOLRAIL_WEBHOOK_SECRET"
MAKE_SECRET = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'
TIMEOUT = 15.0
LONGEST_PAUSE = 3600.0
MIN_SECRET_BYTES = 16


class Webhook:
    """An `on_pending` function that posts a signed event. Unless the answer is 2xx it raises, and is called again.

    The event's `data` has every field of the pending call, its arguments and tenant included, and its `timestamp` is
    that of the try. The receiver has 15 seconds to answer. The event is sent again after 2 seconds, then 4, and so on
    up to hourly, across restarts. After a `Retry-After`, this process posts nothing for that long, up to an hour. An
    event that is answered with 410 is not sent again, and an error is logged. While there are two secrets, each event
    has both signatures.

    Args:
        url: Where to post.
        secret: `whsec_` and then base64, which the receiver has too. To change it, give the old and the new for a
            while, with a space between.
        console: The service's address, for a link to the call.
    """

    def __init__(self, url: str, secret: str, *, console: str | None = None) -> None:
        require(is_http_url(url), "A webhook's URL starts with https:// or http://")
        require(console is None or is_http_url(console), "The console's URL starts with https:// or http://")
        self.console = console
        secrets = secret.split() if isinstance(secret, str) else []
        self._url, self._signers = url, [standardwebhooks.Webhook(_key_of(each)) for each in secrets or [""]]
        self._quiet_until = 0.0

    def __call__(self, pending: PendingCall) -> None:
        if monotonic() < self._quiet_until:
            raise ToolrailError("The webhook's receiver has asked for a pause, with Retry-After.")
        now = datetime.now(UTC)
        link = self.console and f"{self.console.rstrip('/')}/#/inbox/{quote(pending.key, safe='')}"
        body = as_json({"type": "call.pending", "timestamp": now, "data": dump_pending(pending) | {"url": link}})
        # The same for each try, so that the receiver can drop a repeat.
        message_id = "msg_" + sha256(json.dumps([pending.key, pending.waits_for]).encode()).hexdigest()[:32]
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(message_id, now, body) for signer in self._signers),
        }
        # The errors leave out the URL, which is often a secret itself.
        try:
            with httpx2.stream("POST", self._url, content=body, headers=headers, timeout=TIMEOUT) as response:
                status = response.status_code
        except httpx2.HTTPError as error:
            raise ToolrailError(f"The webhook was not delivered: {type(error).__name__}.") from None
        if status == 410:
            log.error("The webhook's receiver is gone (410), so it is not told that %s waits.", pending.key)
        elif not 200 <= status < 300:
            self._quiet_until = monotonic() + min(retry_after(response.headers) or 0, LONGEST_PAUSE)
            raise ToolrailError(f"The webhook's receiver answered with the status {status}.")


def _key_of(secret: str) -> bytes:
    key = b""
    with suppress(ValueError):
        key = b64decode(secret.removeprefix("whsec_") + "==")
    require(
        len(key) >= MIN_SECRET_BYTES,
        f"A webhook's secret is {MIN_SECRET_BYTES} bytes or more, in base64. {MAKE_SECRET}",
    )
    return key
