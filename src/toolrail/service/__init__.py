"""Tools and an agent behind HTTP: an API, a web console and MCP."""

from toolrail.service.callers import Caller
from toolrail.service.keys import ApiKey, read_keys, read_roles
from toolrail.service.roles import Role
from toolrail.utils.extras import needs_extra

with needs_extra("service"):
    from toolrail.service.app import create_app
    from toolrail.service.oidc import Oidc
    from toolrail.service.webhook import Webhook

__all__ = ["ApiKey", "Caller", "Oidc", "Role", "Webhook", "create_app", "read_keys", "read_roles"]
