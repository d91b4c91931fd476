"""Decoding with Pillow: for a user's own transform, and for the files that the native decoders refuse."""

import io
from typing import Any

import numpy as np

from rushlight.vision import _pillow

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG"


def decode(data: bytes, mode: str | None = "RGB") -> Any:
    """An image with eight bits a sample. Without a mode, it is the nearest of L, LA, RGB and RGBA."""
    Image = _pillow.require()
    try:
        # Loading alone leaves the pixels' checksums unread.
        if data.startswith(PNG) and not _pillow.require("ImageFile").LOAD_TRUNCATED_IMAGES:
            Image.open(io.BytesIO(data)).verify()
        image = Image.open(io.BytesIO(data))
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
            # Pillow's own conversion clips at 255, which leaves almost everything white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if mode is None:
            has_alpha = image.mode.endswith("A") or "transparency" in image.info
            mode = ("L" if Image.getmodebase(image.mode) == "L" else "RGB") + "A" * has_alpha
        if not mode.endswith("A"):
            image.load()
            image.info.pop("transparency", None)
        return image.convert(mode)
    except Image.UnidentifiedImageError:
        raise OSError("it is not an image, or its header is damaged" if data else "it is empty") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds.
        raise OSError(str(error) or "it is damaged") from None


def read(name: str, data: bytes, mode: str | None = "RGB") -> Any:
    """`decode`, with the file's name in its errors."""
    try:
        return decode(data, mode)
    except OSError as error:
        raise OSError(f"{name}: {error}") from None


def rescue(data: bytes, refusal: str) -> tuple[bytes, int, int]:
    """The RGB pixels, height and width of a file that a native decoder refused. Called from Rust, on any thread."""
    try:
        image = decode(data)
    except (ImportError, OSError) as error:
        if data.startswith((JPEG, PNG)):
            raise OSError(refusal) from None
        raise OSError(f"{refusal}, so {error}" if isinstance(error, ImportError) else error) from None
    return image.tobytes(), image.height, image.width
