"""Student's t distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight._C import Tensor

from . import constraints
from ._standard_gamma import standard_gamma
from .distribution import Distribution
from .utils import (
    _standard_normal,
    broadcast_all,
)

__all__ = ["StudentT"]


class StudentT(Distribution):
    """With `z = (x - loc) / scale`, the density is proportional to `(1 + z² / df)^(-(df + 1) / 2)`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(StudentT, batch_shape, _instance, "df", "loc", "scale")

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        df = self.df.masked_fill(self.df <= 2, 3)
        return (self.scale**2 * df / (df - 2)).masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        noise = _standard_normal(shape, half.dtype, half.device)
        return self.loc + self.scale * noise * (standard_gamma(half.expand(shape)) / half).rsqrt()

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + (math.pi * self.df).log() / 2 + half.lgamma() - (half + 0.5).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return -(self.df + 1) / 2 * (((value - self.loc) / self.scale) ** 2 / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return self._log_normalizer() + (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
