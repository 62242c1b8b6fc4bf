"""Scales large images down for a request.

A phone's photo has 4 to 8 MB. Some providers refuse one, a few together pass any provider's limit on a request, and
all of them scale it down before the model sees it. The history keeps the original.
"""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from io import BytesIO

from toolrail.transcript import Attachment

LARGE_BYTES = 3_750_000
"""Every provider takes an image up to this size."""
_PIXELS = 3_000_000
_MOST_DECODED_PIXELS = 64_000_000


def is_large_image(file: Attachment) -> bool:
    return file["media_type"].startswith("image/") and len(file["data"]) * 3 // 4 > LARGE_BYTES


def scaled_down(file: Attachment) -> Attachment:
    """Give a large image as a smaller JPEG. It stays as it is if Pillow is not installed, or cannot read it."""
    if not is_large_image(file):
        return file
    data = _cached_jpeg(_Original(sha256(file["data"].encode()).digest(), [file["data"]]))
    return {**file, "media_type": "image/jpeg", "data": data} if data else file


@dataclass(frozen=True)
class _Original:
    """This is the cache's key. Its data is taken out when it is used, so that the cache does not keep it alive."""

    digest: bytes
    data: list[str] = field(compare=False)


@lru_cache(maxsize=32)  # An image is sent again with each request of a run.
def _cached_jpeg(original: _Original) -> str | None:
    try:
        return b64encode(_small_jpeg(b64decode(original.data.pop()))).decode()
    except Exception:  # Pillow raises many kinds for a damaged file.
        return None


def _small_jpeg(data: bytes) -> bytes:
    from PIL import Image, ImageOps

    picture: Image.Image = Image.open(BytesIO(data), formats=["JPEG", "PNG", "WEBP", "GIF"])
    scale = min((_PIXELS / (picture.width * picture.height)) ** 0.5, 1)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    picture.draft(None, size)  # A JPEG is then decoded at a fraction of its size.
    if picture.width * picture.height > _MOST_DECODED_PIXELS:
        raise ValueError("It has too many pixels.")
    if picture.mode == "I;16":  # Converting it would clip all but the darkest greys to white.
        picture = picture.point(lambda level: level / 256)
    small = picture.convert("RGBA" if picture.has_transparency_data else "RGB").resize(size)
    upright = ImageOps.exif_transpose(small)
    on_white = Image.new("RGB", upright.size, "white")
    on_white.paste(upright, mask=upright if upright.mode == "RGBA" else None)
    buffer = BytesIO()
    on_white.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
