"""Memory statistics, memory limits, and tools that find the line that causes a leak."""

from __future__ import annotations

import operator

from rushlight import _C
from rushlight._C import device as _device
from rushlight.memory._leaks import LeakError, no_leaks
from rushlight.memory._warnings import LeakWarning, watch

__all__ = ["LeakError", "LeakWarning", "Stats", "empty_cache", "no_leaks", "reset_peak", "set_limit", "stats", "watch"]

_Device = _device | str | int | None


class Stats(dict[str, int]):
    """A snapshot of one device's memory statistics, available as attributes and as keys."""

    @property
    def live_bytes(self) -> int:
        """The bytes that tensors and autograd graphs hold, once per storage, without rounding or NumPy's own memory."""
        return self["live_bytes"]

    @property
    def peak_bytes(self) -> int:
        """The peak since `reset_peak`, including the workspace of operations."""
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
    """The exact memory statistics of a device, by default the CPU."""
    return Stats(_C.memory_stats(device))


def reset_peak(device: _Device = None) -> None:
    """Reset `peak_bytes` to `live_bytes`."""
    _C.reset_peak(device)


def empty_cache(device: _Device = None) -> None:
    """Release cached memory to the system."""
    _C.empty_cache(device)


def set_limit(bytes: int | None, device: _Device = None) -> None:
    """Make an allocation raise `OutOfMemoryError` if `live_bytes` would exceed `bytes`. `None` removes the limit."""
    if bytes is not None and not 0 <= operator.index(bytes) < 2**63:
        raise ValueError(f"set_limit: {bytes} is not a valid number of bytes; pass None for no limit")
    _C.set_limit(bytes, device)
