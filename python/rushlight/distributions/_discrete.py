"""What the distributions that take either probabilities or logits share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight._C import Size, Tensor

from .distribution import Distribution
from .utils import lazy_property, logits_to_probs, probs_to_logits


class Discrete(Distribution):
    """Holds one of `probs` and `logits`, and works out the other on first use."""

    has_enumerate_support = True
    _is_binary: bool
    _param: Tensor

    def _given(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__} takes either probs or logits, and exactly one of them")
        return logits if probs is None else probs

    def _expanded(self, cls: type, batch_shape: Sequence[int], instance: Self | None, *names: str) -> Self:
        return super()._expanded(cls, batch_shape, instance, "probs", "logits", "_param", *names)

    @lazy_property
    def probs(self) -> Tensor:
        """The outcomes' probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a yes-or-no outcome, or else the outcomes' log-probabilities."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape
