"""Running the app on uvicorn."""

import gc
import socket
from contextlib import suppress

from fastapi import FastAPI

from toolrail.errors import UsageError
from toolrail.service.service import SHUTDOWN_SECONDS, Service
from toolrail.utils.extras import needs_extra

with needs_extra("service"):
    import uvicorn

YOUNG_OBJECTS = 50_000


def listen(host: str, port: int) -> socket.socket:
    """Bound before the app starts, so that a taken port is a plain error and resumes nothing."""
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
    """Until SIGTERM or Ctrl-C, after which running calls get to finish."""
    service: Service = app.state.service

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.stop()  # uvicorn tells the app only once every stream has ended, which they would not.
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS
    )
    calm_collector()
    with suppress(KeyboardInterrupt):
        Server(config).run([listener])


def calm_collector() -> None:
    """By default it runs every few requests, and walks all the modules and all the requests in flight in vain."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
