"""Brings each storage that a pickle refers to into memory, once, on the device that the caller wants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._errors import damaged
from ._names import StorageType, is_count
from ._placement import MapLocation, place


class Storages:
    def __init__(self, elements: Callable[[str, _C.dtype, int], Tensor], map_location: MapLocation) -> None:
        self._elements, self._map_location = elements, map_location
        self._loaded: dict[str, Tensor] = {}

    def __call__(self, identity: Any) -> Any:
        match identity if type(identity) is tuple else None:
            case ("module", cls, *_):  # the old format kept each class's source beside it
                return cls
            case ("storage", StorageType(dtype), str(key), str(location), count, *view) if is_count(count):
                if key not in self._loaded:
                    self._loaded[key] = place(self._elements(key, dtype, count), location, self._map_location)
                vector = self._loaded[key]
                if vector.dtype != dtype and not count:  # PyTorch takes all empty storages for one
                    return vector.to(dtype)
                match view:
                    case [] | [None]:
                        return vector
                    case [(_, start, size)] if is_count(start) and is_count(size) and start + size <= len(vector):
                        return vector[start : start + size]
        raise damaged("its pickle refers to something that is no storage")
