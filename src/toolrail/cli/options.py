"""The options that several commands share: the journal, `--by`, times, `--deps`, and where Temporal is."""

import getpass
import os
import pkgutil
import re
import time
from codecs import BOM_UTF8
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import sqlalchemy as sa
from cyclopts import Parameter

from toolrail.cli.terminal import summary
from toolrail.errors import UsageError
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.utils.checks import require

if TYPE_CHECKING:
    from toolrail.execution import ToolExecutor
    from toolrail.integrations.temporal import TemporalRuns

_SECONDS = {"m": 60, "h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}

_JOURNAL = Parameter(env_var="TOOLRAIL_JOURNAL", help="The journal's file or URL.")
Location = Annotated[str, _JOURNAL]
JournalOption = Annotated[str | None, _JOURNAL]
"""For a command that has a target, whose own journal is the default."""
By = Annotated[
    str | None,
    Parameter(
        env_var="TOOLRAIL_USER", help="Your name, for the record. The default is the user who runs this command."
    ),
]


def open_journal(location: str) -> Journal:
    """Open a journal that exists. A misspelt path must not make an empty one."""
    file = _file_of(location)
    if file is not None and not Path(file).expanduser().is_file():
        raise UsageError(f"There is no journal at {location}. Pass --journal, or set TOOLRAIL_JOURNAL.")
    return Journal(location)


def choose_journal(location: str | None, target: "ToolExecutor | None", default: str = DEFAULT_PATH) -> Journal:
    """Open the journal at `location`. Without one, take the target's own, or else open the one at `default`."""
    if not location and target is not None and target.journal:
        return target.journal
    return open_journal(location or default)


def _file_of(location: str) -> str | None:
    """Give the journal's file. A database server has none, and nor has a URL that `Journal` will refuse."""
    if "://" not in location:
        return location
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        return None
    return url.database if url.get_backend_name() == "sqlite" else None


def operator_name(given: str | None) -> str:
    """Give the name from `--by`, or else that of the user who runs the command."""
    if given is not None:
        return given
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        raise UsageError("The record needs your name: pass --by NAME, or set TOOLRAIL_USER.") from None


def moment_of(option: str, text: str | None) -> float | None:
    """Read a date, a time, or an age such as 30d, as seconds since the epoch."""
    if text is None:
        return None
    age = re.fullmatch(r"([0-9]{1,6})([mhdw])", text.strip())
    if age:
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        examples = "2030-01-31 or 2030-01-31T09:00Z, or an age such as 30d"
        raise UsageError(f"{option} takes a date or time such as {examples}.") from None


def load_deps(name: str | None) -> Any:
    """Load `module:function`, which makes a run's dependencies from its caller."""
    if not name:
        return None
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise UsageError(f"--deps takes module:function, and {name} cannot be loaded. {summary(error)}") from error
    require(callable(function), f"--deps takes a function of the caller, and {name} is not one")
    return function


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
    temporal_tls: Annotated[bool, Parameter(env_var="TEMPORAL_TLS")] = False
    temporal_ca: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_SERVER_CA_CERT_PATH")] = None
    temporal_cert: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_CLIENT_CERT_PATH")] = None
    temporal_key: Annotated[Path | None, Parameter(env_var="TEMPORAL_TLS_CLIENT_KEY_PATH")] = None

    def runs(self) -> "TemporalRuns | None":
        """Describe the connection to Temporal, or give None if no address was given."""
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
