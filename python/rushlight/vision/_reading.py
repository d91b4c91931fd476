"""RGB images for datasets, by Pillow: for a user's own transform, and for files that the native decoders refuse."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rushlight.vision import _pillow

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG"


@contextmanager
def opened(data: bytes) -> Iterator[Any]:
    """The file as a Pillow image, which is decoded when it is used. Any failure becomes an `OSError`."""
    Image = _pillow.require()
    try:
        # Loading alone leaves the pixels' checksums unread.
        if data.startswith(PNG) and not _pillow.require("ImageFile").LOAD_TRUNCATED_IMAGES:
            try:
                Image.open(io.BytesIO(data)).verify()
            except (OSError, SyntaxError) as error:
                # An early end is for the decoder to judge: all the pixels may be there.
                if "checksum" in str(error):
                    raise
        image = Image.open(io.BytesIO(data))
        # Whatever the file is called, Pillow would have Ghostscript run it as a program.
        if image.format == "EPS":
            raise OSError("it is a PostScript program, and not an image")
        yield image
    except Image.UnidentifiedImageError:
        raise OSError("it is not an image, or its header is damaged" if data else "it is empty") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds.
        raise OSError(str(error) or "it is damaged") from None


def is_wide(image: Any) -> bool:
    """Whether a Pillow image is grey with more than eight bits."""
    return image.mode.startswith(("I", "F"))


def _decode(data: bytes) -> Any:
    with opened(data) as image:
        image.load()
        image.info.pop("transparency", None)
        if is_wide(image) and np.asarray(image).max() > 255:
            warnings.warn(
                "a grey image has values above 255, which are clipped in RGB, as in torchvision."
                " To keep them, read it with vision.io.read_image, which ImageFolder takes as its loader",
                stacklevel=1,
            )
        return image.convert("RGB")


def read(name: str, data: bytes) -> Any:
    """A Pillow image in RGB. Errors have the file's name."""
    try:
        return _decode(data)
    except OSError as error:
        raise OSError(f"{name}: {error}") from None


def rescue(data: bytes, refusal: str) -> tuple[bytes, int, int]:
    """The RGB pixels, height and width of a file that a native decoder refused. Called from Rust, on any thread."""
    try:
        image = _decode(data)
    except (ImportError, OSError) as error:
        if data.startswith((JPEG, PNG)):
            raise OSError(refusal) from None
        raise OSError(f"{refusal}, so {error}" if isinstance(error, ImportError) else error) from None
    return image.tobytes(), image.height, image.width
