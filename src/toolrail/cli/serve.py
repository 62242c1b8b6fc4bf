"""`toolrail serve`."""

import os
from collections.abc import Sequence
from pathlib import Path
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from toolrail.cli.options import TemporalOptions
from toolrail.cli.target import LockOption, PolicyOption, agent_of, executor_of, load_target
from toolrail.errors import UsageError
from toolrail.utils.checks import require

if TYPE_CHECKING:
    from toolrail.service import Oidc, Slack, Webhook

Repeated = Annotated[Sequence[str], Parameter(show_default=False)]


def serve(
    target: str,
    /,
    *,
    model: str | None = None,
    base_url: str | None = None,
    model_timeout: float | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    journal: Annotated[str | None, Parameter(env_var="TOOLRAIL_JOURNAL")] = None,
    limits: Annotated[str | None, Parameter(env_var="TOOLRAIL_LIMITS")] = None,
    keys: Path | None = None,
    policy: PolicyOption = None,
    lock: LockOption = None,
    oidc_issuer: str | None = None,
    oidc_audience: Repeated = (),
    oidc_scope: Repeated = (),
    no_auth: bool = False,
    allow_host: Repeated = (),
    origin: Repeated = (),
    public_url: str | None = None,
    webhook: Annotated[str | None, Parameter(env_var="TOOLRAIL_WEBHOOK_URL")] = None,
    slack_channel: str | None = None,
    slack_approver: Repeated = (),
    max_body_bytes: int | None = None,
    max_in_flight: int = 512,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
    temporal: TemporalOptions | None = None,
) -> None:
    """Serve tools over HTTP: an API, a web console and MCP.

    Args:
        target: A file or a module, as in desk.py or desk.py:agent; a file of MCP servers; or an OpenAPI document.
        model: The model for chat, as provider:name.
        base_url: Where the model's server is.
        model_timeout: For how many seconds the model may send nothing before its request is given up.
        host: The address to listen on.
        port: The port to listen on. 0 takes a free one.
        journal: A SQLite file or a postgresql:// URL. By default the target's own, else toolrail.db.
        limits: A redis:// URL, for rate limits that hold across replicas.
        keys: A TOML file of keys, and of roles for tokens. TOOLRAIL_API_KEY sets one with full rights.
        oidc_issuer: Also take bearer tokens from the OpenID Connect issuer at this URL.
        oidc_audience: What those tokens must have in aud. May be repeated.
        oidc_scope: A scope that MCP clients are told to ask for. By default, those that the roles name.
        no_auth: Ask for no key. Works on loopback alone.
        allow_host: A host name that it is served under, such as a proxy's. May be repeated.
        origin: Another site whose pages may call it, as in https://app.example.com. May be repeated.
        public_url: The address that clients know it by, for links. Its host is allowed.
        webhook: A URL that is told of each call that starts to wait. TOOLRAIL_WEBHOOK_SECRET signs the events.
        slack_channel: The id of a channel for cards. It needs SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET.
        slack_approver: A Slack user's id and the name of the key whose rights they have, as in U024BE7LH=manager.
        max_body_bytes: Larger requests are refused. By default 1 MiB, and a chat message may add 20 MB of files.
        max_in_flight: With this many requests under way, more are refused.
        log_level: The least that is logged, as lines of JSON on standard error.
    """
    from toolrail.service import ApiKey, create_app, read_keys
    from toolrail.service.auth.keys import ADMIN, KEY_VARIABLE, environment_keys
    from toolrail.service.auth.sites import is_loopback
    from toolrail.service.server import listen, log_as_json, run, url_of

    require(not no_auth or is_loopback(host), f"--no-auth works on loopback alone, and {host} is not")
    given = read_keys(keys) if keys else []
    oidc = _oidc(oidc_issuer, oidc_audience, oidc_scope, keys)
    hooks: list[Webhook | Slack] = [_webhook(webhook)] if webhook else []
    if slack_channel or slack_approver:
        hooks.append(_slack(slack_channel, slack_approver))
    needs_key = not (no_auth or given or oidc or environment_keys())
    made = [ApiKey(ADMIN, token_urlsafe(24), admin=True)] if needs_key else []
    loaded = load_target(target, bare_functions=False, policy=policy, lock=lock)
    agent = agent_of(loaded, model, base_url)
    if model_timeout is not None:
        if agent is None:
            raise UsageError("--model-timeout needs a model: pass --model PROVIDER:NAME.")
        agent = agent.replace(model_timeout=model_timeout)
    with listen(host, port) as listener:
        url = url_of(listener)
        for hook in hooks:
            hook.console = public_url or url
        app = create_app(
            agent or executor_of(loaded),
            keys=given + made,
            authenticate=oidc,
            auth=not no_auth,
            journal=journal,
            limits=limits,
            on_pending=hooks,
            temporal=temporal.runs() if temporal else None,
            allowed_hosts=allow_host,
            origins=origin,
            public_url=public_url,
            max_body_bytes=max_body_bytes,
            max_in_flight=max_in_flight,
        )
        app.state.service.is_mounted = False  # Other programs on this journal resume their own runs.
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


def _oidc(issuer: str | None, audiences: Sequence[str], scopes: Sequence[str], keys: Path | None) -> "Oidc | None":
    from toolrail.service import Oidc, read_roles

    roles = read_roles(keys) if keys else []
    if issuer is None or not audiences:
        require(issuer is None and not (audiences or scopes), "--oidc-issuer and --oidc-audience go together")
        require(not roles, f"The roles in {keys} are for tokens: pass --oidc-issuer and --oidc-audience")
        return None
    return Oidc(issuer, audiences, roles, scopes=scopes)


def _webhook(url: str) -> "Webhook":
    from toolrail.service.webhook import MAKE_SECRET, SECRET_VARIABLE, Webhook

    require(os.environ.get(SECRET_VARIABLE), f"--webhook needs a secret in {SECRET_VARIABLE}. {MAKE_SECRET}")
    return Webhook(url, os.environ[SECRET_VARIABLE])


def _slack(channel: str | None, approvers: Sequence[str]) -> "Slack":
    from toolrail.service import Slack

    token, secret = os.environ.get("SLACK_BOT_TOKEN"), os.environ.get("SLACK_SIGNING_SECRET")
    if not (channel and token and secret):
        raise UsageError("Slack needs --slack-channel, and the variables SLACK_BOT_TOKEN and SLACK_SIGNING_SECRET.")
    require(all("=" in each for each in approvers), "--slack-approver takes SLACK_USER_ID=KEY_NAME")
    key_names = dict(each.split("=", 1) for each in approvers)
    return Slack(token, secret, channel, key_names, base_url=os.environ.get("SLACK_API_URL"))
