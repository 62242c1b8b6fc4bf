"""Converts other libraries' types. They are known by name, so that none of those libraries is imported."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import BytesIO
from typing import Any

from pydantic_core import from_json

from toolrail.media import File, Image
from toolrail.rendering.hidden import hidden_fields
from toolrail.rendering.writer import dump_model
from toolrail.utils.decoding import charset_of, decode
from toolrail.utils.sensitive import MASK, is_secret_name

NOT_LOADED = "[not loaded]"


def library_converter(cls: type) -> Callable[[Any], Any] | None:
    """Find the converter for a class, if it is one of another library's that we know."""
    if hasattr(cls, "__mapper__"):
        return _sqlalchemy_object
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return next((_CONVERTERS[name] for name in names if name in _CONVERTERS), None)


# Databases


def _sqlalchemy_object(row: Any) -> Any:
    """Give the columns alone: no relation, and none that is deferred."""
    state = sys.modules["sqlalchemy"].inspect(row)
    keys = [state.mapper.get_property_by_column(column).key for column in state.mapper.primary_key]
    identity = dict(zip(keys, state.identity or (), strict=False))
    columns = {}
    for column in state.mapper.column_attrs:
        if column.key in state.dict or (not column.deferred and column.key in state.expired_attributes):
            try:
                columns[column.key] = getattr(row, column.key)  # After a commit, this reads the row again.
            except Exception:  # Its session has closed, or is an async one.
                columns[column.key] = identity.get(column.key, NOT_LOADED)
    if hasattr(row, "model_dump") and NOT_LOADED not in columns.values():  # SQLModel
        return _without_secrets(dump_model(row))
    excluded = hidden_fields(state.class_)
    return _without_secrets({name: value for name, value in columns.items() if name not in excluded})


def _django_object(row: Any) -> Any:
    """Give the loaded columns alone. A foreign key is its id."""
    loaded = vars(row)
    return _without_secrets({f.attname: loaded[f.attname] for f in row._meta.concrete_fields if f.attname in loaded})


def _row(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """Pair a row's names with its values. A join may give two columns one name."""
    return dict(zip(_distinct(names), values, strict=True))


def _without_secrets(columns: dict[str, Any]) -> dict[str, Any]:
    """Mask the columns that nobody chose to return, such as a password's hash."""
    return {
        name: MASK if isinstance(value, str | bytes) and is_secret_name(name) else value
        for name, value in columns.items()
        if not name.startswith("_")
    }


# Frames and arrays


def _pandas_frame(frame: Any) -> list[dict[str, Any]]:
    if _has_labels(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names = _distinct(".".join(filter(None, map(str, c))) if isinstance(c, tuple) else str(c) for c in frame.columns)
    columns = [_pandas_values(frame.iloc[:, position]) for position in range(len(names))]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _pandas_series(series: Any) -> Any:
    """A series is often a count or a sum for each label, and a label may well be a number."""
    index = series.index
    if type(index).__name__ == "RangeIndex" and index.name is None and (index.start, index.step) == (0, 1):
        return _pandas_values(series)
    if index.is_unique and index.nlevels == 1:
        return dict(zip(map(str, index), _pandas_values(series), strict=True))
    return series.to_frame("value" if series.name is None else series.name).reset_index(allow_duplicates=True)


def _pandas_values(column: Any) -> list[Any]:
    missing = sys.modules["pandas"].isna(column).tolist()
    return [None if is_missing else value for value, is_missing in zip(column.tolist(), missing, strict=True)]


def _has_labels(index: Any) -> bool:
    """Unnamed integers are only the rows' positions, from before they were filtered or sorted."""
    return index.nlevels > 1 or index.name is not None or index.dtype.kind not in "iu"


def _distinct(names: Iterable[str]) -> list[str]:
    """Number the names that repeat, so that no column replaces another."""
    names = list(names)
    if len(set(names)) == len(names):
        return names
    counts = Counter(names)
    return [f"{name}#{place}" if counts[name] > 1 else name for place, name in enumerate(names, 1)]


def _numpy(array: Any) -> Any:
    names = array.dtype.names
    if names:
        return [_numpy(row) for row in array] if array.ndim else {name: array[name] for name in names}
    if array.dtype.kind in "mM":  # `tolist` would give nanoseconds as bare integers.
        return [_numpy(item) for item in array] if array.ndim else None if str(array) == "NaT" else str(array)
    return array.tolist()


# Documents and images


def _image(picture: Any) -> Image:
    buffer = BytesIO()
    (picture if picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else picture.convert("RGB")).save(buffer, "PNG")
    return Image(buffer.getvalue())


def _http(status: int, headers: Any, body: bytes) -> dict[str, Any]:
    """Give the status and the body. Headers and the address stay out, as they carry cookies and keys."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type.startswith("image/") and not media_type.endswith("xml"):
        return {"status": status, "body": Image(body, media_type)}
    if media_type == "application/pdf":
        return {"status": status, "body": File(body, media_type)}
    if media_type.endswith("json"):
        with suppress(ValueError):
            return {"status": status, "body": from_json(body)}
    content_type = headers.get("content-type", "")
    decoded = decode(body, content_type) if media_type.startswith("text/") or charset_of(content_type) else None
    if decoded and decoded.caveat:
        return {"status": status, "encoding": decoded.caveat, "body": decoded.text}
    return {"status": status, "body": decoded.text if decoded else body}


def _client_response(response: Any) -> dict[str, Any]:
    return _http(response.status_code, response.headers, response.content)


def _xml(module: str) -> Callable[[Any], str]:
    def convert(tree: Any) -> str:
        root = tree.getroot() if hasattr(tree, "getroot") else tree
        return str(sys.modules[module].tostring(root, encoding="unicode"))

    return convert


def _mail(message: Any) -> dict[str, Any]:
    from email import message_from_bytes, policy

    if not hasattr(message, "get_body"):  # The older kind, which leaves headers and bodies encoded.
        message = message_from_bytes(message.as_bytes(), policy=policy.default)
    mail: dict[str, Any] = {
        name: str(message[name]) for name in ("from", "to", "cc", "date", "subject") if message[name]
    }
    body = message.get_body(("plain", "html"))
    if body is not None:
        mail["body"] = body.get_content() if body.get_param("charset") else body.get_payload(decode=True)
    names = [part.get_filename() or part.get_content_type() for part in message.iter_attachments()]
    if names:
        mail["attachments"] = names
    return mail


def unevaluated(query: Any) -> None:
    """Refuse a query that has not been run."""
    raise TypeError("It is a query that has not been run.")


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "django.Model": _django_object,
    "django.QuerySet": list,
    "django.RawQuerySet": list,
    "django.BaseManager": unevaluated,
    "sqlite3.Row": lambda row: _row(row.keys(), row),
    "sqlalchemy.Row": lambda row: _row(row._fields, row),
    "sqlalchemy.URL": str,  # A named tuple, whose text leaves its password out.
    "sqlalchemy.Query": unevaluated,
    "sqlalchemy.Executable": unevaluated,
    "pandas.DataFrame": _pandas_frame,
    "pandas.Series": _pandas_series,
    "pandas.Index": _pandas_values,
    "pandas.NaTType": lambda _: None,
    "pandas.NAType": lambda _: None,
    "polars.DataFrame": lambda frame: frame.to_dicts(),
    "polars.Series": lambda series: series.to_list(),
    "polars.LazyFrame": unevaluated,
    "numpy.ndarray": _numpy,
    "numpy.generic": _numpy,
    "PIL.Image": _image,
    "requests.Response": _client_response,
    "httpx.Response": _client_response,
    "httpx2.Response": _client_response,
    "urllib3.BaseHTTPResponse": lambda response: _http(response.status, response.headers, response.data),
    "starlette.Response": lambda response: _http(response.status_code, response.headers, response.body),
    "xml.Element": lambda node: node.toxml() if hasattr(node, "toxml") else _xml("xml.etree.ElementTree")(node),
    "xml.ElementTree": _xml("xml.etree.ElementTree"),
    "xml.Document": lambda document: document.toxml(),
    "lxml._Element": _xml("lxml.etree"),
    "lxml._ElementTree": _xml("lxml.etree"),
    "email.Message": _mail,
}
