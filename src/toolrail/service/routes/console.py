"""The console's static files. They hold no data, and need no key."""

from pathlib import Path

from fastapi import APIRouter, Response

from toolrail.service.errors import Problem

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = Path(__file__).parents[1] / "console"
_FILES = {
    path.relative_to(_FOLDER).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
    for path in _FOLDER.rglob("*")
    if path.suffix in _TYPES
}
_HEADERS = {
    # Trusted Types make the browser itself refuse any script that would turn text into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Referrer-Policy": "same-origin",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return await static_file("index.html")


@router.get("/console/{name:path}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise Problem(404, "not_found", "There is no such file.")
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)
