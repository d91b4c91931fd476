"""Special functions, element by element."""

import math

from rushlight import _C
from rushlight._C import (
    Tensor,
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    log_softmax,
    polygamma,
    round,
    softmax,
)
from rushlight._C import digamma as psi
from rushlight._C import lgamma as gammaln
from rushlight._C import sigmoid as expit
from rushlight._ops._common import Operand
from rushlight._ops._define import operation
from rushlight._ops._derivatives import with_derivatives
from rushlight._ops._special import bessel, normal, polynomials
from rushlight._ops._special.evaluation import evaluate
from rushlight._ops._special.zeta import zeta as hurwitz_zeta
from rushlight._ops.arithmetic import in_floats, logit, sinc, times_logarithm, xlogy
from rushlight._ops.arithmetic import mvlgamma as multigammaln
from rushlight._ops.special_functions import i0
from rushlight._ops.special_functions import igamma as gammainc
from rushlight._ops.special_functions import igammac as gammaincc
from rushlight._ops.statistics import logsumexp
from rushlight._support import missing as _missing

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]


@operation(out=True)
def entr(input: Tensor) -> Tensor:
    """`-x * log(x)`, which is 0 at 0 and -inf below it."""

    def formula(x: Tensor) -> Tensor:
        return _C.where(x < 0, -math.inf, -xlogy(x, x))

    return in_floats(lambda x: with_derivatives(formula, [lambda grad, x: grad * -(x.log() + 1)], x), input)


@operation(out=True)
def ndtr(input: Tensor) -> Tensor:
    """The cumulative distribution function of the standard normal distribution."""
    return in_floats(lambda x: (x * -math.sqrt(0.5)).erfc() / 2, input)


@operation(out=True)
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0 unless `other` is NaN."""
    return times_logarithm(input, other, log1p, -1.0)


@operation(out=True, node="SpecialZetaBackward0")
def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over all `k` from 0."""
    return evaluate(hurwitz_zeta, input, other)


@operation(out=True, node="SpecialI0EBackward0")
def i0e(input: Tensor) -> Tensor:
    """`exp(-|x|) * i0(x)`, which does not overflow."""
    return evaluate(bessel.i0e, input)


@operation(out=True, node="SpecialI1Backward0")
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return evaluate(bessel.i1, input)


@operation(out=True, node="SpecialI1EBackward0")
def i1e(input: Tensor) -> Tensor:
    """`exp(-|x|) * i1(x)`, which does not overflow."""
    return evaluate(bessel.i1e, input)


@operation(out=True, node="SpecialErfcxBackward0")
def erfcx(input: Tensor) -> Tensor:
    """`exp(x²) * erfc(x)`, which does not vanish for large `x`."""
    return evaluate(normal.erfcx, input)


@operation(out=True, node="SpecialLogNdtrBackward0")
def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails."""
    return evaluate(normal.log_ndtr, input)


@operation(out=True, node="SpecialNdtriBackward0")
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`: the quantile of the standard normal distribution."""
    return evaluate(normal.ndtri, input)


@operation(out=True)
def airy_ai(input: Tensor) -> Tensor:
    """Airy's function Ai. It has no gradient."""
    return evaluate(bessel.airy_ai, input)


@operation(out=True)
def bessel_j0(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 0. It has no gradient."""
    return evaluate(bessel.j0, input)


@operation(out=True)
def bessel_j1(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 1. It has no gradient."""
    return evaluate(bessel.j1, input)


@operation(out=True)
def bessel_y0(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 0. It has no gradient."""
    return evaluate(bessel.y0, input)


@operation(out=True)
def bessel_y1(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 1. It has no gradient."""
    return evaluate(bessel.y1, input)


@operation(out=True)
def modified_bessel_i0(input: Tensor) -> Tensor:
    """The values of `i0`. It has no gradient."""
    return evaluate(bessel.plain_i0, input)


@operation(out=True)
def modified_bessel_i1(input: Tensor) -> Tensor:
    """The values of `i1`. It has no gradient."""
    return evaluate(bessel.plain_i1, input)


@operation(out=True)
def modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 0. It has no gradient."""
    return evaluate(bessel.k0, input)


@operation(out=True)
def modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 1. It has no gradient."""
    return evaluate(bessel.k1, input)


@operation(out=True)
def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """`exp(x) * modified_bessel_k0(x)`. It has no gradient."""
    return evaluate(bessel.k0e, input)


@operation(out=True)
def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """`exp(x) * modified_bessel_k1(x)`. It has no gradient."""
    return evaluate(bessel.k1e, input)


@operation(out=True)
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(x) / x`, and 1 at 0. It has no gradient."""
    return evaluate(bessel.spherical_j0, input)


@operation(out=True)
def chebyshev_polynomial_t(x: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the first kind, of degree `n`. It has no gradient."""
    return polynomials.chebyshev("t", x, n)


@operation(out=True)
def chebyshev_polynomial_u(x: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the second kind, of degree `n`. It has no gradient."""
    return polynomials.chebyshev("u", x, n)


@operation(out=True)
def chebyshev_polynomial_v(x: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the third kind, of degree `n`. It has no gradient."""
    return polynomials.chebyshev("v", x, n)


@operation(out=True)
def chebyshev_polynomial_w(x: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the fourth kind, of degree `n`. It has no gradient."""
    return polynomials.chebyshev("w", x, n)


@operation(out=True)
def shifted_chebyshev_polynomial_t(x: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_t(2 * x - 1, n)`. It has no gradient."""
    return polynomials.chebyshev("t", x, n, is_shifted=True)


@operation(out=True)
def shifted_chebyshev_polynomial_u(x: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_u(2 * x - 1, n)`. It has no gradient."""
    return polynomials.chebyshev("u", x, n, is_shifted=True)


@operation(out=True)
def shifted_chebyshev_polynomial_v(x: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_v(2 * x - 1, n)`. It has no gradient."""
    return polynomials.chebyshev("v", x, n, is_shifted=True)


@operation(out=True)
def shifted_chebyshev_polynomial_w(x: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_w(2 * x - 1, n)`. It has no gradient."""
    return polynomials.chebyshev("w", x, n, is_shifted=True)


@operation(out=True)
def hermite_polynomial_h(x: Operand, n: Operand) -> Tensor:
    """The physicists' Hermite polynomial of degree `n`. It has no gradient."""
    return polynomials.by_recurrence(polynomials.hermite_h, x, n, polynomials.HERMITE_LIMIT)


@operation(out=True)
def hermite_polynomial_he(x: Operand, n: Operand) -> Tensor:
    """The probabilists' Hermite polynomial of degree `n`. It has no gradient."""
    return polynomials.by_recurrence(polynomials.hermite_he, x, n, polynomials.HERMITE_LIMIT)


@operation(out=True)
def laguerre_polynomial_l(x: Operand, n: Operand) -> Tensor:
    """Laguerre's polynomial of degree `n`. It has no gradient."""
    return polynomials.by_recurrence(polynomials.laguerre, x, n)


@operation(out=True)
def legendre_polynomial_p(x: Operand, n: Operand) -> Tensor:
    """Legendre's polynomial of degree `n`. It has no gradient."""
    return polynomials.by_recurrence(polynomials.legendre, x, n)


_missing.explain_missing_names(__name__)
