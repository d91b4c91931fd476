"""Tensors as arrays, and arrays as pictures."""

import io
from importlib import import_module
from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import FLOAT8_TYPES
from rushlight.utils.tensorboard._protos import require


def as_array(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.detach()
        return (value.float() if value.dtype in (_C.bfloat16, *FLOAT8_TYPES) else value).numpy(force=True)
    if isinstance(value, list | tuple) and any(isinstance(part, Tensor | list | tuple) for part in value):
        return np.asarray([as_array(part) for part in value])
    return np.asarray(value)


def as_bytes(pixels: Any) -> Any:
    """Anything but uint8 runs from 0 to 1, and is clipped to that."""
    pixels = as_array(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    return np.nan_to_num(pixels.astype(np.float32).clip(0, 1) * 255).astype(np.uint8)


def tiled(images: Any, rows: int, columns: int) -> Any:
    """`[N, H, W, C]` as one image, row by row, with black in the places left over."""
    count, height, width, channels = images.shape
    cells = np.pad(images, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    return cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)


def as_batch(images: Any, dataformats: str) -> Any:
    """Bytes of shape `[N, H, W, C]`, where grey has become RGB."""
    pixels, names = as_bytes(images), dataformats.upper()
    if not len(names) == len(set(names)) == pixels.ndim or not set("HW") <= set(names) <= set("NCHW"):
        raise ValueError(f"dataformats={dataformats!r} does not describe an image of shape {list(pixels.shape)}")
    absent = "".join(name for name in "NC" if name not in names)
    pixels = pixels[(None,) * len(absent)].transpose([(absent + names).index(name) for name in "NHWC"])
    if pixels.size == 0 or pixels.shape[3] > 4:
        raise ValueError(
            f"an image must have 1 to 4 channels and at least one pixel, but as {dataformats} this has shape "
            f"{list(as_array(images).shape)}: check dataformats"
        )
    return pixels.repeat(3, axis=3) if pixels.shape[3] == 1 else pixels


def as_picture(images: Any, dataformats: str) -> Any:
    """A Pillow image. A batch becomes a grid with eight in a row."""
    batch = as_batch(images, dataformats)
    columns = min(len(batch), 8)
    return require("PIL.Image").fromarray(tiled(batch, -(-len(batch) // columns), columns))


def encoded(picture: Any, form: str = "PNG", **options: Any) -> bytes:
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def drawn(figure: Any, close: bool) -> Any:
    """A Matplotlib figure's pixels, of shape `[H, W, 3]`."""
    canvas = import_module("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        import_module("matplotlib.pyplot").close(figure)
    return pixels
