"""Pickles objects as PyTorch does, with each tensor's elements set aside."""

from __future__ import annotations

import codecs
import io
import pickle
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor.sparse_parts import sparse_parts
from rushlight._tensor.storage import TypedStorage, UntypedStorage
from rushlight.nn.parameter import Buffer, Parameter

from . import _names
from ._memory import bytes_of, span

_NAME_BY_ID = {id(value): name for name, value in _names.TORCH_NAMES.items()}
_PIECE_BYTES = 1 << 26  # the most that is copied from a GPU at once


class Record:
    """The stretch of one storage that the saved tensors cover."""

    def __init__(self, key: str, tensor: Tensor) -> None:
        self.key, self.start, self.end = key, tensor.storage_offset(), 0
        # Holding it keeps its address from being used again.
        self.furthest = tensor

    def cover(self, tensor: Tensor) -> None:
        self.start = min(self.start, tensor.storage_offset())
        if (end := tensor.storage_offset() + span(tensor)) > self.end:
            self.end, self.furthest = end, tensor

    @property
    def nbytes(self) -> int:
        return (self.end - self.start) * self.furthest.element_size()

    @property
    def count(self) -> int:
        """The size as the file gives it: in elements, or in bytes for a dtype that has no storage class."""
        return self.end - self.start if self.furthest.dtype in _names.STORAGE_TYPES else self.nbytes

    def pieces(self) -> Iterator[memoryview]:
        step = _PIECE_BYTES // self.furthest.element_size()
        for first in range(self.start, self.end, step):
            yield bytes_of(self.furthest.as_strided((min(step, self.end - first),), (1,), first).cpu())


@dataclass
class _Distance:
    """How far a place in a storage is from the record's start, or by default the record's size.

    It is known only once every tensor has been seen, so room is left for it in the pickle.
    """

    record: Record
    place: int | None = None

    def value(self) -> int:
        return self.record.count if self.place is None else self.place - self.record.start


def _is_only_a_method(function: FunctionType) -> bool:
    """Generated operations, such as the in-place ones, have no name in their module."""
    name, module = function.__name__, sys.modules.get(function.__module__)
    return vars(Tensor).get(name) is function and getattr(module, name, None) is not function


class _TensorPickler(pickle._Pickler):
    """Python's own pickler, since the C one writes no name that it cannot import, and PyTorch is never imported."""

    write: Any
    framer: Any
    memo: Any
    memoize: Any

    def pickle_apart(self, value: object, buffer: io.BytesIO, zipped: bool) -> list[Record]:
        self._buffer, self._zipped = buffer, zipped
        self._records: dict[object, Record] = {}
        self._gaps: list[tuple[int, _Distance]] = []
        self.framer.start_framing = lambda: None  # frames are optional, and would hide the gaps' positions
        self.dump(value)
        for position, distance in self._gaps:
            buffer.seek(position)
            buffer.write(distance.value().to_bytes(8, "little"))
        return list(self._records.values())

    def persistent_id(self, value: object) -> object:
        if isinstance(value, TypedStorage | UntypedStorage):
            if value.dtype not in _names.STORAGE_TYPES:
                raise NotImplementedError(
                    f"the format has no storage of {value.dtype}: save its untyped(), or a tensor"
                )
            value = self._record_for(value._vector())
        if type(value) is not Record:
            return None
        tensor = value.furthest
        kind = _names.STORAGE_TYPES[tensor.dtype][1] if tensor.dtype in _names.STORAGE_TYPES else _names.UNTYPED
        identity = "storage", kind, value.key, str(tensor.device), _Distance(value)
        return identity if self._zipped else (*identity, None)  # there a storage could be a part of another

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if type(value) is _Distance:
            self.write(pickle.LONG1 + b"\x08" + bytes(8))
            self._gaps.append((self._buffer.tell() - 8, value))
        elif id(value) in _NAME_BY_ID and id(value) not in self.memo:
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*_NAME_BY_ID[id(value)]).encode())
            self.memoize(value)
        else:
            super().save(value, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._reduce_tensor(value)
        if type(value) is _C.Size:
            return _C.Size, (tuple(value),)
        if type(value) is _C.device:
            return _C.device, (value.type,) if value.index is None else (value.type, value.index)
        if type(value) is _C.layout:
            return _names.get_layout, (repr(value),)
        # The `__reduce__` of these two passes through a bare `except` in `copyreg`, which would swallow Ctrl-C.
        if type(value) is OrderedDict:
            return OrderedDict, (), dict(vars(value)) or None, None, iter(value.items())
        if type(value) is deque:
            return deque, ((), value.maxlen), None, iter(value)
        if type(value) is FunctionType and _is_only_a_method(value):
            return getattr, (Tensor, value.__name__)
        if type(value) is bytes and not value:  # its usual form is one that PyTorch refuses
            return codecs.encode, ("", "latin1")
        return NotImplemented

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        cls, state = type(tensor), tensor.__getstate__() or None
        if cls is Parameter:
            arguments: tuple[Any, ...] = tensor.detach(), tensor.requires_grad, OrderedDict()
            if state:
                return _names.rebuild_parameter_with_state, (*arguments, state)
            return _names.rebuild_parameter, arguments
        plain = self._reduce_elements(tensor.detach(), tensor.requires_grad)
        if cls is Buffer:
            cls, state = Tensor, {**vars(tensor), "_is_buffer": True}
        return plain if cls is Tensor and not state else (_names.rebuild_from_type, (plain[0], cls, plain[1], state))

    def _reduce_elements(self, data: Tensor, requires_grad: bool) -> tuple[Any, ...]:
        if data.is_sparse:
            parts = data._indices(), data._values(), data.shape, data.is_coalesced()
            return _names.rebuild_sparse_tensor, (data.layout, parts)
        if data.layout != _C.strided:
            *indices, values = sparse_parts(data).values()
            stored = *indices, values.requires_grad_(requires_grad), data.shape
            return _names.rebuild_sparse_tensor, (data.layout, stored)
        if data.is_meta:
            return _names.rebuild_meta_tensor, (data.dtype, tuple(data.shape), data.stride(), requires_grad)
        record = self._record_for(data)
        arguments = record, _Distance(record, data.storage_offset()), tuple(data.shape), data.stride()
        if data.dtype in _names.STORAGE_TYPES:
            return _names.rebuild_tensor, (*arguments, requires_grad, OrderedDict())
        return _names.rebuild_untyped_tensor, (*arguments, requires_grad, OrderedDict(), data.dtype)

    def _record_for(self, data: Tensor) -> Record:
        storage = data.data_ptr() - data.storage_offset() * data.element_size(), data.dtype, data.device
        identity = storage if data.numel() else len(self._records)
        record = self._records.setdefault(identity, Record(str(len(self._records)), data))
        record.cover(data)
        return record


@cache
def _pickler_type(base: type) -> type[_TensorPickler]:
    if base is pickle.Pickler:
        return _TensorPickler
    if not issubclass(base, pickle._Pickler):
        raise TypeError("pickle_module must be pickle, or a module that extends its Python pickler, such as dill")
    return type("Pickler", (_TensorPickler, base), {})


def pickle_apart(value: object, pickle_module: Any, protocol: int, zipped: bool) -> tuple[bytes, list[Record]]:
    """The pickle, and the elements that it refers to."""
    if protocol in (0, 1):
        raise ValueError(f"pickle_protocol must be 2 or more, not {protocol}")
    buffer = io.BytesIO()
    records = _pickler_type(pickle_module.Pickler)(buffer, protocol).pickle_apart(value, buffer, zipped)
    return buffer.getvalue(), records
