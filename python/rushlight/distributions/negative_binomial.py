"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor

from . import constraints
from ._discrete import Binary
from .utils import (
    _times,
)

__all__ = ["NegativeBinomial"]


class NegativeBinomial(Binary):
    """The number of successes before `total_count` failures, where a trial succeeds with probability `probs`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = self._keep_with_count(total_count, probs, logits)
        super().__init__(self._param.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(NegativeBinomial, batch_shape, _instance, "total_count")

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shapes = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return _C.poisson(_times(_C.standard_gamma(shapes), self.logits.detach().exp()))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        # With no trials at all there is one way, though two of the gamma functions have their pole.
        count = _C.where(self.total_count + value == 0, 1, self.total_count)
        ways = (count + value).lgamma() - count.lgamma() - (value + 1.0).lgamma()
        return ways + self._log_chance(value, self.total_count)
