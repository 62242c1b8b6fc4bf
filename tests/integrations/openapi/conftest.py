import socket
import threading

import httpx2
import pytest
import uvicorn

from tests.integrations.openapi import shop


@pytest.fixture(scope="module")
def url():
    server = uvicorn.Server(uvicorn.Config(shop.app, log_config=None, log_level="critical", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join(10)


@pytest.fixture
def client(url):
    shop.requests.clear()
    headers = {"X-Shop": shop.KEY, "X-Tenant": "north-branch"}
    with httpx2.Client(base_url=url, headers=headers, follow_redirects=True, trust_env=False) as client:
        yield client
