"""What requests cost, at the list prices that come with genai-prices. Nothing is fetched."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from toolrail.transcript import Source, Usage


def cost_of(requests: Iterable[tuple[Source | None, Usage]]) -> Decimal | None:
    """The sum in US dollars; None if any price is unknown. Each request counts alone, since long ones cost more."""
    total = Decimal(0)
    for source, usage in requests:
        if source is None or (cost := _cost(source, usage)) is None:
            return None
        total += cost
    return total


def _cost(source: Source, usage: Usage) -> Decimal | None:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    # A server that has no price list of its own is taken for a gateway to the provider.
    sellers: list[Any] = [{"provider_api_url": source.server}] if source.server else []
    for seller in [*sellers, {"provider_id": source.provider}]:
        with suppress(LookupError, ValueError):  # An unknown model, or counts that do not add up.
            price: Decimal = genai_prices.calc_price(tokens, source.model, **seller).total_price
            return price
    return None
