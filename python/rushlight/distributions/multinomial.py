"""The multinomial distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from .binomial import Binomial
from .categorical import _OverCategorical
from .utils import (
    _times,
)

__all__ = ["Multinomial"]


# Up to this many trials are drawn one by one, which is quick and gives PyTorch's numbers for a seed.
_MOST_SINGLE_TRIALS = 4096


def _shared_out(count: Tensor, weights: Tensor) -> Tensor:
    """The trials of each category, by a binomial split between the two of each pair, after the same among the pairs."""
    categories = weights.shape[-1]
    if categories == 1:
        return count
    first, second = _C.constant_pad_nd(weights, (0, categories % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    both = _shared_out(count, first + second)
    firsts = _ops.binomial(both, _C.where(second == 0, 1, first / (first + second)))
    return _C.stack([firsts, both - firsts], -1).flatten(-2)[..., :categories]


class Multinomial(_OverCategorical):
    """How often each category comes up in `total_count` draws from a `Categorical`.

    `log_prob` also takes counts with a smaller total.
    """

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be one int, not {type(total_count).__name__}")
        if total_count < 0:
            raise ValueError(f"Multinomial: total_count cannot be negative, but is {total_count}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(Multinomial, batch_shape, _instance)
        new.total_count = self.total_count
        return new

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, probs = self._extended_shape(sample_shape), self.probs.detach()
        if 0 < self.total_count <= _MOST_SINGLE_TRIALS:
            picks = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
            return picks.new_zeros(shape).scatter_add_(-1, picks, _C.ones_like(picks)).to(probs.dtype)
        count = probs.new_full((*shape[:-1], 1), float(self.total_count), dtype=_C.float64)
        return _shared_out(count, probs.double()).to(probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        value = value.to(self.logits.dtype)
        return (value.sum(-1) + 1).lgamma() + (_times(value, self.logits) - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        mean_log_factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + mean_log_factorials
