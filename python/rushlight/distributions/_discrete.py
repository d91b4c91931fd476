"""What the distributions that take either probabilities or logits share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight._C import Size, Tensor

from .distribution import Distribution
from .utils import _softplus, _times, broadcast_all, lazy_property, logits_to_probs, probs_to_logits


class Discrete(Distribution):
    """Holds one of `probs` and `logits`, and works out the other on first use."""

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
        """The log-odds of a binary outcome, or else the outcomes' log-probabilities."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape


class Binary(Discrete):
    """Built on trials that succeed with the chance `probs`, which is `sigmoid(logits)`."""

    _is_binary = True

    def _keep(self, probs: Tensor | float | None, logits: Tensor | float | None) -> None:
        (self._param,) = broadcast_all(self._given(probs, logits))
        setattr(self, "logits" if probs is None else "probs", self._param)

    def _keep_with_count(
        self, count: Tensor | float, probs: Tensor | float | None, logits: Tensor | float | None
    ) -> Tensor:
        """`_keep`, broadcast with a count, which is returned in the same dtype."""
        self._param, count = broadcast_all(self._given(probs, logits), count)
        setattr(self, "logits" if probs is None else "probs", self._param)
        return count.to(self._param.dtype)

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """That of one sequence with so many of each."""
        return -(_times(successes, _softplus(-self.logits)) + _times(failures, _softplus(self.logits)))
