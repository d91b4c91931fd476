"""Image files, by `rushlight.vision.io`. As in torchvision, a failure is a `RuntimeError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight import _C
from rushlight._C import Tensor
from rushlight.vision import io

_SIGNATURES = {"JPEG": rb"\xff\xd8\xff", "PNG": rb"\x89PNG", "GIF": rb"GIF8", "WebP": rb"RIFF[\s\S]{4}WEBP"}


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        raise RuntimeError(str(error)) from None


@_runtime_errors()
def read_file(path: str) -> Tensor:
    return io.read_file(path)


@_runtime_errors()
def write_file(path: str, data: Tensor) -> Tensor:
    io.write_file(path, data)
    return data


@_runtime_errors()
def decode(form: str | None, data: Tensor, mode: int = 0, upright: bool = False) -> Tensor:
    """`form` is the format that the file must have, if any."""
    if form is not None and not re.match(_SIGNATURES[form], io._as_bytes(data)):
        raise RuntimeError(f"the data is not a {form} file")
    return io.decode_image(data, io.ImageReadMode(mode), upright)


def decode_jpegs(files: list[Tensor], mode: int, device: _C.device) -> list[Tensor]:
    return [decode("JPEG", data, mode).to(device) for data in files]


@_runtime_errors()
def encode_jpeg(image: Tensor, quality: int) -> Tensor:
    return io.encode_jpeg(image, quality)


def encode_jpegs(images: list[Tensor], quality: int) -> list[Tensor]:
    return [encode_jpeg(image.cpu(), quality).to(image.device) for image in images]


@_runtime_errors()
def encode_png(image: Tensor, level: int) -> Tensor:
    return io.encode_png(image, level)
