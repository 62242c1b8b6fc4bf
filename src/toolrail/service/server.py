"""Running the app on uvicorn, with its log as lines of JSON."""

import gc
import json
import logging
import socket
from contextlib import suppress
from datetime import UTC, datetime

from fastapi import FastAPI

from toolrail.agent import SHUTDOWN_SECONDS
from toolrail.errors import UsageError
from toolrail.service.errors import request_id
from toolrail.service.service import Service
from toolrail.utils.extras import needs_extra

with needs_extra("service"):
    import uvicorn

YOUNG_OBJECTS = 50_000
KEEP_ALIVE_SECONDS = 620
"""A load balancer that reuses a connection as we close it answers 502, so ours stay open for longer than theirs."""


def listen(host: str, port: int) -> socket.socket:
    """Bind the port before the app starts, so that a taken port is a plain error and resumes nothing."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, after which running calls get to finish."""
    service: Service = app.state.service

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.stop()  # uvicorn tells the app only once every stream has ended, which they would not.
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    calm_collector()
    with suppress(KeyboardInterrupt):
        Server(config).run([listener])


def calm_collector() -> None:
    """Collect garbage less often. By default the collector walks every module and request every few requests."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


class JsonFormatter(logging.Formatter):
    """Writes a record as a line of JSON, with the request's id and the `facts` of `extra={"facts": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)  # All ASCII, so no text from a client can steer a terminal.


def log_as_json(level: str) -> None:
    """Log to standard error. Below warnings, only the service's own lines show, unless `level` is debug."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("toolrail" if level == "debug" else "toolrail.service").setLevel(level.upper())
