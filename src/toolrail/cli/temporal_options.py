"""The options that say where Temporal is, shared by every command that hands runs over or works on them."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from toolrail.integrations.temporal import TemporalRuns


@Parameter(name="*", group="Temporal")
@dataclass(frozen=True, kw_only=True)
class TemporalOptions:
    """Where Temporal is.

    Args:
        temporal: Temporal's HOST:PORT. Its API key, if it needs one, is read from TEMPORAL_API_KEY.
        temporal_namespace: Temporal's namespace.
        task_queue: The workers' task queue. Give each agent its own.
        temporal_tls: Connect with TLS. An API key implies it.
    """

    temporal: Annotated[str | None, Parameter(env_var="TOOLRAIL_TEMPORAL")] = None
    temporal_namespace: Annotated[str, Parameter(env_var="TEMPORAL_NAMESPACE")] = "default"
    task_queue: Annotated[str, Parameter(env_var="TOOLRAIL_TASK_QUEUE")] = "toolrail"
    temporal_tls: Annotated[bool, Parameter(env_var="TEMPORAL_TLS", negative=())] = False

    def runs(self) -> "TemporalRuns | None":
        """None unless an address was given."""
        if not self.temporal:
            return None
        from toolrail.integrations.temporal import TemporalRuns

        return TemporalRuns(
            self.temporal,
            namespace=self.temporal_namespace,
            task_queue=self.task_queue,
            tls=self.temporal_tls,
            api_key=os.environ.get("TEMPORAL_API_KEY"),
        )
