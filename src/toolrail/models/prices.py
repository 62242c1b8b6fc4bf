"""What requests cost, at the list prices that come with genai-prices. Nothing is fetched."""

from collections.abc import Iterable
from decimal import Decimal

from toolrail.messages import Source, Usage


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
    try:
        if source.server:
            return genai_prices.calc_price(tokens, source.model, provider_api_url=source.server).total_price
        return genai_prices.calc_price(tokens, source.model, provider_id=source.provider).total_price
    except (LookupError, ValueError):  # An unknown model, or counts that do not add up.
        return None
