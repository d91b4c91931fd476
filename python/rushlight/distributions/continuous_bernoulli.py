"""The continuous Bernoulli distribution (Loaiza-Ganem and Cunningham, 2019)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from ._discrete import Binary
from .exp_family import ExponentialFamily
from .utils import (
    clamp_probs,
)

__all__ = ["ContinuousBernoulli"]


# The series of log(sinh(t / 2) / (t / 2)) in t², t⁴ and so on. Within the limit, the closed forms would cancel.
_SERIES = (1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600)
_SERIES_LIMIT = 0.25


def _near_or_far(
    logits: Tensor, limit: float, near: Callable[[Tensor], Tensor], far: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each formula sees only logits that suit it, so that the other cannot spoil the gradient."""
    is_near = logits.abs() < limit
    return _C.where(is_near, near(logits.masked_fill(~is_near, 0)), far(logits.masked_fill(is_near, 1)))


def _series(t: Tensor, order: int) -> Tensor:
    """That derivative of the series."""
    terms = [factor * math.perm(2 * n, order) * t ** (2 * n - order) for n, factor in enumerate(_SERIES, 1)]
    return sum(terms[1:], terms[0])


class ContinuousBernoulli(Binary, ExponentialFamily):
    """A number from 0 to 1, with a density proportional to `probs^x * (1 - probs)^(1 - x)`, or to `exp(logits * x)`.

    `lims` has no effect: the formulas keep their precision near `probs = 0.5` by themselves.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._keep(probs, logits)
        self._lims = lims
        super().__init__(self._param.shape, validate_args=validate_args)
        if probs is not None:
            self.probs = self._param = clamp_probs(self.probs)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(ContinuousBernoulli, batch_shape, _instance)
        new._lims = self._lims
        return new

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        def far(t: Tensor) -> Tensor:
            return t.clamp(min=0) + (-(-t.abs()).expm1() / t.abs()).log()

        return _near_or_far(natural_params[0], _SERIES_LIMIT, lambda t: t / 2 + _series(t, 0), far)

    @property
    def mean(self) -> Tensor:
        return _near_or_far(
            self.logits, _SERIES_LIMIT, lambda t: 0.5 + _series(t, 1), lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t
        )

    @property
    def variance(self) -> Tensor:
        def far(t: Tensor) -> Tensor:
            return t**-2 - (-t.abs()).exp() / (-t.abs()).expm1() ** 2

        return _near_or_far(self.logits, _SERIES_LIMIT, lambda t: _series(t, 2), far)

    @property
    def _flat_limit(self) -> float:
        """Within it, the distribution function and its inverse are quadratic in the logits, up to rounding."""
        return _ops.finfo(self.logits.dtype).eps ** 0.25

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(
            _C.rand(self._extended_shape(sample_shape), dtype=self._param.dtype, device=self._param.device)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return self.logits * value - self._log_normalizer(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        x = value.clamp(0, 1)

        def far(t: Tensor) -> Tensor:
            return (t.clamp(min=0) * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1()

        return _near_or_far(
            self.logits, self._flat_limit, lambda t: x + t * x * (x - 1) * (6 + t * (2 * x - 1)) / 12, far
        )

    def icdf(self, value: Tensor) -> Tensor:
        def near(t: Tensor) -> Tensor:
            return value + t * value * (1 - value) * (3 + t * (1 - 2 * value)) / 6

        def far(t: Tensor) -> Tensor:
            # A rising density is the mirror image of a falling one, whose exponential cannot overflow.
            return (t > 0) + (_C.where(t > 0, 1 - value, value) * (-t.abs()).expm1()).log1p() / t

        return _near_or_far(self.logits, self._flat_limit, near, far).clamp(0, 1)

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.logits) - self.logits * self.mean
