"""`rushlight.cuda` under the names that scripts use for any kind of accelerator."""

from rushlight import _C, cuda
from rushlight._support import missing as _missing
from rushlight.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_index",
    "set_stream",
    "synchronize",
]

current_device_index = cuda.current_device
set_device_index = cuda.set_device
device_index = cuda.device


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """`device("cuda")` if a GPU is available, and otherwise `None`. Availability is always checked at run time."""
    return _C.device("cuda") if is_available() else None


_missing.explain_missing_names(__name__)
