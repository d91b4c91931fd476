"""The Laplace distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _ops
from rushlight._C import Tensor

from . import constraints
from .distribution import Distribution
from .utils import broadcast_all

__all__ = ["Laplace"]


class Laplace(Distribution):
    """The density is `exp(-|x - loc| / scale) / (2 * scale)`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Laplace, batch_shape, _instance, "loc", "scale")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def _beyond(self, share: Tensor) -> Tensor:
        """The point that has this share of its side's mass between it and `loc`. A negative share means the left."""
        return self.loc - self.scale * share.sign() * (-share.abs()).log1p()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        least = _ops.finfo(self.loc.dtype).eps - 1
        return self._beyond(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_(least, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        steps = (value - self.loc) / self.scale
        return (1 - steps.sign() * (-steps.abs()).expm1()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self._beyond(2 * value - 1)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
