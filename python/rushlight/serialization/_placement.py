"""`map_location`: the device that a stored tensor goes to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

MapLocation = Callable[[Any, str], Any] | Mapping[Any, Any] | _C.device | str | int | None

# That of the `load` under way, for the functions that its pickle calls.
current_map_location: ContextVar[MapLocation] = ContextVar("map_location", default=None)


class PlacementError(RuntimeError):
    """The device is missing, which is no fault of the file."""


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
        raise PlacementError(
            f"a tensor that was saved on {location[:40]!r} cannot be loaded ({str(error)[:300]}). "
            'Pass map_location="cpu" to load it on the CPU'
        ) from None
