"""Brings each storage that a pickle refers to into memory, once, on the device that the caller wants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._errors import damaged
from ._names import StorageType, is_count

MapLocation = Callable[[Any, str], Any] | Mapping[Any, Any] | _C.device | str | int | None


def place(vector: Tensor, location: str, map_location: MapLocation) -> Tensor:
    target: Any = location
    if callable(map_location):
        placed = map_location(vector, location)
        if isinstance(placed, Tensor):
            return placed
        if placed is not None:
            raise TypeError(f"map_location must return the storage, moved or not, or None, not {placed!r}")
    elif isinstance(map_location, Mapping):
        target = {str(old): new for old, new in map_location.items()}.get(location, location)
    elif map_location is not None:
        target = map_location
    if target == "cpu":
        return vector
    try:
        return vector.to(_C.device(target))
    except _C.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        raise RuntimeError(
            f"a tensor that was saved on {location[:40]!r} cannot be loaded ({str(error)[:300]}). "
            'Pass map_location="cpu" to load it on the CPU'
        ) from None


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
