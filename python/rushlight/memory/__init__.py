"""How much memory tensors hold, limits on it, and tools that name the line behind a leak."""

from __future__ import annotations

import operator

from rushlight import _C
from rushlight._C import device as _device
from rushlight.memory._leaks import LeakError, no_leaks
from rushlight.memory._warnings import LeakWarning, watch

__all__ = ["LeakError", "LeakWarning", "Stats", "empty_cache", "no_leaks", "reset_peak", "set_limit", "stats", "watch"]

_Device = _device | str | int | None


class Stats(dict[str, int]):
    """One device's figures at one moment, as attributes and as keys."""

    @property
    def live_bytes(self) -> int:
        """The bytes that tensors and graphs hold: as asked for, once per storage, without NumPy's own memory."""
        return self["live_bytes"]

    @property
    def peak_bytes(self) -> int:
        """The most bytes held since `reset_peak`, the working space of operations included."""
        return self["peak_bytes"]

    @property
    def cached_bytes(self) -> int:
        """The bytes that are free, and kept for reuse."""
        return self["cached_bytes"]

    @property
    def live_tensors(self) -> int:
        """How many tensors hold `live_bytes`. A tensor and its views count once."""
        return self["live_tensors"]


def stats(device: _Device = None) -> Stats:
    """The exact figures of a device, by default the CPU."""
    return Stats(_C.memory_stats(device))


def reset_peak(device: _Device = None) -> None:
    """Start `peak_bytes` again from `live_bytes`."""
    _C.reset_peak(device)


def empty_cache(device: _Device = None) -> None:
    """Hand the memory that is kept for reuse back to the system."""
    _C.empty_cache(device)


def set_limit(bytes: int | None, device: _Device = None) -> None:
    """Make an allocation raise `OutOfMemoryError` if it would take `live_bytes` past `bytes`. `None` lifts it."""
    if bytes is not None and not 0 <= operator.index(bytes) < 2**63:
        raise ValueError(f"set_limit: {bytes} is no number of bytes; pass None for no limit")
    _C.set_limit(bytes, device)
