"""Continuous relaxations of one-hot samples (Maddison, Mnih and Teh, 2017; Jang, Gu and Poole, 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor

from . import constraints
from .categorical import Categorical, _OverCategorical
from .transformed_distribution import TransformedDistribution
from .transforms import (
    ExpTransform,
)
from .utils import (
    clamp_probs,
)

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(_OverCategorical):
    """`log_softmax((logits + noise) / temperature)` with Gumbel noise: the log of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = _C.as_tensor(temperature, dtype=self._param.dtype, device=self._param.device)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(ExpRelaxedCategorical, batch_shape, _instance)
        new.temperature = self.temperature
        return new

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = _C.rand(self._extended_shape(sample_shape), dtype=self._param.dtype, device=self._param.device)
        return ((self.logits - (-clamp_probs(uniform).log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        count, scores = self._event_shape[0], self.logits - value * self.temperature
        return scores.log_softmax(-1).sum(-1) + (count - 1) * self.temperature.log() + math.lgamma(count)


class RelaxedOneHotCategorical(TransformedDistribution):
    """The Gumbel-softmax distribution, which approaches `OneHotCategorical` as the `temperature` falls to 0."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = Categorical.arg_constraints
    support = constraints.simplex
    has_rsample = True
    base_dist: ExpRelaxedCategorical

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return super().expand(batch_shape, self._get_checked_instance(RelaxedOneHotCategorical, _instance))

    @property
    def temperature(self) -> Tensor:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits
