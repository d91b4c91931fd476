"""Windows for signals. A `periodic` one is the next longer symmetric one without its last point."""

import math
from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._define import operation
from ._sizes import one_if_equal, sym_max

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]


def _window(length: int, periodic: bool, shape: Callable[[Tensor], Tensor], options: dict[str, Any]) -> Tensor:
    """`shape` takes angles from 0 to 2 pi."""
    needs_grad, window = options.pop("requires_grad", False), _C.empty(length, **options)
    if not window.is_floating_point():
        raise RuntimeError(f"expected a floating-point dtype, not {window.dtype}")
    angles = _C.arange(length, dtype=_C.float64, device=window.device) * (
        math.tau / sym_max(length - (not periodic), 1)
    )
    window.copy_(shape(angles))
    window[: one_if_equal(length, 1)] = 1
    return window.requires_grad_(needs_grad)


@operation()
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """The Hann window, `0.5 - 0.5 cos(t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 0.5 - 0.5 * t.cos(), options)


@operation()
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """The Hamming window, `alpha - beta cos(t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: alpha - beta * t.cos(), options)


@operation()
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """The Blackman window, `0.42 - 0.5 cos(t) + 0.08 cos(2 t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 0.42 - 0.5 * t.cos() + 0.08 * (2 * t).cos(), options)


@operation()
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """The Bartlett (triangular) window. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 1 - (t / math.pi - 1).abs(), options)


@operation()
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Kaiser window: `I0(beta * sqrt(1 - u²)) / I0(beta)` for `u` from -1 to 1. The options are those of `empty`."""
    from ._special.bessel import i0e

    beta = abs(beta)
    if not beta < math.inf:
        raise RuntimeError(f"beta must be finite, not {beta}")

    def shape(t: Tensor) -> Tensor:
        x = (1 - (t / math.pi - 1) ** 2).clamp(min=0).sqrt() * beta
        return i0e(x) / i0e(x.new_full((), beta)) * (x - beta).exp()

    return _window(window_length, periodic, shape, options)
