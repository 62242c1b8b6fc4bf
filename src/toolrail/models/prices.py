"""What requests cost: a gateway's own figure, or else the list prices that come with genai-prices. None is fetched."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from toolrail.spec import JsonObject
from toolrail.transcript import Source, Usage

_TIER_KEYS = ("service_tier", "serviceTier", "trafficType")


def with_terms(source: Source, response: JsonObject) -> Source:
    """Add to `source` what a response says of its own price. A router or a deployment's name hides the real model."""
    usage = response.get("usage") or response.get("usageMetadata") or {}
    tier = next(filter(None, (part.get(key) for part in (response, usage) for key in _TIER_KEYS)), None)
    return source._replace(
        model=str(response.get("model") or response.get("modelVersion") or source.model),
        service_tier=_word(tier.get("type") if isinstance(tier, dict) else tier),
        speed=_word(usage.get("speed")),
        billed=_billed(usage),
    )


def with_cost_in_header(response: Any, headers: Mapping[str, str]) -> Any:
    """Put the figure of LiteLLM's proxy where other gateways have theirs. It says 0 if it does not know the price."""
    with suppress(KeyError, TypeError, ValueError):
        cost = float(headers["x-litellm-response-cost"])
        if cost:
            return {**response, "usage": {"cost": cost, **response["usage"]}}
    return response


def _word(value: object) -> str | None:
    return value.lower().removeprefix("on_demand_") if isinstance(value, str) else None


def _billed(usage: JsonObject) -> str | None:
    match usage:
        case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": upstream}}:
            amounts = [fee, upstream]  # With the user's own key, OpenRouter's figure is only its fee.
        case {"cost": {"total_cost": cost}} | {"cost": cost} | {"estimated_cost": cost}:
            amounts = [cost]
        case _:
            return None
    if all(type(amount) in (int, float) and 0 <= amount < float("inf") for amount in amounts):
        return str(sum(Decimal(str(amount)) for amount in amounts))
    return None


def cost_of(requests: Iterable[tuple[Source | None, Usage]]) -> Decimal | None:
    """Return the sum in US dollars, or None if a price is unknown. Each request counts alone: long ones cost more."""
    total = Decimal(0)
    for source, usage in requests:
        cost = _cost(source, usage) if source else None
        if cost is None:
            return None
        total += cost
    return total


def _cost(source: Source, usage: Usage) -> Decimal | None:
    if source.billed is not None:
        return Decimal(source.billed)
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    terms = {"service_tier": source.service_tier or "", "speed": source.speed or ""}
    # A server that has no price list of its own is taken for a gateway to the provider.
    sellers: list[Any] = [{"provider_api_url": source.server}] if source.server else []
    for seller in [*sellers, {"provider_id": source.provider}]:
        with suppress(LookupError, ValueError):  # An unknown model, or counts that do not add up.
            price: Decimal = genai_prices.calc_price(tokens, source.model, price_context=terms, **seller).total_price
            return price
    return None
