"""Several models as one: the next answers when one is down."""

import logging
from time import monotonic

from toolrail.errors import ProviderError
from toolrail.messages import ModelDelayed, Reply
from toolrail.models.base import Model, Request, name_of
from toolrail.models.catalog import as_model
from toolrail.models.relay import Relay
from toolrail.models.retries import provider_error, what_happened
from toolrail.utils.checks import require

log = logging.getLogger("toolrail")


class Fallback:
    """Asks its models in order, until one is not rate limited, overloaded, out of credit or out of reach.

    A safety stop is never passed on: that would get round the provider's decision.

    Args:
        models: Each is `"provider:name"` or a model object; `make_model` gives one settings of its own.
        cooldown: For this many seconds, or as long as its provider asked, a model that failed is asked last.
    """

    def __init__(self, *models: str | Model, cooldown: float = 30) -> None:
        require(models, "Fallback needs at least one model")
        require(not isinstance(models[0], list | tuple), "Give each model as an argument of its own: Fallback(*models)")
        require(isinstance(cooldown, int | float) and cooldown >= 0, "cooldown must be seconds, 0 or more")
        self.models = tuple(map(as_model, models))
        self.full_name = ", then ".join(map(name_of, self.models))
        self._cooldown = cooldown
        self._down_until = [0.0] * len(models)

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    async def respond(self, request: Request) -> Reply:
        relay, now = Relay(request), monotonic()
        failures: list[ProviderError] = []
        for position in sorted(range(len(self.models)), key=lambda position: self._down_until[position] > now):
            model = self.models[position]
            if failures and request.on_event:
                await request.on_event(ModelDelayed("fallback", f"{what_happened(failures[-1])} Asking another."))
            try:
                reply = await model.respond(relay.next_try(request))
            except (ProviderError, OSError) as error:
                failure = error if isinstance(error, ProviderError) else provider_error(error, name_of(model))
                if not (failure.is_transient or failure.kind == "quota"):
                    raise
                log.warning("%s is down. %s", name_of(model), failure)
                self._down_until[position] = monotonic() + max(self._cooldown, failure.retry_after or 0)
                failures.append(failure)
            else:
                self._down_until[position] = 0.0
                await relay.finish()
                return reply
        first = failures[0]
        raise ProviderError(
            f"Every model is down. {' '.join(map(str, failures))}",
            kind=first.kind,
            status=first.status,
            retry_after=min(failure.retry_after or 0 for failure in failures) or None,
        ) from first
