"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Tensor

from . import constraints
from ._scale_matrix import ScaleMatrix, inverse_of_lower, solve_lower

__all__ = ["MultivariateNormal"]


class MultivariateNormal(ScaleMatrix):
    """A multivariate normal with mean `loc`, and one of `covariance_matrix`, `precision_matrix` and `scale_tril`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "loc": constraints.real_vector,
        **ScaleMatrix._matrix_constraints,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given_matrix(covariance_matrix, precision_matrix, scale_tril, ValueError)
        if loc.ndim < 1 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            shapes = f"{list(loc.shape)} and {list(matrix.shape)}"
            raise ValueError(f"MultivariateNormal: loc and {name} must be [..., n] and [..., n, n], not {shapes}")
        batch_shape = _ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._keep_factor(name, matrix)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(MultivariateNormal, batch_shape, _instance, "loc")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (self._unbroadcasted_scale_tril**2).sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _C.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + self._apply_factor(_C.matmul, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return -0.5 * self._squared_distance(value) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self._event_shape[0] / 2).expand(self._batch_shape)

    def _log_normalizer(self) -> Tensor:
        return (self._log_determinant() + self._event_shape[0] * math.log(math.tau)) / 2

    def _squared_distance(self, value: Tensor) -> Tensor:
        """Mahalanobis's, from `loc`."""
        return (self._apply_factor(solve_lower, value - self.loc) ** 2).sum(-1)

    def _precision_trace(self, factor: Tensor, diagonal: Tensor | None) -> Tensor:
        """The trace of the precision times `factor factorᵀ + diagonal`."""
        own = self._unbroadcasted_scale_tril
        trace = (solve_lower(own, factor) ** 2).sum((-2, -1))
        return trace if diagonal is None else trace + (diagonal * (inverse_of_lower(own) ** 2).sum(-2)).sum(-1)

    def _apply_factor(self, operation: Callable[[Tensor, Tensor], Tensor], vectors: Tensor) -> Tensor:
        """`operation(L, vector)` for each vector. Those that share an `L` are its columns, so that it is not copied."""
        factor = self._unbroadcasted_scale_tril
        sizes = (1,) * (vectors.ndim + 1 - factor.ndim) + tuple(factor.shape[:-2])
        own, shared = ([dim for dim, size in enumerate(sizes) if (size == 1) == one] for one in (False, True))
        order = [*own, len(sizes), *shared]
        moved = vectors.permute(order)
        columns = moved.reshape(*moved.shape[: len(own) + 1], math.prod(moved.shape[len(own) + 1 :]))
        result = operation(factor.reshape(*moved.shape[: len(own)], *factor.shape[-2:]), columns)
        return result.reshape(moved.shape).permute([order.index(dim) for dim in range(len(order))])
