"""Continuous relaxations of the Bernoulli distribution (Maddison, Mnih and Teh, 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor

from . import constraints
from ._discrete import Binary
from .transformed_distribution import TransformedDistribution
from .transforms import (
    SigmoidTransform,
)
from .utils import (
    _softplus,
    clamp_probs,
)

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(Binary):
    """`(logits + noise) / temperature` with logistic noise, which is the logit of a `RelaxedBernoulli`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._keep(probs, logits)
        self.temperature = _C.as_tensor(temperature, dtype=self._param.dtype, device=self._param.device)
        super().__init__(self._param.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(LogitRelaxedBernoulli, batch_shape, _instance)
        new.temperature = self.temperature
        return new

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = _C.rand(self._extended_shape(sample_shape), dtype=self._param.dtype, device=self._param.device)
        return (self.logits + clamp_probs(uniform).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        noise = value * self.temperature - self.logits
        return self.temperature.log() - _softplus(noise) - _softplus(-noise)


class RelaxedBernoulli(TransformedDistribution):
    """A number between 0 and 1, which approaches a `Bernoulli` draw as the `temperature` falls to 0."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = LogitRelaxedBernoulli.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    base_dist: LogitRelaxedBernoulli

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return super().expand(batch_shape, self._get_checked_instance(RelaxedBernoulli, _instance))

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits
