"""Windows for signals. A `periodic` one is the next longer symmetric one without its last point."""

import math
from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._define import operation
from ._sizes import one_if_equal, sym_max

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]

_LARGEST_BETA = 10_000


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
    """`0.5 - 0.5 cos(t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 0.5 - 0.5 * t.cos(), options)


@operation()
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """`alpha - beta cos(t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: alpha - beta * t.cos(), options)


@operation()
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """`0.42 - 0.5 cos(t) + 0.08 cos(2 t)`. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 0.42 - 0.5 * t.cos() + 0.08 * (2 * t).cos(), options)


@operation()
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle. The options are those of `empty`."""
    return _window(window_length, periodic, lambda t: 1 - (t / math.pi - 1).abs(), options)


@operation()
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """`I0(beta * sqrt(1 - u²)) / I0(beta)` for `u` from -1 to 1. The options are those of `empty`."""
    beta = abs(beta)
    if not beta <= _LARGEST_BETA:
        raise RuntimeError(f"the size of beta can be at most {_LARGEST_BETA}, not {beta}")
    # I0(x) is the mean of exp(x cos(a)) over a half turn, and this many midpoints give it to the last digit.
    count = 16 + int(5 * math.sqrt(beta))
    cosines = [math.cos(math.pi * (point + 0.5) / count) for point in range(count)]

    def shape(t: Tensor) -> Tensor:
        x = (1 - (t / math.pi - 1) ** 2).clamp(min=0).sqrt() * beta
        # Taking beta off each exponent keeps both sums finite.
        total = sum(((x * cosine - beta).exp() for cosine in cosines), _C.zeros_like(x))
        return total / sum(math.exp(beta * cosine - beta) for cosine in cosines)

    return _window(window_length, periodic, shape, options)
