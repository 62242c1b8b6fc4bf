"""The definitions that offer tools to a model."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from toolrail.errors import StrictError
from toolrail.formats.codec import Codec, codec
from toolrail.formats.history import wire_name
from toolrail.schema.dialects import Dialect, adapt, check_caps
from toolrail.spec import JsonObject, ToolSpec

MAX_TOOLS = {"openai-chat": 128, "gemini": 512}


class _Offer(NamedTuple):
    definition: JsonObject
    parameters: JsonObject


def definitions(
    specs: Sequence[ToolSpec], format: str = "openai-chat", strict: bool | None = None, capped: bool = True
) -> list[JsonObject]:
    """Return the provider's `tools` argument. The definitions are shared: do not change them.

    `capped` is False for a model that takes more strict tools in a request than its provider's others.
    """
    provider = codec(format)
    offers = [_offer(spec, provider, strict) for spec in specs]
    if strict and capped:
        check_caps([offer.parameters for offer in offers], _dialect(provider))
    listed = [offer.definition for offer in offers]
    return [{"functionDeclarations": listed}] if listed and provider.FORMAT == "gemini" else listed


def definition(spec: ToolSpec, format: str = "openai-chat", strict: bool | None = None) -> JsonObject:
    """Return one tool's definition, or for Gemini its bare declaration. It is shared: do not change it."""
    return _offer(spec, codec(format), strict).definition


def check_count(count: int, format: str) -> None:
    """Check the number of tools against the cap of the format's own vendor. Other servers may take more."""
    if count > MAX_TOOLS.get(format, count):
        raise StrictError(
            f"{format} takes at most {MAX_TOOLS[format]} tools in a request, and there are {count}. "
            "Offer fewer, or let the model search for them."
        )


def _offer(spec: ToolSpec, provider: Codec, strict: bool | None) -> _Offer:
    key = ("definition", provider.FORMAT, strict)
    offer: _Offer | None = spec.memo.get(key)
    if offer is None:
        parameters, is_strict = _parameters(spec, provider, strict)
        suited = ToolSpec(wire_name(spec.name, provider.TOOL_NAME), spec.description, parameters, spec.effect)
        offer = spec.memo[key] = _Offer(provider.define(suited, is_strict), parameters)
    return offer


def _parameters(spec: ToolSpec, provider: Codec, strict: bool | None) -> tuple[JsonObject, bool]:
    """Return the schema to send, and whether it is strict. Unasked, only Responses gets strict, and without loss."""
    dialect = _dialect(provider)
    if strict or (strict is None and provider.FORMAT == "openai"):
        try:
            parameters = adapt(spec.parameters, dialect, strict=True)
            check_caps([parameters], dialect)
        except StrictError as error:
            if strict:
                raise StrictError(f"{spec.name}: {error}") from None
        else:
            return parameters, True
    return adapt(spec.parameters, dialect, strict=False), False


def _dialect(provider: Codec) -> Dialect:
    return cast(Dialect, provider.FORMAT.removesuffix("-chat"))
