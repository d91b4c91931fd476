"""Mixtures of distributions of one kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from rushlight import _ops
from rushlight._C import Tensor

from . import constraints
from .categorical import Categorical
from .distribution import Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A mixture whose weights are `mixture_distribution`. The components lie along the last batch dimension."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not (isinstance(mixture_distribution, Categorical) and isinstance(component_distribution, Distribution)):
            raise ValueError("MixtureSameFamily takes a Categorical and a distribution of components")
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        pairs = zip(weights[::-1], components[::-1], strict=False)
        if weights[-1:] != components[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"weights of shape {list(weights)} do not fit components of shape {list(components)}")
        batch_shape = _ops.broadcast_shapes(weights, components)[:-1]
        super().__init__(batch_shape, component_distribution.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(MixtureSameFamily, batch_shape, _instance)
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        count = self.mixture_distribution.param_shape[-1]
        new.component_distribution = self.component_distribution.expand((*batch_shape, count))
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def _axis(self) -> int:
        """The components' dimension in their values."""
        return -1 - len(self._event_shape)

    def _weighted(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self._event_shape)) * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._weighted(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._weighted(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        picker, parts = self.mixture_distribution, self.component_distribution
        if picker.batch_shape != self._batch_shape:
            picker = picker.expand(self._batch_shape)
        if parts.batch_shape != picker.param_shape:
            parts = parts.expand(picker.param_shape)
        picks, draws = picker.sample(sample_shape), parts.sample(sample_shape)
        return draws.take_along_dim(picks.reshape(*picks.shape, *[1] * -self._axis), self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._weighted(self.component_distribution.cdf(value.unsqueeze(self._axis)))
