"""GPU memory statistics from `rushlight.memory`, under PyTorch's names. They are 0 for an unused GPU."""

from rushlight import _C
from rushlight.cuda._devices import Device, get_device_properties, index_of

__all__ = [
    "empty_cache",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]


def memory_stats(device: Device = None) -> dict[str, int]:
    """The `current` and `peak` of `allocated_bytes.all` and `reserved_bytes.all`, and `allocation.all.current`."""
    index = index_of(device)
    started = index in _C.cuda_started()
    stats = _C.memory_stats(index) if started else {}
    return {
        "allocated_bytes.all.current": stats.get("live_bytes", 0),
        "allocated_bytes.all.peak": stats.get("peak_bytes", 0),
        "reserved_bytes.all.current": stats.get("live_bytes", 0) + stats.get("cached_bytes", 0),
        "reserved_bytes.all.peak": _C.cuda_peak_reserved(index) if started else 0,
        "allocation.all.current": stats.get("live_tensors", 0),
    }


def memory_allocated(device: Device = None) -> int:
    """The bytes of GPU memory that tensors occupy, without the allocator's rounding."""
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: Device = None) -> int:
    """The peak of `memory_allocated` since the last reset, including the workspace of operations."""
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: Device = None) -> int:
    """The bytes that the caching allocator has reserved from the driver, in use or cached."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: Device = None) -> int:
    """The peak of `memory_reserved` since the last reset."""
    return memory_stats(device)["reserved_bytes.all.peak"]


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """`memory_stats` as a table."""
    return "\n".join(f"{name:<28} {value:>16,}" for name, value in memory_stats(device).items())


def reset_peak_memory_stats(device: Device = None) -> None:
    """Reset both peaks to the current values."""
    if (index := index_of(device)) in _C.cuda_started():
        _C.reset_peak(index)


reset_max_memory_allocated = reset_peak_memory_stats


def ipc_collect() -> None:
    """Does nothing, since no GPU memory is shared between processes."""


def empty_cache() -> None:
    """Release the cached memory of every GPU, and cached pinned memory, to the driver."""
    for index in _C.cuda_started():
        _C.empty_cache(index)


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """A GPU's free and total bytes, as the driver sees them."""
    return _C.cuda_memory_info(index_of(device))


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Limit this process to a fraction of a GPU's memory, with `rushlight.memory.set_limit`."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"the fraction must be from 0 to 1, not {fraction}")
    _C.set_limit(int(fraction * get_device_properties(device).total_memory), index_of(device))
