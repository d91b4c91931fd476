"""The von Mises distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, special
from rushlight._C import Tensor
from rushlight._ops.rejection import in_rounds

from . import constraints
from .distribution import Distribution
from .utils import (
    broadcast_all,
    lazy_property,
)

__all__ = ["VonMises"]


# At least 65% of the proposals are accepted, so all but one in 10²⁰ are within this many.
_ROUNDS = 44


def _propose(concentration: Tensor) -> tuple[Tensor, ...]:
    """Angles from the wrapped Cauchy distribution that fits best (Best and Fisher, 1979), and which are rejected.

    It is written in half angles, where nothing cancels for any concentration.
    """
    twice = 2 * concentration
    root = twice.hypot(twice.new_ones(()))
    half = (((_C.rand_like(twice) - 0.5) * math.pi).tan() * (twice + root).rsqrt()).atan()
    # The ratio of the two densities is proportional to `level * exp(-level)`, which is greatest at 1.
    level = 1 / (1 + twice / (root + 1)) + twice * half.sin() ** 2
    return 2 * half, _C.rand_like(twice) > level * (1 - level).exp(), concentration


class VonMises(Distribution):
    """An angle in radians, with a density proportional to `exp(concentration * cos(x - loc))`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "loc": constraints.real,
        "concentration": constraints.positive,
    }
    support = constraints.real

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(VonMises, batch_shape, _instance, "loc", "concentration")

    @property
    def mean(self) -> Tensor:
        """The mean direction."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def variance(self) -> Tensor:
        """The circular variance, `1 - E[cos(x - loc)]`."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Angles from -pi to pi."""
        shape = self._extended_shape(sample_shape)
        concentration = self.concentration.detach().double().clamp(max=1e300).expand(shape).reshape(-1)
        angles = in_rounds(_propose, _ROUNDS, concentration).view(shape) + self.loc.detach()
        return (angles - math.tau * (angles / math.tau).round()).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        falloff = 2 * self.concentration * ((value - self.loc) / 2).sin() ** 2
        return -falloff - (math.tau * special.i0e(self.concentration)).log()
