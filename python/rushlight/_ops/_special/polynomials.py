"""Orthogonal polynomials, computed in float64. Each element may have a degree of its own."""

import math
from collections.abc import Callable
from functools import partial

from rushlight import _C
from rushlight._C import Tensor

from .._common import Operand, any_invalid, as_tensors
from .._sizes import example_size, is_symbol
from ..creation import tensor
from .evaluation import result_dtype, without_gradient

# `step(k)` gives the `(a, b, c, d)` of `P(k + 1) = ((a * x + b) * P(k) - c * P(k - 1)) / d`.
Step = Callable[[int], tuple[int, int, int, int]]
# Of the highest degree, `x`, and the degrees unless they are all that one.
Family = Callable[[int, Tensor, Tensor | None], Tensor]

# Up to this degree, Chebyshev's recurrence is as exact as squaring, and quicker.
_FEW_STEPS = 16
# A trace records the steps for at least this degree, and guards against a higher one.
_TRACED_DEGREE = 64
# A recurrence takes a step for each degree.
_LARGEST_DEGREE = 1 << 20
# Hermite's recurrences have overflowed float64 by this degree.
HERMITE_LIMIT = 512


def _is_constant(n: Operand) -> bool:
    return not (isinstance(n, Tensor) or is_symbol(n))


def _apply(formula: Family, input: Operand, n: Operand) -> Tensor:
    """Degrees are truncated, and a negative or undefined one gives 0."""
    dtype = result_dtype(input, n)
    x, wide = (operand.detach() for operand in as_tensors(_C.float64, input, n))
    if _is_constant(n):
        return (formula(int(n), x, None) if -1 < n < 2**63 else _C.zeros_like(x)).to(dtype)
    is_valid = (wide > -1) & (wide < 2.0**63)
    degrees = _C.where(is_valid, wide, 0).to(_C.int64)
    values = formula(_highest(degrees), x + _C.zeros_like(wide), degrees)
    return _C.where(is_valid, values, 0).to(dtype)


def _highest(degrees: Tensor) -> int:
    if degrees.is_meta:
        return 1
    most: int = example_size(_C.constant_pad_nd(degrees.reshape(-1), (0, 1)).max().item())
    if _C.recorder() is not None:
        most = max(most, _TRACED_DEGREE)
        any_invalid(degrees > most)  # leaves the guard
    return most


def _recur(step: Step, most: int, x: Tensor, degrees: Tensor | None) -> Tensor:
    if not most:
        return _C.ones_like(x)
    return _C.three_terms(x, tensor([*map(step, range(most))], dtype=x.dtype, device=x.device), degrees)


def _by_squaring(kind: str, is_shifted: bool, most: int, x: Tensor, degrees: Tensor) -> Tensor:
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


def _chebyshev(kind: str, is_shifted: bool, most: int, x: Tensor, degrees: Tensor | None) -> Tensor:
    def step(k: int) -> tuple[int, int, int, int]:
        a, b = (2, 0) if k else {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}[kind]
        return (2 * a, b - a, 1, 1) if is_shifted else (a, b, 1, 1)

    each = x.new_full((), most, dtype=_C.int64) if degrees is None else degrees
    squared = partial(without_gradient(partial(_by_squaring, kind, is_shifted, most)), x, each)
    if degrees is None and most > _FEW_STEPS:
        return squared()
    value = _recur(step, min(most, _FEW_STEPS), x, degrees)
    # After an overflow, the recurrence subtracts infinities.
    signed = _C.where(each % 2 == 1, x, x.abs()) if degrees is not None else x if most % 2 else x.abs()
    value = _C.where(value != value, signed * math.inf, value)
    return value if most <= _FEW_STEPS else _C.where(each <= _FEW_STEPS, value, squared())


def chebyshev(kind: str, input: Operand, n: Operand, is_shifted: bool = False) -> Tensor:
    """The polynomial of the kind "t", "u", "v" or "w", at `2 * input - 1` if it is shifted."""
    return _apply(partial(_chebyshev, kind, is_shifted), input, n)


def by_recurrence(step: Step, input: Operand, n: Operand, limit: int | None = None) -> Tensor:
    """The polynomial that starts from `P(0) = 1`. Beyond a `limit`, it is NaN."""

    def formula(most: int, x: Tensor, degrees: Tensor | None) -> Tensor:
        if limit is None and most > _LARGEST_DEGREE:
            raise RuntimeError(f"the degree can be at most {_LARGEST_DEGREE}, not {most}")
        if limit is None or most <= limit:
            return _recur(step, most, x, degrees)
        if degrees is None:
            return _C.full_like(x, math.nan)
        return _recur(step, limit, x, degrees).masked_fill(degrees > limit, math.nan)

    return _apply(formula, input, n)


def hermite_h(k: int) -> tuple[int, int, int, int]:
    return 2, 0, 2 * k, 1


def hermite_he(k: int) -> tuple[int, int, int, int]:
    return 1, 0, k, 1


def laguerre(k: int) -> tuple[int, int, int, int]:
    return -1, 2 * k + 1, k, k + 1


def legendre(k: int) -> tuple[int, int, int, int]:
    return 2 * k + 1, 0, k, k + 1
