"""The multivariate normal distribution whose covariance is a diagonal plus a low-rank matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _ops, linalg
from rushlight._C import Tensor

from . import constraints
from ._scale_matrix import solve_lower
from .distribution import Distribution
from .utils import (
    _standard_normal,
    lazy_property,
)

__all__ = ["LowRankMultivariateNormal"]


def _factor_of_gram_plus_identity(matrix: Tensor) -> Tensor:
    identity = _ops.eye(matrix.shape[-2], dtype=matrix.dtype, device=matrix.device)
    return linalg.cholesky(matrix @ matrix.mT + identity)


class LowRankMultivariateNormal(Distribution):
    """Normal vectors about `loc`, of covariance `W Wᵀ + D`, where `W` is `cov_factor` and `D` has `cov_diag`.

    By Woodbury's identity, densities need only the Cholesky factor `C` of the small matrix `I + Wᵀ D⁻¹ W`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        size = loc.shape[-1:]
        if not size or cov_factor.shape[-2:-1] != size or cov_diag.shape[-1:] != size:
            shapes = ", ".join(str(list(each.shape)) for each in (loc, cov_factor, cov_diag))
            raise ValueError(
                f"LowRankMultivariateNormal takes the shapes [..., n], [..., n, k], [..., n], not {shapes}"
            )
        try:
            batch_shape = _ops.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        except RuntimeError as error:
            raise ValueError(f"LowRankMultivariateNormal: the batches differ: {error}") from None
        self.loc, self.cov_diag = loc.expand(*batch_shape, -1), cov_diag.expand(*batch_shape, -1)
        self.cov_factor = cov_factor.expand(*batch_shape, -1, -1)
        super().__init__(batch_shape, size, validate_args)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        self._capacitance_tril = _factor_of_gram_plus_identity(cov_factor.mT * cov_diag.rsqrt().unsqueeze(-2))

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(LowRankMultivariateNormal, batch_shape, _instance, "loc", "cov_factor", "cov_diag")
        new._unbroadcasted_cov_factor, new._unbroadcasted_cov_diag = self._parts
        new._capacitance_tril = self._capacitance_tril
        return new

    @property
    def _parts(self) -> tuple[Tensor, Tensor]:
        return self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag

    @property
    def _correction(self) -> Tensor:
        """`A = C⁻¹ Wᵀ D⁻¹`, for which the precision is `D⁻¹ - Aᵀ A`."""
        factor, diagonal = self._parts
        return solve_lower(self._capacitance_tril, factor.mT / diagonal.unsqueeze(-2))

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower triangular `L` for which `L Lᵀ` is the covariance."""
        factor, diagonal = self._parts
        root = diagonal.sqrt().unsqueeze(-1)  # with it taken out, no eigenvalue is under 1
        return (root * _factor_of_gram_plus_identity(factor / root)).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        factor, diagonal = self._parts
        return (factor @ factor.mT + diagonal.diag_embed()).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        correction = self._correction
        return ((1 / self._unbroadcasted_cov_diag).diag_embed() - correction.mT @ correction).expand(
            *self._batch_shape, -1, -1
        )

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @lazy_property
    def variance(self) -> Tensor:
        factor, diagonal = self._parts
        return ((factor**2).sum(-1) + diagonal).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        (factor, diagonal), shape = self._parts, self._extended_shape(sample_shape)
        shared = _standard_normal((*shape[:-1], factor.shape[-1]), factor.dtype, factor.device)
        own = _standard_normal(shape, factor.dtype, factor.device)
        return self.loc + _ops.einsum("...nk,...k->...n", factor, shared) + diagonal.sqrt() * own

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return -0.5 * self._squared_distance(value) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self._event_shape[0] / 2).expand(self._batch_shape)

    def _log_normalizer(self) -> Tensor:
        of_diagonal = (math.tau * self._unbroadcasted_cov_diag).log().sum(-1) / 2
        return of_diagonal + self._capacitance_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        """Mahalanobis's, from `loc`."""
        offset = value - self.loc
        explained = _ops.einsum("...kn,...n->...k", self._correction, offset)
        return (offset**2 / self._unbroadcasted_cov_diag).sum(-1) - (explained**2).sum(-1)

    def _precision_trace(self, factor: Tensor, diagonal: Tensor | None) -> Tensor:
        """The trace of the precision times `factor factorᵀ + diagonal`."""
        correction, variances = self._correction, (factor**2).sum(-1)
        trace = (variances / self._unbroadcasted_cov_diag).sum(-1) - ((correction @ factor) ** 2).sum((-2, -1))
        if diagonal is None:
            return trace
        return trace + (diagonal * (1 / self._unbroadcasted_cov_diag - (correction**2).sum(-2))).sum(-1)
