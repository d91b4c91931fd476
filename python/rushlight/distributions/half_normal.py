"""The half-normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from rushlight._C import Tensor

from ._half import Half
from .normal import Normal
from .transforms import (
    AbsTransform,
)

__all__ = ["HalfNormal"]


class HalfNormal(Half):
    """The distribution of `|x|`, for `x` from `Normal(0, scale)`."""

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(0, scale, False), AbsTransform(), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return super().expand(batch_shape, self._get_checked_instance(HalfNormal, _instance))

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        return (value.clamp(min=0) / (self.scale * math.sqrt(2))).erf()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * value.erfinv()
