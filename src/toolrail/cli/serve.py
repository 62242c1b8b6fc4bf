"""`toolrail serve`."""

from collections.abc import Sequence
from pathlib import Path
from secrets import token_urlsafe
from typing import Annotated, Literal

from cyclopts import Parameter

from toolrail.checks import require
from toolrail.cli.target import LockOption, PolicyOption, agent_of, executor_of, load_target
from toolrail.cli.temporal_options import TemporalOptions


def serve(
    target: str,
    /,
    *,
    model: str | None = None,
    base_url: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    journal: Annotated[str | None, Parameter(env_var="TOOLRAIL_JOURNAL")] = None,
    limits: Annotated[str | None, Parameter(env_var="TOOLRAIL_LIMITS")] = None,
    keys: Path | None = None,
    policy: PolicyOption = None,
    lock: LockOption = None,
    no_auth: Annotated[bool, Parameter(negative=())] = False,
    allow_host: Annotated[Sequence[str], Parameter(negative=(), show_default=False)] = (),
    max_body_bytes: int = 1024 * 1024,
    max_in_flight: int = 512,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
    temporal: TemporalOptions | None = None,
) -> None:
    """Serve tools over HTTP: an API, a web console and MCP.

    Args:
        target: A file or a module, as in desk.py or desk.py:agent; a file of MCP servers; or an OpenAPI document.
        model: The model for chat, as provider:name.
        base_url: Where the model's server is.
        host: The address to listen on.
        port: The port to listen on. 0 takes a free one.
        journal: A SQLite file or a postgresql:// URL. By default the target's own, else toolrail.db.
        limits: A redis:// URL, for rate limits that hold across replicas.
        keys: A TOML file of keys, each with its name and rights. TOOLRAIL_API_KEY sets one with full rights.
        no_auth: Ask for no key. Works on loopback alone.
        allow_host: A host name that it is served under, such as a proxy's. May be repeated.
        max_body_bytes: Larger requests are refused.
        max_in_flight: With this many requests under way, more are refused.
        log_level: The least that is logged, as lines of JSON on standard error.
    """
    from toolrail.service import ApiKey, create_app, read_keys
    from toolrail.service.keys import ADMIN, KEY_VARIABLE, environment_keys
    from toolrail.service.logs import log_as_json
    from toolrail.service.server import listen, run, url_of
    from toolrail.service.sites import is_loopback

    require(not no_auth or is_loopback(host), f"--no-auth works on loopback alone, and {host} is not")
    given = read_keys(keys) if keys else []
    made = [] if no_auth or given or environment_keys() else [ApiKey(ADMIN, token_urlsafe(24), admin=True)]
    loaded = load_target(target, bare_functions=False, policy=policy, lock=lock)
    agent = agent_of(loaded, model, base_url)
    app = create_app(
        agent or executor_of(loaded),
        keys=given + made,
        auth=not no_auth,
        journal=journal,
        limits=limits,
        temporal=temporal.runs() if temporal else None,
        allowed_hosts=allow_host,
        max_body_bytes=max_body_bytes,
        max_in_flight=max_in_flight,
    )
    with listen(host, port) as listener:
        url = url_of(listener)
        lines = [
            f"Serving {len(executor_of(loaded).registry)} tools on {url}",
            f"  Console  {url}/" + (f"#key={made[0].secret}" if made else ""),
            f"  MCP      {url}/mcp",
            f"  Model    {agent.settings.model_name if agent else 'none; for chat, pass --model PROVIDER:NAME'}",
            *(f"  Key      {key.secret}  (made for this start; set {KEY_VARIABLE} to keep one)" for key in made),
        ]
        print(*lines, sep="\n", flush=True)
        log_as_json(log_level)
        run(app, listener)
