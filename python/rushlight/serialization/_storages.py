"""Brings each storage that a pickle refers to into memory, once, on the device that the caller wants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor.storage import TYPED_CLASSES, TypedStorage

from ._errors import damaged
from ._names import StorageType, is_count
from ._placement import MapLocation, place


def _as_storage(vector: Tensor) -> TypedStorage:
    """A storage of exactly these elements."""
    whole, start = vector.untyped_storage(), vector.storage_offset() * vector.element_size()
    exact = whole if whole.nbytes() == vector.nbytes else whole[start : start + vector.nbytes]
    return TYPED_CLASSES.get(vector.dtype, TypedStorage)(wrap_storage=exact, dtype=vector.dtype)


class Storages:
    def __init__(self, elements: Callable[[str, _C.dtype, int], Tensor], map_location: MapLocation) -> None:
        self._elements, self._map_location = elements, map_location
        self._loaded: dict[str, TypedStorage] = {}

    def _load(self, key: str, dtype: _C.dtype, count: int, location: str) -> Tensor:
        if isinstance(self._map_location, _C.device) and self._map_location.type == "meta":
            if count * dtype.itemsize >= 1 << 63:
                raise damaged(f"a storage cannot have {count} elements")
            return _C.empty(count, dtype=dtype, device="meta")  # the values need not be read
        return place(self._elements(key, dtype, count), location, self._map_location)

    def __call__(self, identity: Any) -> Any:
        match identity if type(identity) is tuple else None:
            case ("module", cls, *_):  # the old format kept each class's source beside it
                return cls
            case ("storage", StorageType(dtype), str(key), str(location), count, *view) if is_count(count):
                if key not in self._loaded:
                    self._loaded[key] = _as_storage(self._load(key, dtype, count, location).contiguous())
                storage = self._loaded[key]
                if storage.dtype != dtype and not count:  # PyTorch takes all empty storages for one
                    return TYPED_CLASSES[dtype](device=storage.device)
                match view:
                    case [] | [None]:
                        return storage
                    case [(_, start, size)] if is_count(start) and is_count(size) and start + size <= len(storage):
                        return storage[start : start + size]
        raise damaged("its pickle refers to something that is no storage")
