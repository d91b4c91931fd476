"""The inverse gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight._C import Tensor

from . import constraints
from .gamma import Gamma
from .transformed_distribution import TransformedDistribution
from .transforms import (
    PowerTransform,
)

__all__ = ["InverseGamma"]


class InverseGamma(TransformedDistribution):
    """The distribution of `1 / x`, for `x` from `Gamma(concentration, rate)`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    base_dist: Gamma

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return super().expand(batch_shape, self._get_checked_instance(InverseGamma, _instance))

    @property
    def concentration(self) -> Tensor:
        return self.base_dist.concentration

    @property
    def rate(self) -> Tensor:
        return self.base_dist.rate

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean**2 / (self.concentration - 2).clamp(min=0)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        shape = self.concentration
        return shape * self.rate.log() - shape.lgamma() - (shape + 1) * value.log() - self.rate / value

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * self.base_dist._mean_log()
