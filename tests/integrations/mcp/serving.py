import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support import eventually
from toolrail.integrations.mcp.server import Access, McpEndpoint


@contextmanager
def running(app, port=0):
    """An ASGI app on loopback, with no lifespan events. Yields its address."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        # A request would be lost if it crossed the closing of an idle connection.
        patience = {"timeout_keep_alive": 3600, "timeout_graceful_shutdown": 60}
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error", **patience))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def endpoint(executor, **access):
    async def app(scope, receive, send):
        await McpEndpoint(executor).handle(scope, receive, send, Access(**access))

    return app
