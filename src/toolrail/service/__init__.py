"""Tools and an agent behind HTTP: an API, a web console and MCP."""

from toolrail.extras import needs_extra
from toolrail.service.keys import ApiKey, read_keys

with needs_extra("service"):
    from toolrail.service.app import create_app

__all__ = ["ApiKey", "create_app", "read_keys"]
