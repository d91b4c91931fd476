"""What the distributions that take a covariance, its inverse or its Cholesky factor share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _ops, linalg
from rushlight._C import Tensor

from . import constraints
from .distribution import Distribution
from .utils import (
    lazy_property,
)


def solve_lower(factor: Tensor, right: Tensor) -> Tensor:
    return linalg.solve_triangular(factor, right, upper=False)


def inverse_of_lower(factor: Tensor) -> Tensor:
    return solve_lower(factor, _ops.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device))


class ScaleMatrix(Distribution):
    """Holds the form that was given and the factor, and works out the others on first use."""

    _matrix_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def _given_matrix(
        self, covariance: Tensor | None, precision: Tensor | None, factor: Tensor | None, error: type[Exception]
    ) -> tuple[str, Tensor]:
        forms = zip(self._matrix_constraints, (covariance, precision, factor), strict=True)
        given = [(name, matrix) for name, matrix in forms if matrix is not None]
        if len(given) != 1:
            names = ", ".join(self._matrix_constraints)
            raise error(f"{type(self).__name__} takes exactly one of {names}, and got {len(given)}")
        return given[0]

    def _keep_factor(self, name: str, matrix: Tensor) -> None:
        if name == "covariance_matrix":
            matrix = linalg.cholesky(matrix)
        elif name == "precision_matrix":
            # Factoring in reverse order gives U with U Uᵀ = precision, and the inverse of Uᵀ is lower triangular.
            matrix = inverse_of_lower(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).transpose(-2, -1))
        self._unbroadcasted_scale_tril = matrix

    def _expanded(self, cls: type, batch_shape: Sequence[int], instance: Self | None, *names: str) -> Self:
        new = super()._expanded(cls, batch_shape, instance, *self._matrix_constraints, *names)
        new._unbroadcasted_scale_tril = self._unbroadcasted_scale_tril
        return new

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower triangular `L` for which `L Lᵀ` is the covariance."""
        return self._unbroadcasted_scale_tril.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        factor = self._unbroadcasted_scale_tril
        return (factor @ factor.transpose(-2, -1)).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = inverse_of_lower(self._unbroadcasted_scale_tril)
        return (inverse.transpose(-2, -1) @ inverse).expand(*self._batch_shape, -1, -1)

    def _log_determinant(self) -> Tensor:
        """The covariance's."""
        return 2 * self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)
