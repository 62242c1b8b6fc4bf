"""Tools and an agent behind HTTP: an API, a web console and MCP."""

from toolrail.service.auth.callers import Caller
from toolrail.service.auth.keys import ApiKey, read_keys, read_roles
from toolrail.service.auth.roles import Role
from toolrail.utils.extras import needs_extra

with needs_extra("service"):
    from toolrail.service.app import create_app
    from toolrail.service.auth.oidc import Oidc
    from toolrail.service.slack.channel import Slack
    from toolrail.service.webhook import Webhook

__all__ = ["ApiKey", "Caller", "Oidc", "Role", "Slack", "Webhook", "create_app", "read_keys", "read_roles"]
