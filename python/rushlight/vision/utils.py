"""Visualising batches of images."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rushlight import _C, Tensor
from rushlight._support import missing as _missing
from rushlight.autograd import no_grad
from rushlight.vision import _pillow

__all__ = ["make_grid", "save_image"]

_PNG_COLOUR_TYPES = {2: 4, 3: 2, 4: 6}  # by the number of channels


def _to_unit_range(images: Tensor, bounds: tuple[float, float] | None) -> Tensor:
    low, high = bounds or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


@no_grad()
def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Arranges a batch or list of images in one `[C, H, W]` grid, `nrow` to a row. Grayscale becomes three channels.

    `normalize` maps `value_range` to [0, 1]. Its default is the range of the batch, or with `scale_each` of each image.
    """
    if isinstance(tensor, list | tuple) and all(isinstance(image, Tensor) for image in tensor):
        tensor = _C.stack(list(tensor))
    if not isinstance(tensor, Tensor):
        raise TypeError(f"make_grid: expected a tensor or a list of tensors, not {type(tensor).__name__}")
    if not 2 <= tensor.dim() <= 4 or tensor.numel() == 0:
        raise ValueError(f"make_grid: shape {list(tensor.shape)} is neither an image nor a batch of images")
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: nrow must be 1 or more and padding 0 or more, not {nrow} and {padding}")
    images = tensor.detach()[(None,) * (4 - tensor.dim())]
    if normalize:
        images = _C.cat([_to_unit_range(part, value_range) for part in (images.split(1) if scale_each else [images])])
    if images.size(1) == 1:
        images = images.repeat(1, 3, 1, 1)
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns, down, across = min(nrow, count), height + padding, width + padding
    grid = images.new_full((channels, -(-count // columns) * down + padding, columns * across + padding), pad_value)
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        grid[:, row * down + padding : (row + 1) * down, column * across + padding : (column + 1) * across] = image
    return grid


def _png(pixels: NDArray[np.uint8]) -> bytes:
    height, width, channels = pixels.shape
    # Each row is stored as filter type 2: its difference from the row above.
    rows = np.diff(pixels.reshape(height, -1), axis=0, prepend=np.uint8(0))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0),
        b"IDAT" + zlib.compress(np.insert(rows, 0, 2, axis=1).tobytes()),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Writes `make_grid(tensor, **kwargs)`, where 0 is black and 1 is white, to a path or an open file.

    The format defaults to the file's extension. Any but PNG needs Pillow.
    """
    grid = make_grid(tensor, **kwargs).cpu()
    if len(grid) not in _PNG_COLOUR_TYPES:
        raise ValueError(
            f"save_image: an image must have 1 to 4 channels, in the first of three dimensions, not {len(grid)}"
        )
    if grid.dtype != _C.float64:
        grid = grid.float()
    pixels = (grid * 255 + 0.5).clamp(0, 255).nan_to_num(0).to(_C.uint8).permute(1, 2, 0).contiguous().numpy()
    name = os.fspath(fp) if isinstance(fp, str | os.PathLike) else str(getattr(fp, "name", ""))
    if (format or name.rpartition(".")[2]).lower() != "png":
        _pillow.require().fromarray(pixels).save(fp, format=format)
    elif isinstance(fp, str | os.PathLike):
        Path(fp).write_bytes(_png(pixels))
    else:
        fp.write(_png(pixels))


_missing.explain_missing_names(__name__)
