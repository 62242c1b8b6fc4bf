"""When to ask a model again. No call has run at that point, so asking again is always safe."""

from asyncio import sleep

from toolrail.errors import ProviderError
from toolrail.utils.backoff import backoff

MAX_RETRIES = 2
LONGEST_WAIT = 120.0
"""A provider that asks for more is down for now, and the caller had better know."""


async def wait_to_retry(error: ProviderError, retries_made: int, max_retries: int) -> bool:
    """Wait as long as the provider asks, or else back off. False if there is to be no other try."""
    if not error.is_transient or retries_made >= max_retries or (error.retry_after or 0) > LONGEST_WAIT:
        return False
    usual = backoff(retries_made, first=0.5, longest=8, jitter=0.25)
    await sleep(usual if error.retry_after is None else error.retry_after)
    return True
