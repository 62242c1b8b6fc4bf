"""The operations of an OpenAPI 3 document, as tools."""

from toolrail.integrations.openapi.importer import OpenAPITools, from_openapi
from toolrail.integrations.openapi.operations import Operation

__all__ = ["OpenAPITools", "Operation", "from_openapi"]
