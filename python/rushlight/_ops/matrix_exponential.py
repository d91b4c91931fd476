"""The exponential of a matrix: a Taylor polynomial of `A / 2**s`, squared `s` times.

Each matrix of a batch has its own `s`. While a diagonal entry is near 1, it is held less that 1, which would otherwise
round away what a slow part of the matrix adds beside a fast one.
"""

import math

from rushlight import _C
from rushlight._C import Tensor

from ._common import any_invalid, upcast
from ._define import operation
from ._matrices import require_square
from ._sizes import always_equal, needs_empty_case

__all__ = ["matrix_exp"]

# The degree, and the norm up to which the rest of the series is below the rounding error.
_SERIES = {_C.float32: (12, 1.4), _C.float64: (16, 0.78)}
# A trace cannot loop, so it holds this many squarings, and each matrix takes those that it needs.
_TRACED_SQUARINGS = 32
# Magnitudes are summed at this power of two below their size, so that the sum does not overflow.
_HEADROOM = 32


def _series_less_identity(A: Tensor, degree: int) -> Tensor:
    """By Paterson and Stockmeyer's method: Horner's rule in the fourth power."""
    square = A @ A
    powers = [A, square, square @ A, square @ square]
    total = None
    for lowest in range(degree - 4, -1, -4):
        total = powers[3] * (1 / math.factorial(degree)) if total is None else powers[3] @ total
        for power in range(3 if lowest == degree - 4 else 4, 0, -1):
            total = total.add(powers[power - 1], alpha=1 / math.factorial(lowest + power))
    assert total is not None
    return total


def _squared(rest: Tensor, ones: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
    """The square of `rest + diag(ones)` in the same form, for the `active` matrices. Each of `ones` is 1 or 0."""
    leaving = ones * (rest.detach().diagonal(0, -2, -1).abs() > 0.5)
    rest, ones = rest + leaving.diag_embed(), ones - leaving
    weights = ones.unsqueeze(-1) + ones.unsqueeze(-2)
    cross_terms = weights * rest.masked_fill(weights == 0, 0)  # an entry that has overflowed must not meet a 0
    return _C.where(active, rest @ rest + cross_terms, rest), ones


@operation(method=True, autocast="off", node="LinalgMatrixExpBackward0")
def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential: the sum of `input ** k / k!`. A matrix with a non-finite element gives NaN."""
    require_square(input)
    A = upcast(input)
    if A.dtype.to_real() not in _SERIES:
        raise RuntimeError(f"expected floats of 16 bits or more, complex64 or complex128, not {input.dtype}")
    if needs_empty_case(input.shape[-1]) or always_equal(input.shape[-1], 1):
        return input.exp()
    degree, reach = _SERIES[A.dtype.to_real()]
    norms = (A.detach() * 2.0**-_HEADROOM).abs().sum(-2, True).amax(-1, True)
    squarings = (norms.log2() + (_HEADROOM - math.log2(reach))).ceil().clamp(min=0)
    rest = _series_less_identity(A * (-squarings).exp2(), degree)
    squarings, ones = squarings.nan_to_num(0, 0), norms.new_ones(A.shape[:-1])
    is_traced, step = _C.recorder() is not None, 0
    while (is_traced and step < _TRACED_SQUARINGS) or any_invalid(squarings > step):
        rest, ones = _squared(rest, ones, squarings > step)
        step += 1
    return (rest + ones.diag_embed()).to(input.dtype)
