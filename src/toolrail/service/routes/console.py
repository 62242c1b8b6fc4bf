"""The console's static files. They hold no data, and need no key."""

from pathlib import Path

from fastapi import APIRouter, Response

from toolrail.service.problems import Problem

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parents[1] / "console").iterdir() if path.suffix in _TYPES}
_HEADERS = {
    # Trusted Types make the browser itself refuse any script that would turn text into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Referrer-Policy": "same-origin",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> Response:
    return static_file("index.html")


@router.get("/console/{name}")
def static_file(name: str) -> Response:
    if name not in _FILES:
        raise Problem(404, "not_found", "There is no such file.")
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=_TYPES[_FILES[name].suffix])
