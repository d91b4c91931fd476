"""The shared memory on which a worker process leaves its batches.

The loader copies a batch off the shelf. So the shelf's pages are used over and over without faults, and a batch is
made of ordinary tensors, which hold no descriptor or mapping however long they are kept.
"""

from __future__ import annotations

import io
import pickle
from collections import deque
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.memory_files import MemoryFile

# Where a parcel starts, and the lengths of its pickle and then of each tensor.
Ticket = tuple[int, list[int]]


def _unpacked(cls: type[Tensor], raw: Tensor, dtype: _C.dtype, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    return Tensor._make_subclass(cls, raw.view(dtype).as_strided(shape, strides), requires_grad)


class _Packer(pickle.Pickler):
    """Leaves the elements of tensors out of the pickle, and lists them in `blocks`."""

    def __init__(self, file: io.BytesIO) -> None:
        blocks: dict[int, pickle.PickleBuffer] = {}
        super().__init__(file, protocol=5, buffer_callback=lambda buffer: id(buffer) not in blocks)
        self.blocks = blocks

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or type(value).__reduce_ex__ is not Tensor.__reduce_ex__:
            return NotImplemented
        if value.layout != _C.strided or not value.is_cpu or value.numel() == 0:
            return NotImplemented
        dense = value.detach() if value.is_contiguous() else value.detach().clone()
        raw = dense.as_strided([dense.numel()], [1]).view(_C.uint8).numpy()
        block = pickle.PickleBuffer((raw if raw.flags.writeable else raw.copy()).data)
        self.blocks[id(block)] = block
        parts = type(value), block, dense.dtype, tuple(dense.shape), dense.stride(), value.requires_grad
        return _unpacked, parts, vars(value) or None


class Shelf:
    """The worker's side. The loader has taken a parcel by the time it asks for the one `depth` later."""

    def __init__(self, file: MemoryFile, depth: int) -> None:
        self._file = file
        self._in_use: deque[tuple[int, int]] = deque(maxlen=depth - 1)

    def put(self, value: Any) -> Ticket:
        file = io.BytesIO()
        packer = _Packer(file)
        packer.dump(value)
        pieces = [file.getbuffer(), *(block.raw() for block in packer.blocks.values())]
        lengths = [len(piece) for piece in pieces]
        start = end = self._first_gap(sum(lengths))
        for piece in pieces:
            self._file.write_at(end, piece)
            end += len(piece)
        self._in_use.append((start, end))
        return start, lengths

    def _first_gap(self, length: int) -> int:
        candidate = 0
        for start, end in sorted(self._in_use):
            if candidate + length <= start:
                break
            candidate = end
        return candidate


def take(file: MemoryFile, ticket: Ticket) -> Any:
    """The loader's side."""
    position, lengths = ticket
    text = bytearray(lengths[0])
    blocks = [_C.empty(length, dtype=_C.uint8, device="cpu") for length in lengths[1:]]
    for room in (memoryview(text), *(block.numpy().data for block in blocks)):
        file.read_at(position, room)
        position += len(room)
    return pickle.loads(text, buffers=blocks)
