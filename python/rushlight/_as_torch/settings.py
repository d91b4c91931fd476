"""PyTorch's global settings that have little or no meaning here. They are accepted, and read back."""

import operator
from typing import Any

from rushlight import _C

_DEBUG_MODES = ("default", "warn", "error")
_deterministic = _warn_only = _warn_always = False
_interop_threads: int | None = None


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Has no effect, since every operation is already deterministic."""
    global _deterministic, _warn_only
    if not (isinstance(mode, bool) and isinstance(warn_only, bool)):
        raise TypeError(f"use_deterministic_algorithms takes True or False, not {mode!r} and {warn_only!r}")
    _deterministic, _warn_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """The last value passed to `use_deterministic_algorithms`."""
    return _deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The last `warn_only` passed to `use_deterministic_algorithms`."""
    return _warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` by a level: 0 or "default", 1 or "warn", 2 or "error"."""
    level = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    if level not in (0, 1, 2):
        raise RuntimeError(f"the debug mode must be 0, 1, 2 or one of {_DEBUG_MODES}, not {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def get_deterministic_debug_mode() -> int:
    """The current level of `set_deterministic_debug_mode`."""
    return _deterministic * (1 if _warn_only else 2)


def set_num_interop_threads(num: int) -> None:
    """Has no effect: there is one thread pool, and `set_num_threads` sets its size."""
    global _interop_threads
    if operator.index(num) < 1:
        raise RuntimeError(f"set_num_interop_threads takes a positive number, not {num}")
    _interop_threads = operator.index(num)


def get_num_interop_threads() -> int:
    """The last value passed to `set_num_interop_threads`, or else `get_num_threads()`."""
    return _interop_threads or _C.get_num_threads()


def set_flush_denormal(mode: bool) -> bool:
    """Returns False, which means that it is not supported: subnormal numbers are always kept."""
    return False


def set_warn_always(b: bool, /) -> None:
    """Has no effect: Python's `warnings` filters decide which warnings repeat."""
    global _warn_always
    _warn_always = bool(b)


def is_warn_always_enabled() -> bool:
    """The last value passed to `set_warn_always`."""
    return _warn_always


def set_default_tensor_type(t: Any, /) -> None:
    """Set the default dtype and device from a type such as `cuda.FloatTensor`, or from its name."""
    sample = _C.empty(0, device="cpu").type(t)
    _C.set_default_dtype(sample.dtype)
    _C.set_default_device(sample.device)
