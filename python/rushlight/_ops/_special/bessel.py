"""Bessel functions of orders 0 and 1, and Airy's function.

Near 0, each is a polynomial in x² beside its singular terms. Further out, it is its leading behaviour times a
polynomial in a power of 1 / x.
"""

import math
from functools import partial

from rushlight import _C
from rushlight._C import Tensor

from . import fits
from .evaluation import Formula, Piece, differentiable, piecewise, split, without_gradient

# Every exponential has overflowed or vanished by here, and no other factor has.
_SATURATED = 2000.0


def _modified_first(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    def near(x: Tensor) -> Tensor:
        value = fits.I1_NEAR(x * x).mul_(x) if order else fits.I0_NEAR(x * x)
        return value.mul_(x.abs().neg_().exp_()) if is_scaled else value

    def far(x: Tensor) -> Tensor:
        size = x.abs() if is_scaled else x.abs().clamp(max=_SATURATED)
        value = (fits.I1_FAR if order else fits.I0_FAR)(size.reciprocal()) / size.sqrt()
        if not is_scaled:
            half = (size / 2).exp()  # the whole exponential overflows before the result does
            value = value * half * half
        return value * x.sign() if order else value

    return split(x.abs() <= 8, near, far, x, (1, 9))


def _modified_second(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    def near(x: Tensor) -> Tensor:
        square, logarithm = x * x, x.log()
        if order:
            value = (fits.K1_NEAR(square) + fits.I1_BELOW_ONE(square) * logarithm) * x + x.reciprocal()
            value = value.masked_fill(x == 0, math.inf)
        else:
            value = fits.K0_NEAR(square) - fits.I0_BELOW_ONE(square) * logarithm
        return value * x.exp() if is_scaled else value

    def far(x: Tensor) -> Tensor:
        root = x.rsqrt()
        value = (fits.K1_FAR if order else fits.K0_FAR)(root) * root
        return value if is_scaled else value * (-x).exp()

    return split(x <= 1, near, far, x, (1, 2))


def _waves(p: Tensor, q: Tensor, angle: Tensor, eighths: int) -> Tensor:
    """The real part of `sqrt(2) (p + iq) exp(i (angle - eighths pi / 4))`, for 1, 3 or 5 eighths of a turn.

    Subtracting from a large angle would round it, so the shift goes into the weights.
    """
    angle = angle.masked_fill(angle == math.inf, 0)
    total, gap, cosine, sine = p + q, p - q, angle.cos().to(p.dtype), angle.sin().to(p.dtype)
    if eighths == 3:
        return total * sine - gap * cosine
    return total * cosine + gap * sine if eighths == 1 else -(total * cosine + gap * sine)


def _oscillating(order: int, is_second: bool, x: Tensor) -> Tensor:
    size = x if is_second else x.abs()
    inverse = size.reciprocal()
    square = inverse * inverse
    p, q = (fits.P1, fits.Q1) if order else (fits.P0, fits.Q0)
    value = _waves(p(square), q(square) * inverse, size, 1 + 2 * (order + is_second)) / (
        size.sqrt() * math.sqrt(math.pi)
    )
    return value * x.sign() if order else value


def _first_near(order: int, x: Tensor) -> Tensor:
    square = x * x
    return (fits.J1_NEAR(square) * square + 0.5) * x if order else fits.J0_NEAR(square) * square + 1


def _first(order: int, x: Tensor) -> Tensor:
    return split(x.abs() <= 6, partial(_first_near, order), partial(_oscillating, order, False), x, (1, 7))


def _second(order: int, x: Tensor) -> Tensor:
    def near(x: Tensor) -> Tensor:
        singular = _first_near(order, x) * x.log() * (2 / math.pi)
        if not order:
            return singular + fits.Y0_NEAR(x * x)
        return (singular + fits.Y1_NEAR(x * x) * x - 2 / math.pi / x).masked_fill(x == 0, -math.inf)

    return split(x <= 6, near, partial(_oscillating, order, True), x, (1, 7))


def _spherical(x: Tensor) -> Tensor:
    return (x.masked_fill(x.abs() == math.inf, 0).sin() / x).masked_fill(x == 0, 1)


def _airy(x: Tensor) -> Tensor:
    def exponent(size: Tensor) -> Tensor:
        wide = size.to(_C.float64)  # the result magnifies its rounding
        return wide * wide.sqrt() / 1.5

    def waves(x: Tensor) -> Tensor:
        angle = exponent(-x)
        inverse = angle.reciprocal().to(x.dtype)
        square = inverse * inverse
        value = _waves(fits.AIRY_P(square), fits.AIRY_Q(square) * inverse, angle, 1)
        return value / ((-x).sqrt() * math.tau).sqrt()

    def decay(x: Tensor) -> Tensor:
        root = x.rsqrt()
        return fits.AIRY_DECAY(root) * root.sqrt() * (-exponent(x)).exp().to(x.dtype)

    return piecewise(
        [x],
        Piece(x < -4, waves, (-5,)),
        Piece((x >= -4) & (x < 0), fits.AIRY_LEFT, (-1,)),
        Piece((x >= 0) & (x < 1.5), fits.AIRY_RIGHT, (1,)),
        Piece(~(x < 1.5), decay, (2,)),
    )


def _slope_of_order_one(grad: Tensor, x: Tensor, is_scaled: bool) -> Tensor:
    # I1' = I0 - I1 / x is 1/2 to the last digit for these.
    is_tiny = x.abs() < 1e-20
    away = x.masked_fill(is_tiny, 1)
    slope = i0e(away) - i1e(away) * (away.sign() + away.reciprocal()) if is_scaled else i0(away) - i1(away) / away
    if not is_scaled:
        slope = slope.masked_fill((slope != slope) & (x == x), math.inf)
    return grad * slope.masked_fill(is_tiny, 0.5)


i0: Formula = differentiable(partial(_modified_first, 0, False), lambda grad, x: grad * i1(x))
i0e: Formula = differentiable(partial(_modified_first, 0, True), lambda grad, x: grad * (i1e(x) - x.sign() * i0e(x)))
i1: Formula = differentiable(partial(_modified_first, 1, False), partial(_slope_of_order_one, is_scaled=False))
i1e: Formula = differentiable(partial(_modified_first, 1, True), partial(_slope_of_order_one, is_scaled=True))
plain_i0, plain_i1 = (without_gradient(partial(_modified_first, order, False)) for order in (0, 1))
k0, k1 = (without_gradient(partial(_modified_second, order, False)) for order in (0, 1))
k0e, k1e = (without_gradient(partial(_modified_second, order, True)) for order in (0, 1))
j0, j1 = (without_gradient(partial(_first, order)) for order in (0, 1))
y0, y1 = (without_gradient(partial(_second, order)) for order in (0, 1))
spherical_j0 = without_gradient(_spherical)
airy_ai = without_gradient(_airy)
