"""Writing validated arguments into a request. An argument stays a value, or the call is refused."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote, urlencode

from toolrail.errors import ToolError, ToolErrorType
from toolrail.integrations.openapi.arguments import Body, Encoding, Parameter, Plan, Reserved
from toolrail.integrations.openapi.operations import PLACEHOLDER, Operation, Routes
from toolrail.spec import JsonObject

Pairs = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_METHOD_OVERRIDE = re.compile(r" *[_.]method(\[.*)?")  # PHP reads a dot in a name as an underscore.
_ALLOWED = {
    # Many servers decode %2F before they choose a route, so escaping a slash is not enough.
    "path": (re.compile(r"[^/\\\x00-\x1f\x7f]{1,2000}"), "1 to 2,000 characters, with no slash or control character"),
    "header": (re.compile(r"(?! )[ -~]*(?<! )"), "printable ASCII, with no space at either end"),
    "cookie": (re.compile(r'(?:(?![";\\])[!-~])*'), "printable ASCII, with no space, quote, semicolon or backslash"),
}


def texts_in(location: str, plan: Plan, arguments: JsonObject) -> dict[str, str]:
    """The given parameters of the path, the headers or the cookies."""
    pattern, rule = _ALLOWED[location]
    texts = {}
    for argument, parameter, value in _given(location, plan, arguments):
        texts[parameter.name] = _joined(argument, value, parameter)
        if not pattern.fullmatch(texts[parameter.name]):
            raise refusal(f"{argument}: goes in the request's {location}, so it must be {rule}")
    return texts


def path_of(operation: Operation, plan: Plan, arguments: JsonObject, routes: Routes) -> str:
    texts = texts_in("path", plan, arguments)
    if missing := set(PLACEHOLDER.findall(operation.path)) - texts.keys():
        raise refusal(f"{min(missing)}: goes in the request's path, so it cannot be null")
    path = PLACEHOLDER.sub(lambda match: quote(texts[match[1]], safe=","), operation.path)
    plain = unquote(path)
    # Some servers drop what follows a semicolon in a segment.
    if any(segment.partition(";")[0] in (".", "..") for segment in plain.split("/")) or routes.diverts(
        operation, plain
    ):
        raise refusal(f"{', '.join(texts)}: this value would lead to another path than {operation.path}")
    return path


def query_of(plan: Plan, arguments: JsonObject, reserved: Reserved) -> Pairs:
    declared = {parameter.name for parameter in plan.parameters.values() if parameter.location == "query"}
    query = []
    for argument, parameter, value in _given("query", plan, arguments):
        pairs = _pairs(parameter.name, value, parameter)
        chosen = {key for key, _ in pairs} - {parameter.name}  # An exploded object chooses its own keys.
        _keep_method(chosen)
        for key in chosen:
            stem = key.partition("[")[0]
            if key in declared or (stem != parameter.name and (stem in declared or reserved.holds("query", stem))):
                raise refusal(f"{argument}: the key {key!r} belongs to another parameter")
        query += pairs
    return query


def body_of(plan: Plan, arguments: JsonObject) -> tuple[JsonObject, dict[str, str]]:
    """The keywords of `build_request` that carry the body, and its headers."""
    if (body := plan.body) is None:
        return {}, {}
    fields = {name: value for name, value in arguments.items() if name not in plan.parameters}
    if not fields and not body.required:
        return {}, {}
    value: Any = fields[body.argument] if body.argument else fields
    pairs = _form(body, value) if body.kind in ("form", "multipart") else []
    keys = dict(pairs or (value if isinstance(value, dict) else {})).keys()
    _keep_method(keys if body.argument else keys - fields.keys())
    if body.kind == "multipart":
        return {"files": [(name, (None, text.encode())) for name, text in pairs]}, {}
    if body.kind == "form":
        value = urlencode(pairs)
    text = json.dumps(value, ensure_ascii=False) if body.kind == "json" else value
    return {"content": text.encode()}, {"Content-Type": body.media_type}


def refusal(problem: str) -> ToolError:
    return ToolError(f"Invalid arguments, so the call did not run.\n- {problem}", type=ToolErrorType.VALIDATION)


def _keep_method(keys: Iterable[str]) -> None:
    """For the keys that the model chose, and not the document."""
    for key in keys:
        if _METHOD_OVERRIDE.fullmatch(key):
            raise refusal(f"{key}: some servers would take this key for the request's method")


def _given(location: str, plan: Plan, arguments: JsonObject) -> Iterator[tuple[str, Parameter, Any]]:
    for argument, parameter in plan.parameters.items():
        if parameter.location == location and (value := arguments.get(argument)) is not None:
            yield argument, parameter, json.dumps(value) if parameter.content else value


def _form(body: Body, value: Any) -> Pairs:
    if not isinstance(value, dict):
        raise refusal(f"{body.argument}: is sent as a form, so it must be an object")
    pairs = []
    for name, item in value.items():
        if item is not None:
            # An object with no stated encoding goes as JSON, under its own name.
            is_json = isinstance(item, dict) and name not in body.encodings
            pairs += _pairs(name, _text(item) if is_json else item, body.encodings.get(name, Encoding()))
    return pairs


def _pairs(name: str, value: Any, encoding: Encoding) -> Pairs:
    if encoding.style == "deepObject":
        return list(_bracketed(name, value))
    if encoding.explodes and isinstance(value, list):
        return [(name, _text(item)) for item in value]
    if encoding.explodes and isinstance(value, dict):
        lists = {key: item if isinstance(item, list) else [item] for key, item in value.items() if item is not None}
        return [(key, _text(item)) for key, items in lists.items() for item in items]
    return [(name, _joined(name, value, encoding))]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """`filter[age][min]=3`."""
    if not isinstance(value, dict | list):
        yield name, _text(value)
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if re.search(r"[][]", str(key)):
            raise refusal(f"{name}: a key cannot hold a square bracket")
        yield from _bracketed(f"{name}[{key}]", item)


def _joined(name: str, value: Any, encoding: Encoding) -> str:
    """`3,4,5`, `role,admin` or `role=admin`."""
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
