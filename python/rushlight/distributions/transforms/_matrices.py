"""Transforms to triangular and positive definite matrices."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import _C, _ops, linalg
from rushlight._C import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import (
    _lower_side,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)

from ._base import Transform
from ._elementwise import TanhTransform


class LowerCholeskyTransform(Transform):
    """From any matrix to a lower triangular one with a positive diagonal, by the exponential of the diagonal."""

    domain, codomain, _settings = constraints.independent(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """From any matrix to a positive definite one: `L Lᵀ`, for the `L` that `LowerCholeskyTransform` gives."""

    domain, codomain, _settings = constraints.independent(constraints.real, 2), constraints.positive_definite, ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """From `n (n - 1) / 2` real numbers to the Cholesky factor of a correlation matrix, whose rows have length 1.

    Along a row, each entry takes the share `tanh(x)` of the length that is left, and the diagonal takes the rest.
    """

    bijective, domain, codomain, _settings = True, constraints.real_vector, constraints.corr_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        most = 1 - _ops.finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-most, most), -1)
        left = _C.constant_pad_nd(((1 - shares) * (1 + shares)).sqrt().cumprod(-1), (1, -1), 1)
        return (shares + _ops.eye(shares.shape[-1], dtype=x.dtype, device=x.device)) * left

    def _inverse(self, y: Tensor) -> Tensor:
        left = 1 - _C.constant_pad_nd((y * y).cumsum(-1), (1, -1))
        return (tril_matrix_to_vec(y, -1) * tril_matrix_to_vec(left, -1).rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: object = None) -> Tensor:
        # Each `1 - tanh(x)²` is the slope of its own entry, and its root scales those after it in the row.
        rows, columns = _ops.tril_indices(y.shape[-1], y.shape[-1], -1, device=x.device)
        return (TanhTransform().log_abs_det_jacobian(x, y) * (rows - columns + 1)).sum(-1) / 2

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        if not shape:
            raise ValueError("CorrCholeskyTransform takes vectors, not scalars")
        return Size((*shape[:-1], *[_lower_side(shape[-1], -1)] * 2))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"CorrCholeskyTransform gives square matrices, not shape {list(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))
