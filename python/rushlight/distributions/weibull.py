"""The Weibull distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor

from . import constraints
from .exponential import Exponential
from .transformed_distribution import TransformedDistribution
from .transforms import (
    AffineTransform,
    PowerTransform,
)
from .utils import (
    _times,
    broadcast_all,
    euler_constant,
)

__all__ = ["Weibull"]


class Weibull(TransformedDistribution):
    """The probability of exceeding `x` is `exp(-(x / scale)^concentration)`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "scale": constraints.positive,
        "concentration": constraints.positive,
    }
    support = constraints.positive

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        self.concentration_reciprocal = 1 / self.concentration
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(_C.ones_like(self.scale), False), steps, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(Weibull, batch_shape, _instance, "scale", "concentration", "concentration_reciprocal")
        return super().expand(batch_shape, new)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + self.concentration_reciprocal).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - self.concentration_reciprocal).clamp(min=0) ** self.concentration_reciprocal

    @property
    def variance(self) -> Tensor:
        first, second = ((1 + order * self.concentration_reciprocal).lgamma() for order in (1, 2))
        return self.mean**2 * (second - 2 * first).expm1()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        logs = (value / self.scale).log()
        return (
            (self.concentration / self.scale).log()
            + _times(self.concentration - 1, logs)
            - (self.concentration * logs).exp()
        )

    def entropy(self) -> Tensor:
        return euler_constant * (1 - self.concentration_reciprocal) + (self.scale / self.concentration).log() + 1
