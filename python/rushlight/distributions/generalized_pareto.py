"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from .distribution import Distribution
from .utils import (
    _times,
    broadcast_all,
)

__all__ = ["GeneralizedPareto"]


def _bent(function: Callable[[Tensor], Tensor], curvature: int, shape: Tensor, z: Tensor) -> Tensor:
    """`function(shape * z) / shape` and its limit, for a function that starts as `t + curvature * t² / 2`."""
    flat, largest = shape == 0, _ops.finfo(z.dtype).max
    safe = shape.masked_fill(flat, 1)
    limit = z * (1 + curvature * shape * z.clamp(-largest, largest) / 2)
    return _C.where(flat, limit, function(_C.where(flat, 0, safe * z)) / safe)


class GeneralizedPareto(Distribution):
    """With `z = (x - loc) / scale` and `c` for `concentration`, the survival function is `(1 + c z)^(-1 / c)`.

    That is `exp(-z)` for `c = 0`. For a negative `c`, the values end at `loc - scale / c`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(GeneralizedPareto, batch_shape, _instance, "loc", "scale", "concentration")

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, _C.where(self.concentration < 0, end, math.inf))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale / (1 - self.concentration.masked_fill(self.concentration >= 1, math.nan))

    @property
    def mode(self) -> Tensor:
        # Below -1 the density rises all the way.
        return self.loc - (self.concentration < -1) * self.scale / self.concentration.clamp(max=-1)

    @property
    def variance(self) -> Tensor:
        shape = self.concentration.masked_fill(self.concentration >= 0.5, math.nan)
        return (self.scale / (1 - shape)) ** 2 / (1 - 2 * shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(_C.rand(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """`log(1 - cdf(value))`."""
        self._check(value)
        return -_bent(lambda t: t.clamp(min=-1).log1p(), -1, self.concentration, (value - self.loc) / self.scale)

    def log_cdf(self, value: Tensor) -> Tensor:
        """`log(cdf(value))`."""
        above = self.log_survival_function(value)
        return _C.where(above > -1, (-above.expm1()).log(), (-above.clamp(max=-1).exp()).log1p())

    def log_prob(self, value: Tensor) -> Tensor:
        return _times(1 + self.concentration, self.log_survival_function(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * _bent(_C.expm1, 1, self.concentration, -(-value).log1p())

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
