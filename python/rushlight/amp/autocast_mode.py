"""Regions of code in which operations choose their own precision."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from rushlight import _C
from rushlight._C import Tensor

__all__ = [
    "autocast",
    "clear_autocast_cache",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_available",
    "is_autocast_cache_enabled",
    "is_autocast_enabled",
    "set_autocast_cache_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_DEFAULT_DTYPES = {"cpu": _C.bfloat16, "cuda": _C.float16}
# Libraries ask about PyTorch's other devices too, for which autocast is always off.
_ABSENT_DEVICES = {
    **dict.fromkeys(("ipu", "mps", "mtia", "xpu"), _C.float16),
    **dict.fromkeys(("hpu", "maia", "xla"), _C.bfloat16),
}


class _ThreadState(threading.local):
    cache_enabled = True


_thread = _ThreadState()


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast supports this device type."""
    return device_type in _DEFAULT_DTYPES


def _has_a_gpu() -> bool:
    try:
        return _C.cuda_device_count() > 0
    except RuntimeError:
        return False


def _checked(device_type: str) -> str:
    if not is_autocast_available(device_type):
        raise RuntimeError(f"autocast: device_type must be one of {list(_DEFAULT_DTYPES)}, not {device_type!r}")
    return device_type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on in this thread."""
    return device_type not in _ABSENT_DEVICES and _C.get_autocast(_checked(device_type)) is not None


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The lower-precision dtype that autocast uses in this thread, or would use if it were enabled."""
    if device_type in _ABSENT_DEVICES:
        return _ABSENT_DEVICES[device_type]
    return _C.autocast_dtype(_checked(device_type)) or _DEFAULT_DTYPES[device_type]


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turn autocast on or off in this thread. The older form, with only a bool, means CUDA."""
    if not isinstance(device_type, str):
        enabled = device_type
        device_type = "cuda"
    if enabled is None:
        raise TypeError("set_autocast_enabled takes a device type and a bool")
    _C.swap_autocast((_checked(device_type), bool(enabled), get_autocast_dtype(device_type)))


def set_autocast_dtype(device_type: str, dtype: _C.dtype) -> None:
    """Set the lower-precision dtype that autocast uses in this thread."""
    _C.swap_autocast((_checked(device_type), is_autocast_enabled(device_type), dtype))


def is_autocast_cache_enabled() -> bool:
    """The last value passed to `set_autocast_cache_enabled` in this thread."""
    return _thread.cache_enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Has no effect, since casts of weights are never cached."""
    _thread.cache_enabled = enabled


def clear_autocast_cache() -> None:
    """Does nothing, since casts of weights are never cached."""


class autocast(_C.Switch):
    """A context manager and decorator for mixed precision.

    Matrix multiplications and convolutions run in `dtype`, and losses in float32. It affects only this thread and
    `device_type`. `dtype` defaults to the enclosing region's, or else to bfloat16 on the CPU and float16 on CUDA. Run
    `backward` outside it. `cache_enabled` is accepted and has no effect.
    """

    def __init__(
        self, device_type: str, dtype: _C.dtype | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu', not {device_type!r}")
        self.device = _checked(device_type)
        self.fast_dtype = get_autocast_dtype(device_type) if dtype is None else dtype
        if enabled and device_type == "cuda" and not _has_a_gpu():
            warnings.warn("autocast is disabled: there is no cuda device", stacklevel=2)
            enabled = False
        elif enabled and self.fast_dtype not in (_C.bfloat16, _C.float16):
            warnings.warn(
                f"autocast is disabled: dtype must be bfloat16 or float16, not {self.fast_dtype}", stacklevel=2
            )
            enabled = False
        self._enabled = enabled

    def _change(self) -> tuple[Any, Any, Self]:
        return _C.swap_autocast, (self.device, bool(self._enabled), self.fast_dtype), self

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def inside(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            with self:
                return function(*args, **kwargs)

        return inside


def _cast(value: Any, device_type: str, dtype: _C.dtype) -> Any:
    if isinstance(value, Tensor):
        eligible = value.is_floating_point() and value.dtype != _C.float64 and value.device.type == device_type
        return value.to(dtype) if eligible else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast(item, device_type, dtype) for item in value)
    return value


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _C.dtype | None = None) -> Any:
    """Decorate an `autograd.Function`'s `forward`, so that `custom_bwd` can restore its autocast state.

    With `cast_inputs`, a call under autocast has its float tensors cast to that dtype, and runs with autocast off.
    """
    _checked(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        if enabled and cast_inputs is not None:
            enabled, (args, kwargs) = False, _cast((args, kwargs), device_type, cast_inputs)
        ctx._autocast = autocast(device_type, enabled=enabled)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate an `autograd.Function`'s `backward`, to run in the autocast state that `custom_fwd` recorded."""
    _checked(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *args, **kwargs)

    return backward
