"""Cholesky factors of random correlation matrices (Lewandowski, Kurowicka and Joe, 2009)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops, linalg
from rushlight._C import Tensor

from . import constraints
from ._standard_gamma import standard_gamma
from .distribution import Distribution
from .utils import (
    _standard_normal,
    broadcast_all,
)

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """The lower factor of a correlation matrix `M`, whose density is proportional to `det(M)^(concentration - 1)`.

    The factor's rows are independent unit vectors. Row `i` has `i` free entries, of density `diagonal^(2 a_i - 2)`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(LKJCholesky, batch_shape, _instance, "concentration")
        new.dim = self.dim
        return new

    @property
    def _row_shapes(self) -> Tensor:
        """Each row's `a_i`."""
        like = self.concentration
        return like.unsqueeze(-1) + _C.arange(self.dim - 1, -1, -1, dtype=like.dtype, device=like.device) / 2

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, dtype = self._extended_shape(sample_shape), self.concentration.dtype
        squares = 2 * standard_gamma(self._row_shapes.detach().double().expand(shape[:-1]))
        rows = _standard_normal(shape, squares.dtype, squares.device).tril(-1) + squares.sqrt().diag_embed()
        factor = (rows / linalg.vector_norm(rows, 2, -1, True)).to(dtype)
        factor.diagonal(0, -2, -1).clamp_(min=_ops.finfo(dtype).tiny)
        return factor

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        first, rest = self._row_shapes.split([1, self.dim - 1], -1)
        rows = (2 * rest - 2) * value.diagonal(0, -2, -1)[..., 1:].log() + first.lgamma() - rest.lgamma()
        return rows.sum(-1) - self.dim * (self.dim - 1) / 4 * math.log(math.pi)
