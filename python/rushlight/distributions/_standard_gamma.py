"""Draws from the gamma distribution of rate 1, its distribution function F, and the derivative of a draw.

A draw `x` moves with the concentration `a` so that `F` stays put: `dx/da = -(dF/da) / density` (Figurnov, Mohamed and
Mnih, 2018). That derivative is a sum of weighted terms, computed in float64: a power series for small
`x`, and otherwise a quadrature of the nearer tail. Neither iterates until it converges.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight import _C, _ops, autograd
from rushlight._C import Tensor
from rushlight._ops._derivatives import with_derivatives
from rushlight.autograd import no_grad

_SERIES_UP_TO = 2.0
_TERMS = 32
# The quadrature stops where the integrand has fallen to exp(-_DEPTH).
_DEPTH = 36.0
_CHUNK = 1024


@functools.cache
def _gauss_legendre() -> tuple[list[float], list[float]]:
    """Nodes and weights on [0, 1]."""
    from numpy.polynomial.legendre import leggauss

    nodes, weights = leggauss(_TERMS)
    return ((nodes + 1) / 2).tolist(), (weights / 2).tolist()


def _series(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The terms `x^n / (a ... (a + n))` of `F / (x * density)`, and `d log(term * x * density) / da` for each."""
    inverses = 1 / (a + _C.arange(_TERMS, dtype=a.dtype, device=a.device))
    terms = _C.cat([inverses[:, :1], x * inverses[:, 1:]], -1).cumprod(-1)
    return terms, x.log() - (a + 1).digamma() - (inverses.cumsum(-1) - inverses[:, :1])


def _tail(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """As `_series`, by integrating over `s` with `t = x * exp(s)`. Where `x >= a`, the terms are those of `F - 1`."""

    def exponent(s: Tensor) -> Tensor:
        return a * s - x * s.expm1()

    with no_grad():
        # The exponent is concave: start from its parabola, and let Newton's method find the end.
        gap = (x - a).abs()
        end = 2 * _DEPTH / (gap + (gap**2 + 2 * _DEPTH * x).sqrt())
        end = _C.where(x >= a, end, -end)
        for _ in range(3):
            end = end - (exponent(end) + _DEPTH) / (a - x * end.exp())
    nodes, weights = _C.tensor(_gauss_legendre(), dtype=a.dtype, device=a.device)
    s = end * nodes
    return -end * weights * exponent(s).exp(), x.log() - a.digamma() + s


def draw_slope(concentration: Tensor, draws: Tensor) -> Tensor:
    """`dx/da`, for tensors of one shape, a bounded number of elements at a time."""
    if draws.is_meta:  # no expansion can be chosen, so the result only has to depend on both
        return (concentration * draws).to(draws.dtype)

    def slope(expansion: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], chunk: Tensor) -> Tensor:
        a, x = chunk[:, :1], chunk[:, 1:]
        terms, slopes = expansion(a, x)
        return -x * (terms * slopes).sum(-1, keepdim=True)

    pairs = _C.stack([concentration, draws], -1).reshape(-1, 2).to(_C.float64)
    small, result = pairs[:, 1] <= _SERIES_UP_TO, pairs.new_zeros(len(pairs), 1)
    for chosen, expansion in ((small, _series), (~small, _tail)):
        if chosen.any():
            result[chosen] = _C.cat([slope(expansion, chunk) for chunk in pairs[chosen].split(_CHUNK)])
    return result.reshape(draws.shape).to(draws.dtype)


def _density(a: Tensor, x: Tensor) -> Tensor:
    return (_ops.xlogy(a - 1, x) - x - a.lgamma()).exp().masked_fill(x.isinf(), 0)


def _by_concentration(grad: Tensor, a: Tensor, x: Tensor) -> Tensor:
    edge = (x == 0) | x.isinf()
    inside = x.masked_fill(edge, 1)
    return (-grad * draw_slope(a, inside) * _density(a, inside)).masked_fill(edge, 0)


def standard_gamma_cdf(concentration: Tensor, value: Tensor) -> Tensor:
    """`igamma` of tensors of one shape, with the derivative by the concentration that it lacks."""
    derivatives = _by_concentration, lambda grad, a, x: grad * _density(a, x)
    return with_derivatives(_ops.igamma, derivatives, concentration, value)


class _StandardGamma(autograd.Function):
    """Draws that depend on their concentration."""

    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        draws = _C.standard_gamma(concentration).clamp(min=_ops.finfo(concentration.dtype).tiny)
        ctx.save_for_backward(concentration, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * draw_slope(*ctx.saved_tensors)


def standard_gamma(concentration: Tensor) -> Tensor:
    """One differentiable draw for each concentration."""
    return _StandardGamma.apply(concentration)


def log_standard_gamma(concentration: Tensor) -> Tensor:
    """The logarithms of such draws, which stay exact when a small concentration's draws would underflow."""
    # A draw for `a` is one for `a + 1` times a uniform number to the power `1 / a`.
    small = concentration < 0.02
    logs = standard_gamma(concentration + small).log()
    # Without the further draws, a seed gives PyTorch's numbers. A GPU is not waited for.
    if concentration.is_cpu and _C.recorder() is None and not small.any():
        return logs
    return logs + small * (-_C.rand_like(logs)).log1p() / concentration
