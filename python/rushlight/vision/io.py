"""Image files as tensors of shape `[C, H, W]`. JPEG and PNG are decoded natively, and the rest needs Pillow."""

import os
from enum import Enum
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing
from rushlight.vision import _decoding
from rushlight.vision.transforms.functional import to_pil_image

__all__ = [
    "ImageReadMode",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

_Path = str | os.PathLike[str]


class ImageReadMode(Enum):
    """Which channels to decode. `UNCHANGED` keeps the file's own, including palette indices and CMYK."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


_Mode = ImageReadMode | str


def _as_tensor(data: bytes) -> Tensor:
    return _C.tensor(np.frombuffer(data, np.uint8), device="cpu")


def _as_bytes(data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype != _C.uint8 or data.ndim != 1:
        raise TypeError("a file's content must be a uint8 tensor with one dimension, as read_file returns")
    return data.numpy(force=True).tobytes()


def read_file(path: _Path) -> Tensor:
    """A file's bytes."""
    return _as_tensor(Path(path).read_bytes())


def write_file(filename: _Path, data: Tensor) -> None:
    """Writes bytes to a file."""
    Path(filename).write_bytes(_as_bytes(data))


def _decode(name: str, data: bytes, mode: _Mode, upright: bool) -> Tensor:
    if isinstance(mode, str):
        mode = ImageReadMode.__members__.get(mode.upper(), mode)
    return _decoding.decode(name, data, ImageReadMode(mode).value, upright)


def decode_image(
    input: Tensor | _Path, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """Decodes an image from a path or from bytes. The format is detected from the content. 16-bit samples are kept."""
    if isinstance(input, str | os.PathLike):
        return _decode(os.fspath(input), Path(input).read_bytes(), mode, apply_exif_orientation)
    return _decode("the data", _as_bytes(input), mode, apply_exif_orientation)


def read_image(path: _Path, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """Decodes a file."""
    return decode_image(path, mode, apply_exif_orientation)


def decode_png(input: Tensor, mode: _Mode = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """Decodes a file's bytes."""
    return decode_image(input, mode, apply_exif_orientation)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: _Mode = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """Decodes the bytes of a file, or of each in a list, on the CPU, and moves the result to `device`."""
    if isinstance(input, list):
        return [decode_jpeg(data, mode, device, apply_exif_orientation) for data in input]
    return decode_image(input, mode, apply_exif_orientation).to(device)


def _encode(image: Tensor, form: str, **options: int) -> Tensor:
    if not isinstance(image, Tensor) or image.dtype != _C.uint8 or image.ndim != 3:
        raise TypeError("an image to encode must be a uint8 tensor of shape [C, H, W]")
    to_pil_image(image).save(file := BytesIO(), form, **options)
    return _as_tensor(file.getvalue())


def encode_jpeg(input: Tensor, quality: int = 75) -> Tensor:
    """The bytes of a JPEG file, by Pillow."""
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must be from 1 to 100, not {quality}")
    return _encode(input, "JPEG", quality=quality)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file, by Pillow."""
    if not 0 <= compression_level <= 9:
        raise ValueError(f"compression_level must be from 0 to 9, not {compression_level}")
    return _encode(input, "PNG", compress_level=compression_level)


def write_jpeg(input: Tensor, filename: _Path, quality: int = 75) -> None:
    """Writes a JPEG file."""
    write_file(filename, encode_jpeg(input, quality))


def write_png(input: Tensor, filename: _Path, compression_level: int = 6) -> None:
    """Writes a PNG file."""
    write_file(filename, encode_png(input, compression_level))


_missing.explain_missing_names(__name__)
