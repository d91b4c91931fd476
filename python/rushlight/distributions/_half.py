"""What the distributions of a symmetric variable's size share."""

from __future__ import annotations

import math
from typing import ClassVar

from rushlight import _C
from rushlight._C import Tensor

from . import constraints
from .cauchy import Cauchy
from .normal import Normal
from .transformed_distribution import TransformedDistribution


class Half(TransformedDistribution):
    """The distribution of `|x|`, for `x` from a base that is symmetric about 0."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    base_dist: Cauchy | Normal

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mode(self) -> Tensor:
        return _C.zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        value = _C.as_tensor(value, dtype=self.scale.dtype, device=self.scale.device)
        return _C.where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
