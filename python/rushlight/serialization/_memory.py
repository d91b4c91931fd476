"""Tensors as runs of bytes."""

from __future__ import annotations

import io
import sys
from typing import IO, Any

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
    size = vector.dtype.to_real().itemsize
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


class Window:
    """The part of a file that lies before `end`. A file's own `read` allocates what is asked for, whatever there is."""

    def __init__(self, file: IO[bytes], end: int | None = None) -> None:
        self._file, self._end = file, length_of(file) if end is None else end
        self.tell = file.tell

    def left(self) -> int:
        return max(self._end - self.tell(), 0)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self._end)[whence]
        self._file.seek(max(0, min(position, self._end)))
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        data = bytearray(self.left() if size < 0 else min(size, self.left()))
        fill(memoryview(data), self._file)
        return bytes(data)

    def readline(self) -> bytes:
        return self._file.readline(min(self.left(), 4096))


def read_vector(file: IO[bytes], start: int, dtype: _C.dtype, count: int) -> Tensor:
    """Elements as the formats before zip store them, which is little-endian."""
    vector = _C.empty(count, dtype=dtype, device="cpu")
    file.seek(start)
    fill(bytes_of(vector), file)
    return vector if sys.byteorder == "little" else swap_bytes(vector)


class Sink:
    """Counts bytes from the start of the checkpoint, and asks nothing of a file but `write`."""

    def __init__(self, file: Any) -> None:
        self._file, self._count = file, 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        while rest and self._file is not None:
            written = self._file.write(data if len(rest) == size else rest)
            rest = rest[written if type(written) is int and written > 0 else len(rest) :]
        self._count += size
        return size

    def tell(self) -> int:
        return self._count

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()

    def disconnect(self) -> None:
        """Drop whatever is written from now on."""
        self._file = None
