"""Tensors in shared memory, and how they go from one process to another.

Importing this module teaches `multiprocessing`'s pickler to send a shared tensor by reference.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.memory_files import MemoryFile, received
from rushlight._support.system import allow_open_files

_ALIGNMENT = 64
# A storage up to this size that is shared only because it is sent travels with a copy, in case its sender ends first.
_MOST_BYTES_COPIED = 16384

# `rushlight.multiprocessing` turns this on.
share_all_that_is_sent = False


class Segment(_C.SharedMapping):
    """A mapped file. It stays open, so that it can be sent on."""

    def __init__(self, file: MemoryFile) -> None:
        self.file = file
        self.spare: bytes | None = None
        _segments[_identity(file)] = self
        # The usual soft limit, of 256 or 1,024 open files, is less than a list of results may need.
        allow_open_files(2 * file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        spare, self.spare = self.spare, None
        return _received_segment, (self.file.duplicate(), spare)


_segments: weakref.WeakValueDictionary[tuple[int, int], Segment] = weakref.WeakValueDictionary()


def _identity(file: MemoryFile) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def _new_segment(size: int) -> Segment:
    try:
        file = MemoryFile.create()
        file.reserve(max(size, 1))
        return Segment(file)
    except OSError as error:
        raise RuntimeError(f"cannot get {size} bytes of shared memory: {error.strerror}") from error


def _received_segment(duplicate: Any, spare: bytes | None) -> Segment:
    try:
        file = received(duplicate)
    except (FileNotFoundError, ConnectionError, EOFError) as error:
        if spare is None:
            raise RuntimeError(
                "a tensor cannot be received, because the process that sent it has ended: keep the sender alive until"
                " then, or send tensor.numpy(), which is copied"
            ) from error
        segment = _new_segment(len(spare))
        segment.file.write_at(0, memoryview(spare))
        return segment
    return _segments.get(_identity(file)) or Segment(file)


def share(tensors: Iterable[Tensor]) -> None:
    """Moves the tensors' storages into one segment, which costs one descriptor."""
    places: dict[tuple[int, int], int] = {}
    moves, size = [], 0
    for tensor in tensors:
        if tensor.layout != _C.strided or not tensor.is_cpu:
            kind = "sparse tensor" if tensor.layout != _C.strided else f"tensor on {tensor.device}"
            raise NotImplementedError(f"a {kind} cannot be shared between processes, only a dense one on the CPU")
        if not tensor.is_shared():
            extent = _C.storage_extent(tensor)
            if extent not in places:
                places[extent] = size
                size += -(-extent[1] // _ALIGNMENT) * _ALIGNMENT
            moves.append((tensor, places[extent]))
    if moves:
        segment = _new_segment(size)
        for tensor, offset in moves:
            segment.take_in(tensor, offset)


def _received_tensor(
    cls: type[Tensor], segment: Segment, extent: tuple[int, int], dtype: _C.dtype, layout: Any, requires_grad: bool
) -> Tensor:
    offset, size = extent
    storage = segment.bytes_at(offset, size - size % dtype.itemsize).view(dtype)
    return Tensor._make_subclass(cls, storage.as_strided(*layout), requires_grad)


class CopyingPickler(ForkingPickler):
    """For a child that needs only a copy of what cannot be shared."""


def _reduce(tensor: Tensor) -> Any:
    if tensor.layout != _C.strided or not tensor.is_cpu or tensor.numel() == 0:
        return NotImplemented
    was_shared = tensor.is_shared()
    if not was_shared and not share_all_that_is_sent:
        return NotImplemented
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError("a tensor's history cannot go to another process: send tensor.detach()")
    share([tensor])
    segment = _C.shared_mapping(tensor)
    address, size = _C.storage_extent(tensor)
    if not was_shared and size <= _MOST_BYTES_COPIED and get_spawning_popen() is None:
        segment.file.read_at(0, memoryview(spare := bytearray(size)))
        segment.spare = bytes(spare)
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    parts = type(tensor), segment, (address - segment.address, size), tensor.dtype, layout, tensor.requires_grad
    return _received_tensor, parts, vars(tensor) or None


_earlier_override = getattr(ForkingPickler, "reducer_override", None)


def _reducer_override(pickler: ForkingPickler, value: object) -> Any:
    """`ForkingPickler.register` goes by exact type, and would have a subclass of `Parameter` copied in silence."""
    if isinstance(value, Tensor):
        if value.is_cuda and get_spawning_popen() is not None and not isinstance(pickler, CopyingPickler):
            raise NotImplementedError(
                "a CUDA tensor cannot be shared with a child process, whose changes to a copy would be lost:"
                " pass it on the CPU, and move it in the child"
            )
        return _reduce(value)
    return NotImplemented if _earlier_override is None else _earlier_override(pickler, value)


ForkingPickler.reducer_override = _reducer_override  # type: ignore[method-assign, assignment]
