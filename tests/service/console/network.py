"""A network between the browser and the service, whose connections a test can cut."""

import socket
from contextlib import suppress
from threading import Lock, Thread
from urllib.parse import urlsplit


class Network:
    """Open the console at `url`."""

    def __init__(self, service_url):
        self._port = urlsplit(service_url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._is_up, self._lock = [], True, Lock()
        self.url = service_url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}")
        self.lose_answer_to = None
        """The start of a request that is to arrive, and have its connection cut in place of an answer, once."""

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.go_down()

    def cut(self):
        """Chromium sends a request again by itself if this happens on a connection that it has used before."""
        with self._lock:
            while self._sockets:
                _close(self._sockets.pop())

    def go_down(self):
        self._is_up = False
        self.cut()

    def come_back(self):
        self._is_up = True

    def _accept(self):
        with suppress(OSError):
            while browser := self._listener.accept()[0]:
                with self._lock:  # Else a connection could slip in as the network goes down.
                    if not self._is_up:
                        _close(browser)
                        continue
                    service, doomed = socket.create_connection(("127.0.0.1", self._port)), []
                    self._sockets += browser, service
                Thread(target=self._carry, args=(browser, service, doomed), daemon=True).start()
                Thread(target=self._carry, args=(service, browser, doomed), daemon=True).start()

    def _carry(self, source, target, doomed):
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in doomed:
                if self.lose_answer_to and data.startswith(self.lose_answer_to.encode()):
                    self.lose_answer_to = None
                    doomed.append(target)
                target.sendall(data)
        _close(source)
        _close(target)


def _close(connection):
    with connection, suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
