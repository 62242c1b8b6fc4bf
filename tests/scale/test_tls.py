"""TLS and the API key, seen from a proxy that ends TLS in front of Temporal."""

import asyncio
import ssl
import subprocess
from contextlib import closing, suppress

import pytest

from tests.engines import HOST, program
from toolrail.cli.temporal_options import TemporalOptions


@pytest.fixture
def certificate(tmp_path, temporal):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    extensions = "-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"
    subprocess.run([program("openssl", "OpenSSL"), *request.split(), *extensions], cwd=tmp_path, check=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


async def is_up_behind_tls(temporal, certificate, **options):
    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def forward(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection(HOST, temporal.port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    context.set_alpn_protocols(["h2"])
    with closing(await asyncio.start_server(forward, HOST, 0, ssl=context)) as proxy:
        return await TemporalOptions(temporal=f"{HOST}:{proxy.sockets[0].getsockname()[1]}", **options).runs().is_up()


def test_tls_checks_the_servers_certificate(temporal, certificate, monkeypatch):
    assert not asyncio.run(is_up_behind_tls(temporal, certificate, temporal_tls=True))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    assert asyncio.run(is_up_behind_tls(temporal, certificate, temporal_tls=True))


def test_an_api_key_is_never_sent_in_the_clear(temporal, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    monkeypatch.setenv("TEMPORAL_API_KEY", "dummy")
    assert asyncio.run(is_up_behind_tls(temporal, certificate))
    assert not asyncio.run(TemporalOptions(temporal=temporal.address).runs().is_up())
