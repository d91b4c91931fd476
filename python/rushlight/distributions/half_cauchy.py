"""The half-Cauchy distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from rushlight import _C
from rushlight._C import Tensor

from ._half import Half
from .cauchy import Cauchy
from .transforms import (
    AbsTransform,
)

__all__ = ["HalfCauchy"]


class HalfCauchy(Half):
    """The distribution of `|x|`, for `x` from `Cauchy(0, scale)`."""

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Cauchy(0, scale, False), AbsTransform(), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return super().expand(batch_shape, self._get_checked_instance(HalfCauchy, _instance))

    @property
    def mean(self) -> Tensor:
        return _C.full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        return (value.clamp(min=0) / self.scale).atan() * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (value * (math.pi / 2)).tan()
