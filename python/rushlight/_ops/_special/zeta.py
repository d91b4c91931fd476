"""Hurwitz's zeta function: a few terms of its sum, and the Euler-Maclaurin formula for the rest (DLMF 25.11)."""

import math
from functools import partial
from typing import NoReturn

from rushlight import _C
from rushlight._C import Tensor

from . import fits
from .evaluation import Formula, Piece, differentiable, in_float64, piecewise


def _of_positive(s: Tensor, q: Tensor, is_short: bool) -> Tensor:
    count, numbers = (5, fits.BERNOULLI[:5]) if is_short else (10, fits.BERNOULLI)
    # Terms are taken relative to the first, so that only one power can overflow or vanish.
    s = s.clamp(max=1e300)
    negated, head = -s, _C.ones_like(q)
    for k in range(1, count):
        head = head + ((k / q).log1p() * negated).exp()
    step = (q + count).reciprocal()
    ratio = (s * step).clamp(max=1000)  # beyond this, the rest has vanished
    correction = _C.full_like(q, numbers[-1])
    for k in range(len(numbers) - 1, 0, -1):
        correction = (correction * ratio.add(step, alpha=2 * k - 1) * ratio.add(step, alpha=2 * k)).add_(numbers[k - 1])
    excess = s - 1
    rest = ((count / q).log1p() * -excess).exp() * (excess.reciprocal() + (correction * ratio + 0.5) * step)
    return (head / q + rest) * ((q.log() * -excess).exp() if is_short else q.pow(-excess))


def _of_negative(s: Tensor, q: Tensor, is_short: bool) -> Tensor:
    """For a whole `s`. The terms with a negative base are the difference of two sums with positive ones."""
    above, below, beyond = (_of_positive(s, start, is_short) for start in (q - q.floor(), q.ceil() - q, 1 - q))
    return _C.where(s % 2 == 1, above - below + beyond, above + below - beyond)


def _at_edge(s: Tensor, q: Tensor) -> Tensor:
    is_pole = (s == 1) | ((s > 1) & (q <= 0) & (q == q.floor()))
    return _C.full_like(q, math.nan).masked_fill(is_pole, math.inf)


def _zeta(s: Tensor, q: Tensor, is_short: bool) -> Tensor:
    is_positive, is_negative = (s > 1) & (q > 0), (s > 1) & (s == s.floor()) & (q < 0) & (q != q.floor())
    return piecewise(
        [s, q],
        Piece(is_positive, partial(_of_positive, is_short=is_short), (2, 1)),
        Piece(is_negative, partial(_of_negative, is_short=is_short), (2, -0.5)),
        Piece(~(is_positive | is_negative), _at_edge, (1, 1)),
    )


def _refuse_exponent(grad: Tensor, s: Tensor, q: Tensor) -> NoReturn:
    raise NotImplementedError("zeta has no derivative for its first argument")


zeta: Formula = differentiable(in_float64(_zeta), _refuse_exponent, lambda grad, s, q: -grad * s * zeta(s + 1, q))
