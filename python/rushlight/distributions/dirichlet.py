"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from ._standard_gamma import log_standard_gamma
from .exp_family import ExponentialFamily

__all__ = ["Dirichlet"]


class Dirichlet(ExponentialFamily):
    """Probability vectors along the last dimension, with a density proportional to `prod(x ^ (concentration - 1))`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "concentration": constraints.independent(constraints.positive, 1)
    }
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not isinstance(concentration, Tensor) or concentration.ndim == 0:
            raise ValueError(f"Dirichlet needs a tensor with a last dimension of categories, not {concentration!r}")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Dirichlet, batch_shape, _instance, "concentration")

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        # With a pole at each corner, any would do.
        corner = _C.arange(excess.shape[-1], device=excess.device) == 0
        has_poles = (self.concentration < 1).all(-1, keepdim=True)
        excess = _C.where(has_poles, corner.to(excess.dtype), excess)
        return excess / excess.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype, limits = self.concentration.dtype, _ops.finfo(self.concentration.dtype)
        logs = log_standard_gamma(self.concentration.to(_C.float64).expand(self._extended_shape(sample_shape)))
        return logs.softmax(-1).clamp(limits.tiny, 1 - limits.eps / 2).to(dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return _ops.xlogy(self.concentration - 1, value).sum(-1) - self._log_beta()

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)

    def _log_beta(self) -> Tensor:
        return self._log_normalizer(self.concentration)

    def _cross_entropy(self, other: Dirichlet) -> Tensor:
        mean_log = self.concentration.digamma() - self._total.digamma()
        return other._log_beta() - ((other.concentration - 1) * mean_log).sum(-1)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        (concentration,) = natural_params
        return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()
