"""Photos as large as a phone makes them."""

import json
import random
import re
import sys
from base64 import b64decode, b64encode
from io import BytesIO

import pytest

from tests.providers.loopback import Loopback
from tests.providers.sdks import NATIVE, agent_on
from tests.support import call
from toolrail import Agent, File, Image
from toolrail.testing import ScriptedModel

pillow = pytest.importorskip("PIL.Image")


def noise(mode, size, pixel_bytes):
    return pillow.frombytes(mode, size, random.Random(0).randbytes(size[0] * size[1] * pixel_bytes))


def saved(picture, kind, **options):
    buffer = BytesIO()
    picture.save(buffer, kind, **options)
    assert buffer.tell() > 4_000_000
    return buffer.getvalue()


@pytest.fixture(scope="module")
def photo():
    """It was taken with the phone upright, which only its EXIF data says."""
    exif = pillow.Exif()
    exif[0x0112] = 6
    return saved(noise("RGB", (4032, 3024), 3), "JPEG", quality=70, exif=exif)


def pictures_in(body):
    encoded = re.findall(r'[",]([/_]9j[/_][\w+/=-]+)', json.dumps(body))
    return [pillow.open(BytesIO(b64decode(each, "-_"))) for each in encoded]


def shown(file):
    return Agent(ScriptedModel(["Seen."])).run([file]).to_messages("anthropic")[0]["content"]


@pytest.mark.parametrize("provider", [*NATIVE, "ollama"])
def test_every_provider_is_shown_three_photos_upright_and_the_history_keeps_them_whole(provider, photo):
    def snap() -> Image:
        return Image(photo)

    with Loopback([[call("snap")], "Seen."]) as server:
        run = agent_on(provider, server, [snap]).run([File(photo), File(photo)])
    assert [picture.size for picture in pictures_in(server.requests[-1].body)] == [(1500, 2000)] * 3
    assert run.messages[0]["content"][0]["image_url"]["url"].endswith(b64encode(photo).decode())


def test_what_is_transparent_becomes_white():
    picture = noise("RGBA", (1200, 1000), 4)
    picture.putalpha(1)
    (small,) = pictures_in(shown(Image(saved(picture, "PNG", compress_level=0))))
    assert small.convert("L").getextrema()[0] > 245


def test_a_scan_with_sixteen_bits_keeps_its_greys():
    (small,) = pictures_in(shown(Image(saved(noise("I;16", (1500, 1500), 2), "PNG", compress_level=0))))
    assert 120 < small.resize((1, 1)).getpixel((0, 0))[0] < 136


def test_without_pillow_the_model_and_the_log_are_told_what_would_help(photo, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with Loopback(["Sorry."]) as server:
        agent_on("anthropic", server).run([File(photo + b"another")])
    for told in json.dumps(server.requests[0].body), caplog.text:
        assert "takes 3.93 MB" in told and "Pillow" in told
