"""The options that say where Temporal is, shared by every command that hands runs over or works on them."""

import os
from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from toolrail.errors import UsageError
from toolrail.utils.checks import require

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
        temporal_tls: Connect with TLS. An API key or a certificate implies it.
        temporal_ca: A PEM file of the authorities to trust, in place of the system's.
        temporal_cert: A PEM file with the client's certificate, for mutual TLS.
        temporal_key: A PEM file with that certificate's private key.
    """

    temporal: Annotated[str | None, Parameter(env_var="TOOLRAIL_TEMPORAL")] = None
    temporal_namespace: Annotated[str, Parameter(env_var="TEMPORAL_NAMESPACE")] = "default"
    task_queue: Annotated[str, Parameter(env_var="TOOLRAIL_TASK_QUEUE")] = "toolrail"
    temporal_tls: Annotated[bool, Parameter(env_var="TEMPORAL_TLS", negative=())] = False
    temporal_ca: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_SERVER_CA_CERT_PATH")] = None
    temporal_cert: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_CLIENT_CERT_PATH")] = None
    temporal_key: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_CLIENT_KEY_PATH")] = None

    def runs(self) -> "TemporalRuns | None":
        """None unless an address was given."""
        if not self.temporal:
            return None
        from toolrail.integrations.temporal import TemporalRuns, TLSConfig

        require(bool(self.temporal_cert) == bool(self.temporal_key), "--temporal-cert and --temporal-key go together")
        ca, cert, key = map(_read_pem, [self.temporal_ca, self.temporal_cert, self.temporal_key])
        certificates = TLSConfig(server_root_ca_cert=ca, client_cert=cert, client_private_key=key)
        return TemporalRuns(
            self.temporal,
            namespace=self.temporal_namespace,
            task_queue=self.task_queue,
            tls=certificates if ca or cert else self.temporal_tls,
            api_key=os.environ.get("TEMPORAL_API_KEY", "").strip(),
        )


def _read_pem(path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = path.read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    require(b"-----BEGIN " in content, f"{path} is not a PEM file")
    return content
