"""Signing in to a remote server. The SDK registers, stores and refreshes; this says with what, and where."""

import os
from dataclasses import replace

from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth, client_credentials

from toolrail.integrations.mcp.config import OAuthConfig

FOLDER_VARIABLE = "TOOLRAIL_OAUTH_DIR"


async def oauth_for(url: str, config: OAuthConfig) -> UserAuth:
    """Make the server's `httpx2.Auth`. It raises `AuthorizationRequiredError` when a person has to sign in."""
    settings = ServerSettings(issuer=config.issuer, scopes=config.scopes)
    if config.callback_port:
        redirect_uri = f"http://localhost:{config.callback_port}/callback"
        settings = replace(settings, redirect_uri=redirect_uri, allow_fixed_redirect_uri=True)
    if config.client_id:
        issuer = config.issuer or (await _auth(url, config, settings).discover()).authorization_server.issuer
        client = RegisteredClient(issuer=issuer, client_id=config.client_id, client_secret=config.client_secret)
        settings = replace(settings, client=client)
    if config.grant == "client_credentials":
        settings = replace(settings, grant=client_credentials, scopes=config.scopes or [])
    return _auth(url, config, settings)


def _auth(url: str, config: OAuthConfig, settings: ServerSettings) -> UserAuth:
    store = FileOAuthStore(os.environ.get(FOLDER_VARIABLE) or "~/.toolrail", encryption_key=None)
    app = OAuthApp(
        "toolrail", store=store, client_metadata_url=config.client_metadata_url, server_settings={url: settings}
    )
    return app.auth(url, user_id="local", account=config.client_id)
