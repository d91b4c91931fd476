"""Helpers for writing distributions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from rushlight import _C, _ops, nn
from rushlight._C import Tensor
from rushlight.autograd import enable_grad

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

euler_constant = 0.5772156649015329

_Value = TypeVar("_Value")


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the first tensor's dtype and device."""
    for value in values:
        if not isinstance(value, Tensor | int | float):
            raise ValueError(f"a distribution's parameters must be tensors or numbers, not {type(value).__name__}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else _C.get_default_dtype()
    device = None if like is None else like.device
    tensors = [each if isinstance(each, Tensor) else _C.tensor(each, dtype=dtype, device=device) for each in values]
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return tuple(tensors)
    return tuple(_ops.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept a rounding error away from 0 and 1, so that their logarithms are finite."""
    eps = _ops.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid of log-odds, or the softmax over the last dimension of log-probabilities."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds, or the logarithms, of clamped probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property(Generic[_Value]):
    """A property that is computed on first use and then cached. It is computed with gradients enabled."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def _lower_count(size: int, diag: int) -> int:
    """How many entries of a square matrix lie on and below that diagonal."""
    side = size + diag if diag < 0 else size - diag - 1
    return side * (side + 1) // 2 if diag < 0 else size * size - side * (side + 1) // 2


def _lower_side(count: int, diag: int) -> int:
    """The size of the matrix that has `count` entries on and below that diagonal."""
    size = (math.isqrt((2 * diag + 1) ** 2 + 8 * count + 4 * abs(diag) * (diag + 1)) - 2 * diag - 1) // 2
    if not -size <= diag < max(size, 1) or _lower_count(size, diag) != count:
        raise ValueError(f"{count} entries do not fill a square matrix up to its diagonal {diag}")
    return size


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The entries of square matrices on and below the diagonal `diag`, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"a matrix of size {size} has no diagonal {diag}")
    rows, columns = _ops.tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above."""
    size = _lower_side(vec.shape[-1], diag)
    rows, columns = _ops.tril_indices(size, size, diag, device=vec.device)
    flat = vec.new_zeros((*vec.shape[:-1], size * size)).index_copy(-1, rows * size + columns, vec)
    return flat.unflatten(-1, (size, size))


def _standard_normal(shape: Sequence[int], dtype: _C.dtype, device: _C.device) -> Tensor:
    return _C.randn(shape, dtype=dtype, device=device)


def _softplus(x: Tensor) -> Tensor:
    return nn.functional.softplus(x, threshold=40)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _times(weight: Tensor, value: Tensor) -> Tensor:
    """The product, where 0 times infinity is 0."""
    return weight * _C.where((weight == 0) & value.isinf(), 0, value)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value
