"""The beta distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from ._standard_gamma import log_standard_gamma
from .exp_family import ExponentialFamily
from .utils import _log_beta, broadcast_all

__all__ = ["Beta"]


class Beta(ExponentialFamily):
    """The density is `x^(a - 1) * (1 - x)^(b - 1) / B(a, b)`, where `a` is `concentration1` and `b` the other."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Beta, batch_shape, _instance, "concentration1", "concentration0")

    @property
    def _total(self) -> Tensor:
        return self.concentration1 + self.concentration0

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / self._total

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        above, below = (a - 1).clamp(min=0), (b - 1).clamp(min=0)
        # With a pole at each end, either would do.
        return (above / (above + below)).masked_fill((a < 1) & (b < 1), 1)

    @property
    def variance(self) -> Tensor:
        return self.concentration1 * self.concentration0 / (self._total**2 * (self._total + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = self.concentration1.dtype
        pairs = _C.stack([self.concentration1, self.concentration0], -1).to(_C.float64)
        first, second = log_standard_gamma(pairs.expand(*self._extended_shape(sample_shape), 2)).unbind(-1)
        limits = _ops.finfo(dtype)
        return (first - second).sigmoid().clamp(limits.tiny, 1 - limits.eps / 2).to(dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        powers = _ops.xlogy(self.concentration1 - 1, value) + _ops.xlogy(self.concentration0 - 1, 1 - value)
        return powers - self._log_beta()

    def entropy(self) -> Tensor:
        return -self._mean_log_prob(self._mean_log(), self._mean_log_complement())

    def _log_beta(self) -> Tensor:
        return _log_beta(self.concentration1, self.concentration0)

    def _mean_log(self) -> Tensor:
        return self.concentration1.digamma() - self._total.digamma()

    def _mean_log_complement(self) -> Tensor:
        return self.concentration0.digamma() - self._total.digamma()

    def _mean_log_prob(self, mean_log: Tensor, mean_log_complement: Tensor) -> Tensor:
        """The mean of `log_prob(x)`, from the means of `log(x)` and of `log(1 - x)`."""
        return (self.concentration1 - 1) * mean_log + (self.concentration0 - 1) * mean_log_complement - self._log_beta()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return _log_beta(*natural_params)
