"""Tensors as runs of bytes."""

from __future__ import annotations

import io
from typing import IO

from rushlight import _C
from rushlight._C import Tensor

from ._errors import truncated

CHUNK = 1 << 20  # stays in the cache between being read and being checksummed


def span(tensor: Tensor) -> int:
    """How many elements lie from the tensor's first to its last."""
    if not tensor.numel():
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def bytes_of(tensor: Tensor) -> memoryview:
    """The memory of a contiguous CPU tensor."""
    if not tensor.numel():
        return memoryview(bytearray())
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(_C.uint8).numpy().data


def swap_bytes(vector: Tensor) -> Tensor:
    size = vector.element_size()
    return vector.view(_C.uint8).view(-1, size).flip(1).view(-1).view(vector.dtype) if vector.numel() else vector


def fill(target: memoryview, file: IO[bytes]) -> None:
    while target:
        if hasattr(file, "readinto"):
            count = file.readinto(target)
        else:
            piece = file.read(min(len(target), CHUNK))
            count = len(piece)
            target[:count] = piece
        if not count:
            raise truncated("it ends in the middle of a tensor")
        target = target[count:]


def length_of(file: IO[bytes]) -> int:
    position = file.tell()
    file.seek(0, io.SEEK_END)
    length = file.tell()
    file.seek(position)
    return length
