"""Writing validated arguments into a request. An argument stays a value, or the call is refused."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote, urlencode
from uuid import NAMESPACE_OID, uuid4, uuid5

from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.openapi.arguments import Body, RequestPlan
from toolrail.integrations.openapi.operations import JSON_PATCH, PLACEHOLDER, Encoding, Operation, Parameter, Style
from toolrail.integrations.openapi.reserved import Reserved
from toolrail.integrations.openapi.routes import Routes
from toolrail.spec import JsonObject

Pairs = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_METHOD_OVERRIDE = re.compile(r" *[_.]method(\[.*)?")  # PHP reads a dot in a name as an underscore.
_PLAIN_KEY = re.compile(r"[!-~]{1,64}")
_RESERVED = ":/?@!$'()*,"  # What `allowReserved` lets through: RFC 3986's set, less what could end the value.
_ALLOWED = {
    "path": (
        re.compile(r"[^\\\x00-\x1f\x7f]{1,2000}"),
        "1 to 2,000 printable characters, with no backslash",
    ),
    "header": (re.compile(r"(?! )[ -~]*(?<! )"), "printable ASCII, with no space at either end"),
    "cookie": (re.compile(r'(?:(?![";\\])[!-~])*'), "printable ASCII, with no space, quote, semicolon or backslash"),
}


def texts_in(location: str, plan: RequestPlan, arguments: JsonObject) -> dict[str, str]:
    """Write the given parameters of the path, the headers or the cookies as text."""
    pattern, rule = _ALLOWED[location]
    texts = {}
    for argument, parameter, value in _given(location, plan, arguments):
        texts[parameter.name] = _joined(argument, value, parameter)
        if not pattern.fullmatch(texts[parameter.name]):
            raise refusal(f"{argument}: goes in the request's {location}, so it must be {rule}")
    return texts


def path_of(operation: Operation, plan: RequestPlan, arguments: JsonObject, routes: Routes) -> str:
    texts, slashes = texts_in("path", plan, arguments), routes[operation].slashes
    missing = set(PLACEHOLDER.findall(operation.route)) - texts.keys()
    if missing:
        raise refusal(f"{min(missing)}: goes in the request's path, so it cannot be null")
    for name, text in texts.items():
        if "/" in text and name not in slashes:  # Escaping it is not enough: many servers decode before they route.
            raise refusal(f"{name}: goes in the request's path, so it cannot hold a slash")
        if "" in text.split("/"):
            raise refusal(f"{name}: cannot start or end with a slash, or hold two in a row")
        texts[name] = quote(text, safe=",/" if slashes.get(name) == "keep" else ",")
    path = PLACEHOLDER.sub(lambda match: texts[match[1]], operation.route)
    # Some servers drop what follows a semicolon in a segment.
    climbs = any(segment.partition(";")[0] in (".", "..") for segment in unquote(path).split("/"))
    if climbs or routes.diverts(operation, unquote(path.replace("%2F", "%252F"))):
        raise refusal(f"{', '.join(texts)}: this value would lead to another path than {operation.route}")
    return path


def query_of(operation: Operation, plan: RequestPlan, arguments: JsonObject, reserved: Reserved) -> str:
    everything = [*plan.parameters.values(), *(parameter for parameter, _ in plan.fixed)]
    declared = {parameter.name for parameter in everything if parameter.location == "query"}
    query = []
    for argument, parameter, value in _given("query", plan, arguments):
        pairs = _pairs(parameter.name, value, parameter)
        chosen = {key for key, _ in pairs} - {parameter.name}  # An exploded object chooses its own keys.
        _keep_method(chosen)
        for key in chosen:
            stem = key.partition("[")[0]
            is_taken = stem in declared or stem in reserved.fixed or reserved.holds("query", stem, operation)
            if key in declared or (stem != parameter.name and is_taken):
                raise refusal(f"{argument}: the key {key!r} belongs to another parameter")
        is_joined = isinstance(value, dict | list) and parameter.style == "form" and not parameter.explodes
        safe = _RESERVED if parameter.allow_reserved else "," if is_joined else ""
        query += [f"{quote(key, safe='')}={quote(text, safe=safe)}" for key, text in pairs]
    return "&".join(query)


def body_of(plan: RequestPlan, arguments: JsonObject) -> tuple[JsonObject, dict[str, str]]:
    """Give the keywords of `build_request` that carry the body, and the body's headers."""
    body = plan.body
    if body is None:
        return {}, {}
    fields = {name: value for name, value in arguments.items() if name not in plan.parameters}
    fixed = {name: value for name, value in body.fixed.items() if value is not None}
    if not (fields or fixed or body.required):
        return {}, {}
    value: Any = fields.get(body.argument, {}) if body.argument else fields
    is_form = body.kind in ("form", "multipart")
    keys = {key for key, _, _ in _form(body, value)} if is_form else set(value if isinstance(value, dict) else ())
    _keep_method(keys if body.argument else keys - fields.keys())
    taken = body.fixed.keys() & {key.partition("[")[0] for key in keys}
    if taken:
        raise refusal(f"{min(taken)}: cannot be set")
    if fixed and isinstance(value, dict):
        value = value | fixed
    if body.kind == "multipart":
        return {"files": [(name, (None, text.encode(), media)) for name, text, media in _form(body, value)]}, {}
    if body.kind == "form":
        value = urlencode([(name, text) for name, text, _ in _form(body, value)])
    media_type = JSON_PATCH if body.takes_json_patch and isinstance(value, list) else body.media_type
    text = json.dumps(value, ensure_ascii=False) if body.kind == "json" else value
    return {"content": text.encode()}, {"Content-Type": media_type}


def key_headers_of(plan: RequestPlan, key: str | None) -> dict[str, str]:
    """Fill the idempotency headers with the call's key, or with a UUID made from it where the key would not fit."""
    key = key or str(uuid4())  # A tool that is called as a plain function has no key.
    headers = {}
    for name, schema in plan.key_headers.items():
        is_free_text = schema.keys().isdisjoint({"format", "pattern", "minLength", "maxLength"})
        fits = is_free_text and _PLAIN_KEY.fullmatch(key)
        headers[name] = key if fits else str(uuid5(NAMESPACE_OID, key))
    return headers


def refusal(problem: str) -> ToolError:
    return ToolError(f"Invalid arguments, so the call did not run.\n- {problem}", type=ToolErrorType.VALIDATION)


def _keep_method(keys: Iterable[str]) -> None:
    """Refuse a key that would change the method. It is for the keys that the model chose, and not the document."""
    for key in keys:
        if _METHOD_OVERRIDE.fullmatch(key):
            raise refusal(f"{key}: some servers would take this key for the request's method")


def _given(location: str, plan: RequestPlan, arguments: JsonObject) -> Iterator[tuple[str, Parameter, Any]]:
    offered = ((argument, parameter, arguments.get(argument)) for argument, parameter in plan.parameters.items())
    for argument, parameter, value in *offered, *((each.name, each, value) for each, value in plan.fixed):
        if parameter.location == location and value is not None:
            yield argument, parameter, json.dumps(value) if parameter.content else value


def _form(body: Body, value: Any) -> Iterator[tuple[str, str, str | None]]:
    """Yield each field's name, text and content type."""
    if not isinstance(value, dict):
        raise refusal(f"{body.argument}: is sent as a form, so it must be an object")
    for name, given in value.items():
        if given is None:
            continue
        encoding = body.encodings.get(name, Encoding())
        if encoding.has_style:
            yield from ((key, text, None) for key, text in _pairs(name, given, encoding))
            continue
        stated = encoding.content_type.partition(",")[0].strip()
        for item in given if isinstance(given, list) else [given]:
            default = "application/json" if isinstance(item, dict | list) else None
            yield name, _text(item), stated if stated and "*" not in stated else default


def _pairs(name: str, value: Any, encoding: Style) -> Pairs:
    if encoding.style == "deepObject":
        return list(_bracketed(name, value))
    if encoding.explodes and isinstance(value, list):
        return [(name, _text(item)) for item in value]
    if encoding.explodes and isinstance(value, dict):
        lists = {key: item if isinstance(item, list) else [item] for key, item in value.items() if item is not None}
        return [(key, _text(item)) for key, items in lists.items() for item in items]
    return [(name, _joined(name, value, encoding))]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Write a nested value as pairs such as `filter[age][min]=3`."""
    if not isinstance(value, dict | list):
        yield name, _text(value)
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if re.search(r"[][]", str(key)):
            raise refusal(f"{name}: a key cannot hold a square bracket")
        yield from _bracketed(f"{name}[{key}]", item)


def _joined(name: str, value: Any, encoding: Style) -> str:
    """Write a value as one text, such as `3,4,5`, `role,admin` or `role=admin`."""
    if isinstance(value, dict) and encoding.explodes:
        value = [f"{key}={_text(item)}" for key, item in value.items()]
    elif isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if not isinstance(value, list):
        return _text(value)
    delimiter = _DELIMITERS.get(encoding.style, ",")
    items = [_text(item) for item in value]
    if any(delimiter in item for item in items):
        raise refusal(f"{name}: its items are joined by {delimiter!r}, so none can hold one")
    return delimiter.join(items)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
