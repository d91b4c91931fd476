"""Distributions whose log-density is linear in their natural parameters."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import enable_grad, grad

from .distribution import Distribution
from .utils import (
    _sum_rightmost,
)

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """The density is `exp(<t(x), θ> - F(θ) + k(x))`. The entropy and the divergence follow from `F` by autograd.

    A subclass defines `_natural_params` (θ), `_log_normalizer` (F) and `_mean_carrier_measure` (the mean of `k`).
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("_mean_carrier_measure, which its entropy needs")

    def _tangent(self, point: Sequence[Tensor | float]) -> Tensor:
        """The value at `point` of the plane that touches `F` at θ. Its slope is the mean of `t(x)`."""
        params = self._natural_params
        recorded = _C.is_grad_enabled() and any(param.requires_grad for param in params)
        with enable_grad():
            # Each is a node of its own, so that one that was computed from another gives a partial derivative.
            free = [param.clone() if param.requires_grad else param.detach().requires_grad_() for param in params]
            height = self._log_normalizer(*free)
            slopes = grad(height.sum(), free, create_graph=recorded)
        height = height if recorded else height.detach()
        for slope, param, end in zip(slopes, params, point, strict=True):
            height = height + _sum_rightmost(slope * (end - param), max(param.ndim - len(self._batch_shape), 0))
        return height

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        return self._tangent([0.0] * len(self._natural_params)) - carrier
