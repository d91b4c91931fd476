"""The Wishart distribution."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Self

from rushlight import _C, _ops, linalg
from rushlight._C import Size, Tensor
from rushlight._ops._common import any_invalid

from . import constraints
from ._scale_matrix import ScaleMatrix
from ._standard_gamma import standard_gamma
from .exp_family import ExponentialFamily
from .utils import (
    _standard_normal,
)

__all__ = ["Wishart"]


_MOST_REDRAWS = 10


class Wishart(ScaleMatrix, ExponentialFamily):
    """The Wishart distribution, given `df` and one of `covariance_matrix`, `precision_matrix` and `scale_tril`.

    A sample is the sum of `x xᵀ` over `df` zero-mean normal vectors. `df` may be any number above the size minus 1.
    """

    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given_matrix(covariance_matrix, precision_matrix, scale_tril, AssertionError)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"Wishart: {name} must be [..., n, n], not {list(matrix.shape)}")
        df = _C.as_tensor(df, dtype=matrix.dtype, device=matrix.device)
        self._require("df", df, constraints.greater_than(matrix.shape[-1] - 1))
        batch_shape = _ops.broadcast_shapes(df.shape, matrix.shape[:-2])
        self.df = df.expand(batch_shape)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, matrix.shape[-2:], validate_args)
        self._keep_factor(name, matrix)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return self._matrix_constraints | {"df": constraints.greater_than(self._size - 1)}

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Wishart, batch_shape, _instance, "df")

    @property
    def _size(self) -> int:
        return self._event_shape[0]

    def _halves(self, df: Tensor) -> Tensor:
        """The shapes of the gamma variables on the diagonal of Bartlett's factor."""
        return (df.unsqueeze(-1) - _C.arange(self._size, dtype=df.dtype, device=df.device)) / 2

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self._size - 1
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        covariance = self.covariance_matrix
        diagonal = covariance.diagonal(0, -2, -1)
        return self.df[..., None, None] * (covariance**2 + diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2))

    def _draw(self, shape: Size) -> Tensor:
        diagonal = (2 * standard_gamma(self._halves(self.df).expand(shape[:-1]))).sqrt()
        bartlett = _standard_normal(shape, diagonal.dtype, diagonal.device).tril(-1) + diagonal.diag_embed()
        factor = self._unbroadcasted_scale_tril @ bartlett
        return factor @ factor.mT

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """Samples. Any that is singular because of rounding is drawn again, up to `max_try_correction` times."""
        draws = self._draw(shape := self._extended_shape(sample_shape))
        tries = _MOST_REDRAWS if max_try_correction is None else max_try_correction
        for left in range(tries, -1, -1) if _C.recorder() is None else ():
            if not any_invalid(singular := ~self.support.check(draws.detach())):
                break
            if left:
                draws = _C.where(singular[..., None, None], self._draw(shape), draws)
            else:
                warnings.warn("Wishart: a sample is singular in this dtype, because df is too low", stacklevel=2)
        return draws

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, (self.df - self._size - 1) / 2

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        matrix, power = natural_params
        return self._log_volume(2 * power + self._size + 1, -linalg.slogdet(-2 * matrix)[1])

    def _log_volume(self, df: Tensor, log_determinant: Tensor) -> Tensor:
        gammas = self._halves(df).lgamma().sum(-1) + self._size * (self._size - 1) / 4 * math.log(math.pi)
        return gammas + df / 2 * (self._size * math.log(2) + log_determinant)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        power, trace = (self.df - self._size - 1) / 2, (self.precision_matrix * value).sum((-2, -1))
        return power * linalg.slogdet(value)[1] - trace / 2 - self._log_volume(self.df, self._log_determinant())

    def entropy(self) -> Tensor:
        log_determinant = self._log_determinant()
        mean_log = self._halves(self.df).digamma().sum(-1) + self._size * math.log(2) + log_determinant
        return (
            self._log_volume(self.df, log_determinant)
            + (self.df * self._size - (self.df - self._size - 1) * mean_log) / 2
        )
