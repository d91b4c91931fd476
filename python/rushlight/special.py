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
from rushlight._ops.arithmetic import in_floats, logit, sinc, times_logarithm, xlogy
from rushlight._ops.arithmetic import mvlgamma as multigammaln
from rushlight._ops.statistics import logsumexp
from rushlight._support import missing as _missing

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "log1p",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]


@operation(out=True)
def entr(input: Tensor) -> Tensor:
    """`-x * log(x)`, which is 0 at 0 and -inf below it."""

    def formula(x: Tensor) -> Tensor:
        return _C.where(x < 0, -math.inf, -xlogy(x, x))

    return in_floats(lambda x: with_derivatives(formula, [lambda grad, x: grad * -(x.log() + 1)], x), input)


@operation(out=True)
def ndtr(input: Tensor) -> Tensor:
    """The area under the standard normal density, up to `input`."""
    return in_floats(lambda x: (x * -math.sqrt(0.5)).erfc() / 2, input)


@operation(out=True)
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0 unless `other` is NaN."""
    return times_logarithm(input, other, log1p, -1.0)


_missing.explain_missing_names(__name__)
