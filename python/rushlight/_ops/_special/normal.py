"""The scaled complementary error function, and the tails and quantiles of the normal distribution."""

import math

from rushlight import _C
from rushlight._C import Tensor

from . import fits
from .evaluation import Formula, differentiable, split

_ROOT_OF_HALF = math.sqrt(0.5)


def _exp_of_square(size: Tensor, factor: float) -> Tensor:
    """`exp(factor * size²)`, for a power of two. Leading bits are squared exactly, as `exp` magnifies rounding."""
    size = size.clamp(max=40)
    leading = (size.detach() * 64).floor() / 64
    return (leading * leading * factor).exp() * ((size - leading) * (size + leading) * factor).exp()


def _erfcx_of_size(size: Tensor) -> Tensor:
    finite = size.clamp(max=1e30)
    t = finite / (finite + 4)
    return (fits.ERFCX(t) * t + 0.5) / (size + 0.5)


def _erfcx(x: Tensor) -> Tensor:
    return split(x < 0, lambda x: _exp_of_square(-x, 1) * 2 - _erfcx_of_size(-x), _erfcx_of_size, x, (-1, 1))


def _log_ndtr(x: Tensor) -> Tensor:
    is_left = x < 0
    size = _C.where(is_left, -x, x)
    scaled_tail = _erfcx_of_size(size * _ROOT_OF_HALF) / 2
    right = (-scaled_tail * _exp_of_square(size, -0.5)).log1p()
    return _C.where(is_left, scaled_tail.log() - size * (size / 2), right)


def _hazard(x: Tensor) -> Tensor:
    """The density over the distribution function."""

    def left(x: Tensor) -> Tensor:
        return math.sqrt(2 / math.pi) / _erfcx_of_size(x * -_ROOT_OF_HALF)

    def right(x: Tensor) -> Tensor:
        return _exp_of_square(x, -0.5) * math.sqrt(2 / math.pi) / (x * -_ROOT_OF_HALF).erfc()

    return split(x < 0, left, right, x, (-1, 1))


def _hazard_slope(grad: Tensor, x: Tensor) -> Tensor:
    value = hazard(x)
    return -grad * value * (x + value)


def _ndtri(p: Tensor) -> Tensor:
    def middle(p: Tensor) -> Tensor:
        offset = p - 0.5
        return fits.NDTRI_MIDDLE(offset * offset) * offset

    def tails(p: Tensor) -> Tensor:
        root = (_C.minimum(p, 1 - p).log() * -2).sqrt()
        return fits.NDTRI_TAIL(root.clamp(max=39).log()) * root * (p - 0.5).sign()

    return split((p - 0.5).abs() <= 0.4, middle, tails, p, (0.5, 0.05))


erfcx: Formula = differentiable(_erfcx, lambda grad, x: grad * (2 * x * erfcx(x) - 2 / math.sqrt(math.pi)))
hazard: Formula = differentiable(_hazard, _hazard_slope)
log_ndtr = differentiable(_log_ndtr, lambda grad, x: grad * hazard(x))
ndtri: Formula = differentiable(_ndtri, lambda grad, p: grad * math.sqrt(math.tau) * (ndtri(p) ** 2 / 2).exp())
