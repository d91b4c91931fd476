"""The regularized incomplete gamma functions P and Q.

The smaller of the two is computed, by a series, a continued fraction or Temme's uniform expansion (DLMF 8.7, 8.9 and
8.12). Each has a region in which a fixed number of terms is enough, so no loop waits for convergence.
"""

import math
from functools import partial
from typing import NoReturn

from rushlight import _C
from rushlight._C import Tensor

from ..arithmetic import xlogy
from . import fits
from .evaluation import Formula, Piece, differentiable, in_float64, piecewise

# The uniform expansion is fitted for these `a` and `x / a`.
_LEAST_UNIFORM_SHAPE, _UNIFORM_RATIOS = 20, (0.3, 2.3)
_LEAST_FOR_FRACTION = 1.5


def _leading_term(a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    """`x^a exp(-x) / gamma(a + 1)`. For a large `a`, Stirling's formula cancels the large logarithms beforehand."""
    large = a.clamp(min=4)
    ratio, inverse = x / large, large.reciprocal()
    rest = fits.STIRLING_REST(inverse * inverse, is_short) * inverse + (large.log() + math.log(math.tau)) / 2
    small = a.clamp(max=4)
    return _C.where(a < 4, small * x.log() - x - (small + 1).lgamma(), large * (ratio.log() - (ratio - 1)) - rest).exp()


def _lower_by_series(a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    total = _C.ones_like(x)
    for n in range(36 if is_short else 56, 0, -1):
        total = total.mul_(x / (a + n)).add_(1)
    return total * _leading_term(a, x, is_short)


def _upper_by_fraction(a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    start, tail = x - a + 1, _C.zeros_like(x)
    for n in range(22 if is_short else 68, 0, -1):
        tail = (a - n) / (start + 2 * n).add_(tail, alpha=n + 1)
    return a / (start + tail) * _leading_term(a, x, is_short)


def _upper_by_series(a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    """For `a` below 1, where Q can be small though `x` is."""
    total = _C.zeros_like(x)
    for n in range(14 if is_short else 22, 0, -1):
        total = total.add_((a + n).reciprocal(), alpha=(-1) ** n / math.factorial(n)).mul_(x)
    exponent = a * (x.log() - fits.LGAMMA_OF_ONE_PLUS(a))
    return -exponent.expm1() - exponent.exp() * a * total


def _uniform(is_upper: bool, a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    # eta² / 2 = mu - log(1 + mu), through the series of atanh(s), which does not cancel.
    mu = (x - a) / a
    s = mu / (mu + 2)
    eta = s * ((mu + 2 - 2 * s * fits.ATANH_REST(s * s)) * 2).sqrt()
    last, *others = reversed(fits.UNIFORM[: 5 if is_short else None])
    total = last(eta, is_short)
    for term in others:
        total = total / a + term(eta, is_short)
    root = (a / 2).sqrt()
    z = eta * root
    correction = total * (-z * z).exp() / (root * math.sqrt(4 * math.pi))
    return z.erfc() / 2 + correction if is_upper else (-z).erfc() / 2 - correction


def _at_edge(is_upper: bool, a: Tensor, x: Tensor) -> Tensor:
    """Where an operand is 0, infinite or outside the domain."""
    is_whole = (a == 0) | (x == math.inf)
    is_defined = (a >= 0) & (x >= 0) & (a != x)
    return (~is_whole if is_upper else is_whole).to(x.dtype).masked_fill(~is_defined, math.nan)


def _incomplete(is_upper: bool, a: Tensor, x: Tensor, is_short: bool) -> Tensor:
    def wanted(formula: Formula, gives_upper: bool) -> Formula:
        return lambda a, x: formula(a, x, is_short) if gives_upper == is_upper else 1 - formula(a, x, is_short)

    is_inside = (_C.minimum(a, x) > 0) & (_C.maximum(a, x) < math.inf)
    is_uniform = is_inside & (a >= _LEAST_UNIFORM_SHAPE) & (x >= a * _UNIFORM_RATIOS[0]) & (x <= a * _UNIFORM_RATIOS[1])
    is_other, is_far = is_inside & ~is_uniform, (x > _LEAST_FOR_FRACTION) & (x > a + 0.5)
    is_near = is_other & ~is_far
    pieces = [
        Piece(is_other & is_far, wanted(_upper_by_fraction, True), (1, 2)),
        Piece(is_near & (a >= 1) if is_upper else is_near, wanted(_lower_by_series, False), (1, 1)),
        *([Piece(is_near & (a < 1), wanted(_upper_by_series, True), (0.5, 1))] if is_upper else []),
        Piece(is_uniform, partial(_uniform, is_upper, is_short=is_short), (20, 20)),
        Piece(~is_inside, partial(_at_edge, is_upper), (1, 0)),
    ]
    # Rounding can pass 1 by a unit.
    return piecewise([a, x], *pieces).clamp(max=1)


def _density(a: Tensor, x: Tensor) -> Tensor:
    wide_a, wide_x = a.to(_C.float64), x.to(_C.float64)
    return (xlogy(wide_a - 1, wide_x) - wide_x - wide_a.lgamma()).exp().to(x.dtype)


def _refuse_shape(grad: Tensor, a: Tensor, x: Tensor) -> NoReturn:
    raise NotImplementedError("the incomplete gamma functions have no derivative for their first argument")


lower = differentiable(in_float64(partial(_incomplete, False)), _refuse_shape, lambda grad, a, x: grad * _density(a, x))
upper = differentiable(in_float64(partial(_incomplete, True)), _refuse_shape, lambda grad, a, x: -grad * _density(a, x))
