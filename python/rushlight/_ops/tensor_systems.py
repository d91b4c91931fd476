"""Inverses and solutions for tensors whose dimensions stand, in two groups, for rows and columns."""

import math
from collections.abc import Sequence

from rushlight._C import Tensor

from ._common import wrap_dims
from ._define import operation
from .solvers import solve


def _as_square(input: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(input.shape[:split]), math.prod(input.shape[split:])
    if rows != columns:
        raise RuntimeError(
            f"the first {split} sizes of {list(input.shape)} make {rows} rows, but the others make {columns} columns"
        )
    return input.reshape(rows, columns)


@operation(out="exact", autocast="up")
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot`. The first `ind` dimensions act as rows, and come last in the result."""
    if not 0 < ind <= input.ndim:
        raise RuntimeError(f"ind must be from 1 to {input.ndim}, not {ind}")
    return _as_square(input, ind).inverse().reshape((*input.shape[ind:], *input.shape[:ind]))


@operation(out="exact", autocast="up")
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` with `tensordot(input, X, X.ndim) = other`. The `dims` of `input` are first moved to the end."""
    if dims is not None:
        last = wrap_dims(dims, input.ndim)
        input = input.permute([*(dim for dim in range(input.ndim) if dim not in last), *last])
    matrix = _as_square(input, other.ndim)
    if other.numel() != matrix.shape[0]:
        raise RuntimeError(
            f"shapes {list(input.shape)} and {list(other.shape)} are not compatible as a system of equations"
        )
    return solve(matrix, other.flatten()).reshape(input.shape[other.ndim :])
