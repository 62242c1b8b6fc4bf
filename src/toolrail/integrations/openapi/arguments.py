"""From an operation to its tool's arguments."""

import re
from contextlib import suppress

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.bodies import add_body
from toolrail.integrations.openapi.objects import Media, Parameter, RequestBody, choose_media, read
from toolrail.integrations.openapi.operations import PLACEHOLDER, Operation
from toolrail.integrations.openapi.plan import Plan
from toolrail.integrations.openapi.references import follow
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.schemas import Schemas, described
from toolrail.spec import JsonObject

_STYLES = {  # The default comes first.
    "path": ("simple",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Only headers count. A field of such a name in a body or a query may be there to look up another request.
_IDEMPOTENCY_HEADER = re.compile(
    r".*idempoten(cy|ce|t)[-_]?(key|token|id)?|(paypal|repeatability)-request-id|x-amzn?-client-token", re.IGNORECASE
)


def plan_arguments(operation: Operation, schemas: Schemas, reserved: Reserved) -> Plan:
    """Raises `DefinitionError` with the reason, if the operation cannot be a tool."""
    plan = Plan(accept=_accept(operation, schemas.root))
    for parameter in _parameters(operation, schemas.root):
        name, location = parameter.name, parameter.location
        if (key := reserved.fixed_name(location, name)) is not None:
            _check_style(parameter)
            plan.fixed.append((parameter, reserved.fixed[key]))
        elif location != "path" and (
            reserved.holds(location, name, operation) or reserved.is_token(name, parameter.description)
        ):
            continue
        elif location == "header" and _IDEMPOTENCY_HEADER.fullmatch(name):
            _check_style(parameter)
            plan.key_headers[name] = follow(parameter.schema_, schemas.root)
        else:
            _add_parameter(plan, parameter, schemas)
    if (node := operation.definition.get("requestBody")) and (body := read(RequestBody, node, schemas.root)).content:
        add_body(plan, body, schemas, reserved)
    plan.schema = schemas.with_definitions(plan.schema)
    return plan


def _parameters(operation: Operation, root: JsonObject) -> list[Parameter]:
    """Read the parameters. An operation's own replaces its path's."""
    if not re.fullmatch(r"/(?!/)[^?\x00-\x1f]*", operation.route) or ".." in operation.route.split("/"):
        raise DefinitionError("Its path must start with one `/`, and hold no `..` or `?`.")
    listed = (read(Parameter, each, root) for each in operation.definition["parameters"])
    parameters = list({(p.location, p.name.lower() if p.location == "header" else p.name): p for p in listed}.values())
    if odd := {p.name for p in parameters if p.location == "path"} ^ set(PLACEHOLDER.findall(operation.route)):
        raise DefinitionError(f"Its path and its path parameters disagree about {min(odd)!r}.")
    return parameters


def _check_style(parameter: Parameter) -> None:
    name, location = parameter.name, parameter.location
    parameter.style = parameter.style or _STYLES[location][0]
    if parameter.style not in _STYLES[location]:
        raise DefinitionError(f"The {location} parameter {name!r} has the unsupported style {parameter.style!r}.")
    if location in ("header", "cookie") and not _TOKEN.fullmatch(name):
        raise DefinitionError(f"{name!r} is not a valid name for a {location}.")


def _add_parameter(plan: Plan, parameter: Parameter, schemas: Schemas) -> None:
    _check_style(parameter)
    name, location, schema = parameter.name, parameter.location, parameter.schema_
    if parameter.content:
        kind, media_type = choose_media(parameter.content)
        if kind != "json":
            raise DefinitionError(f"The parameter {name!r} is of the unsupported type {media_type}.")
        schema = read(Media, parameter.content[media_type], schemas.root).schema_
    schema = described(schemas.convert(schema), parameter.description)
    plan.parameters[plan.offer(name, location, schema, parameter.required or location == "path")] = parameter


def _accept(operation: Operation, root: JsonObject) -> str | None:
    """The JSON type to ask for, where an answer comes in several types."""
    with suppress(DefinitionError):  # A damaged description of the answer does not stop the call.
        for status, response in follow(operation.definition.get("responses", {}), root).items():
            if status.startswith("2") and len(types := follow(follow(response, root).get("content", {}), root)) > 1:
                kind, media_type = choose_media(types)
                return media_type if kind == "json" and "*" not in media_type else None
    return None
