"""Orthogonal polynomials, computed in float64. Each element may have a degree of its own."""

import math
from collections.abc import Callable
from functools import partial

from rushlight import _C
from rushlight._C import Tensor

from .._common import Operand, found, tensors_in
from .._sizes import example_size, is_symbol
from .evaluation import result_dtype, without_gradient

# `step(k, x, P(k), P(k - 1))` gives `P(k + 1)`.
Step = Callable[[int, Tensor, Tensor, Tensor], Tensor]

# A trace records the steps for at least this degree, and guards against a higher one.
_TRACED_DEGREE = 64
# A recurrence takes a step for each degree.
_LARGEST_DEGREE = 1 << 20
# Hermite's recurrences have overflowed float64 by this degree.
HERMITE_LIMIT = 512


def _is_constant(n: Operand) -> bool:
    return not (isinstance(n, Tensor) or is_symbol(n))


def _apply(formula: Callable[..., Tensor], input: Operand, n: Operand) -> Tensor:
    """`formula(highest degree, x, degrees)`. Degrees are truncated, and a negative or undefined one gives 0."""
    dtype = result_dtype(input, n)
    x, wide = tensors_in(_C.float64, input, n)
    is_valid = (wide > -1) & (wide < 2.0**63)
    degrees = _C.where(is_valid, wide.detach(), 0).to(_C.int64)
    most = (int(n) if -1 < n < 2**63 else 0) if _is_constant(n) else _highest(degrees)
    return _C.where(is_valid, without_gradient(partial(formula, most))(x, degrees), 0).to(dtype)


def _highest(degrees: Tensor) -> int:
    if degrees.is_meta:
        return 0
    most: int = example_size(_C.constant_pad_nd(degrees.reshape(-1), (0, 1)).max().item())
    if _C.recorder() is not None:
        most = max(most, _TRACED_DEGREE)
        found(degrees > most)  # leaves the guard
    return most


def _chebyshev(kind: str, is_shifted: bool, most: int, x: Tensor, degrees: Tensor) -> Tensor:
    """`T(n) + U(n - 1) sqrt(x² - 1)` is the n-th power of `x + sqrt(x² - 1)`, which repeated squaring finds."""
    is_infinite = (x.abs() == math.inf) & (degrees > 0)
    x = x.clamp(-8.9e307, 8.9e307)
    x, below, above = (2 * x - 1, 2 * x - 2, 2 * x) if is_shifted else (x, x - 1, x + 1)
    t, u = _C.ones_like(x), _C.zeros_like(x)
    for bit in reversed(range(most.bit_length())):
        t, u = t * t + (below * u) * (above * u), 2 * t * u
        is_set = (degrees & (1 << bit)) != 0
        t, u = _C.where(is_set, x * t + below * (above * u), t), _C.where(is_set, t + x * u, u)
    value = t if kind == "t" else t + {"u": x, "v": below, "w": above}[kind] * u
    return _C.where(is_infinite, value * math.inf, value).masked_fill(degrees == 0, 1)


def chebyshev(kind: str, input: Operand, n: Operand, is_shifted: bool = False) -> Tensor:
    """The polynomial of the kind "t", "u", "v" or "w", at `2 * input - 1` if it is shifted."""
    return _apply(partial(_chebyshev, kind, is_shifted), input, n)


def by_recurrence(step: Step, input: Operand, n: Operand, limit: int | None = None) -> Tensor:
    """The polynomial that starts from `P(0) = 1`. Beyond a `limit`, it is NaN."""

    def formula(most: int, x: Tensor, degrees: Tensor) -> Tensor:
        if limit is None and most > _LARGEST_DEGREE:
            raise RuntimeError(f"the degree can be at most {_LARGEST_DEGREE}, not {most}")
        before, now = _C.zeros_like(x), _C.ones_like(x)
        result = now
        for k in range(min(most, limit or most)):
            before, now = now, step(k, x, now, before)
            result = now if _is_constant(n) else _C.where(degrees > k, now, result)
        return result if limit is None else result.masked_fill(degrees > limit, math.nan)

    return _apply(formula, input, n)


def hermite_h(k: int, x: Tensor, now: Tensor, before: Tensor) -> Tensor:
    return (x * now).sub_(before, alpha=k).mul_(2)


def hermite_he(k: int, x: Tensor, now: Tensor, before: Tensor) -> Tensor:
    return (x * now).sub_(before, alpha=k)


def laguerre(k: int, x: Tensor, now: Tensor, before: Tensor) -> Tensor:
    return ((2 * k + 1 - x) * now).sub_(before, alpha=k).div_(k + 1)


def legendre(k: int, x: Tensor, now: Tensor, before: Tensor) -> Tensor:
    return (x * now).mul_(2 * k + 1).sub_(before, alpha=k).div_(k + 1)
