"""The binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight._ops._common import any_invalid

from . import constraints
from ._discrete import Binary
from .utils import (
    _times,
)

__all__ = ["Binomial"]


class Binomial(Binary):
    """The number of successes in `total_count` trials, each with probability `probs`, which is `sigmoid(logits)`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "total_count": constraints.nonnegative_integer,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = self._keep_with_count(total_count, probs, logits)
        super().__init__(self._param.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Binomial, batch_shape, _instance, "total_count")

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _ops.binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        failures = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1.0).lgamma() - (failures + 1).lgamma()
        return ways + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -_times(logs.exp(), logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count.max()
        if any_invalid(self.total_count != count):
            raise self._lacks("enumerate_support or entropy for a total_count that varies")
        return self._enumerated(_C.arange(int(count) + 1, dtype=self._param.dtype, device=count.device), expand)
