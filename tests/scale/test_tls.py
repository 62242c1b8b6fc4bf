"""TLS and the API key, seen from a proxy that ends TLS in front of Temporal."""

import asyncio
import ssl
import subprocess
from contextlib import closing, suppress

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived

from tests.engines import HOST, program
from toolrail import UsageError
from toolrail.cli.options import TemporalOptions


class Proxy:
    """Its certificate signs itself, so it serves as the authority and as the client's too."""

    def __init__(self, temporal, folder):
        self._temporal, self._sent = temporal, bytearray()
        self.cert, self.key = folder / "cert.pem", folder / "key.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
        extensions = "-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"
        subprocess.run([program("openssl", "OpenSSL"), *request.split(), *extensions], cwd=folder, check=True)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.cert)
        self.tls.load_cert_chain(self.cert, self.key)
        self.tls.set_alpn_protocols(["h2"])

    def is_reached_with(self, **options):
        async def reach():
            with closing(await asyncio.start_server(self._forward, HOST, 0, ssl=self.tls)) as server:
                address = f"{HOST}:{server.sockets[0].getsockname()[1]}"
                return await TemporalOptions(temporal=address, **options).runs().is_up()

        return asyncio.run(reach())

    def authorizations(self):
        server = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
        requests = [event for event in server.receive_data(self._sent) if isinstance(event, RequestReceived)]
        return {dict(request.headers).get("authorization") for request in requests}

    async def _forward(self, reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection(HOST, self._temporal.port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, inner_writer, self._sent), pipe(inner_reader, writer, bytearray()))


async def pipe(reader, writer, copy):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            copy += data
            writer.write(data)


@pytest.fixture
def proxy(temporal, tmp_path):
    return Proxy(temporal, tmp_path)


def test_tls_checks_the_servers_certificate(proxy, monkeypatch):
    assert not proxy.is_reached_with(temporal_tls=True)
    assert proxy.is_reached_with(temporal_ca=proxy.cert)
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.cert))
    assert proxy.is_reached_with(temporal_tls=True)


def test_a_certificate_may_be_saved_on_windows(proxy, tmp_path):
    (saved := tmp_path / "saved.pem").write_text(proxy.cert.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert proxy.is_reached_with(temporal_ca=saved)


def test_a_client_certificate_is_presented(proxy):
    proxy.tls.verify_mode = ssl.CERT_REQUIRED
    assert proxy.is_reached_with(temporal_ca=proxy.cert, temporal_cert=proxy.cert, temporal_key=proxy.key)
    assert not proxy.is_reached_with(temporal_ca=proxy.cert)


def test_an_api_key_is_sent_and_never_in_the_clear(proxy, temporal, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.cert))
    monkeypatch.setenv("TEMPORAL_API_KEY", "dummy\n")
    assert proxy.is_reached_with()
    assert proxy.authorizations() == {"Bearer dummy"}
    assert not asyncio.run(TemporalOptions(temporal=temporal.address).runs().is_up())


def test_a_wrong_certificate_file_is_named(proxy, tmp_path):
    (empty := tmp_path / "empty.pem").touch()
    for message, options in {
        "go together": {"temporal_cert": proxy.cert},
        "absent.pem cannot be read": {"temporal_ca": tmp_path / "absent.pem"},
        "empty.pem is not a PEM file": {"temporal_ca": empty},
    }.items():
        with pytest.raises(UsageError, match=message):
            proxy.is_reached_with(**options)
