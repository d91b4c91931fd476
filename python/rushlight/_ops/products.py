"""Products of vectors, matrices and tensors."""

import math
from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import as_integer

from ._common import (
    Number,
    accumulation_type,
    common_type,
    is_inexact,
    require_rank,
    require_same_dtype,
    upcast,
    wrap_dim,
)
from ._define import in_place_form, operation
from .contraction import contract
from .shapes import broadcast_shapes, broadcast_tensors

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "baddbmm",
    "cross",
    "dot",
    "inner",
    "kron",
    "matrix_power",
    "mv",
    "outer",
    "tensordot",
    "trace",
    "vdot",
]


@operation(method=True, out="exact", autocast="off")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    require_rank("each operand", input, 1)
    require_rank("each operand", tensor, 1)
    return input.matmul(tensor)


@operation(method=True, out="exact")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the conjugate of `input`."""
    return dot(input.conj(), other)


@operation(method=True, out="exact", autocast="off")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    require_rank("the matrix", input, 2)
    require_rank("the vector", vec, 1)
    return input.matmul(vec)


@operation(method=True, out=True)
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of `input[i] * vec2[j]`."""
    require_rank("each operand", input, 1)
    require_rank("each operand", vec2, 1)
    return input.unsqueeze(1) * vec2


def _plus_input(product: Tensor, input: Tensor, beta: Number, alpha: Number, dtype: _C.dtype) -> Tensor:
    """`beta * input + alpha * product`, rounded to `dtype` once. With `beta` 0, even a NaN in `input` is ignored."""
    if isinstance(beta, complex) and beta.imag and not dtype.is_complex:
        raise RuntimeError(f"beta must be real for {dtype}, not {beta}")
    may_differ = _C.recorder() is not None or input.shape != product.shape
    if may_differ and broadcast_shapes(input.shape, product.shape) != product.shape:
        raise RuntimeError(f"shape {list(input.shape)} does not broadcast to the product's shape {list(product.shape)}")
    if not is_inexact(dtype):
        beta, alpha = (bool(beta), bool(alpha)) if dtype == _C.bool else (int(beta), int(alpha))
    input = input.to(product.dtype)
    if not beta and input.layout != _C.strided:
        input = _C.zeros_like(input)
    elif beta != 1:
        input = input * beta if beta else input.masked_fill(input.new_ones((), dtype=_C.bool), 0)
    return input.add(product, alpha=alpha).to(dtype)


@operation(method=True, in_place=True, out="exact", autocast="down", node="AddmmBackward0")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    require_same_dtype(input, mat1, mat2)
    if beta == alpha == 1 and mat1.ndim == mat2.ndim == 2 and input.shape == mat2.shape[1:]:
        return _C.linear(mat1, mat2.t(), input)
    return _plus_input(upcast(mat1).mm(upcast(mat2)), input, beta, alpha, input.dtype)


@operation(method=True, in_place=True, out="exact")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`."""
    require_same_dtype(input, mat, vec)
    return _plus_input(mv(upcast(mat), upcast(vec)), input, beta, alpha, input.dtype)


@operation(method=True, in_place=True, out="exact", autocast="down", node="BaddbmmBackward0")
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    require_same_dtype(input, batch1, batch2)
    return _plus_input(upcast(batch1).bmm(upcast(batch2)), input, beta, alpha, input.dtype)


@operation(method=True, in_place=True, out="exact", autocast="down")
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    if not batch1.ndim == batch2.ndim == 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(
            f"shapes {list(batch1.shape)} and {list(batch2.shape)} are not compatible for batched matrix multiplication"
        )
    return addmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha)


@operation(method=True, in_place=True, out=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    dtype = common_type(input, vec1, vec2)
    if not is_inexact(dtype) and (isinstance(beta, float) or isinstance(alpha, float)):
        raise RuntimeError(f"beta and alpha must be integers for {dtype}, not {beta} and {alpha}")
    wide = accumulation_type(dtype)
    product = outer(vec1.to(wide), vec2.to(wide))
    if beta == alpha == 1 and input.dtype == wide and _C.recorder() is None and input.shape == product.shape:
        return product.add_(input)
    return _plus_input(product, input, beta, alpha, dtype)


@operation(out="exact", autocast="down", shape_from="dims")
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or two given lists of dimensions."""
    listed = dims if not isinstance(dims, Tensor) else int(dims) if dims.numel() == 1 else dims.tolist()
    if not isinstance(listed, Sequence):
        if not 0 <= as_integer(listed) <= min(a.ndim, b.ndim):
            raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} have no {listed} dimensions to sum over")
        listed = range(-listed, 0), range(listed)
    ours, theirs = ([wrap_dim(dim, tensor.ndim) for dim in side] for tensor, side in zip((a, b), listed, strict=True))
    if not len(ours) == len(theirs) == len(set(ours)) == len(set(theirs)):
        raise RuntimeError(f"expected two equally long lists of distinct dimensions, not {ours} and {theirs}")
    require_same_dtype(a, b)
    left = list(range(a.ndim))
    right = [ours[theirs.index(dim)] if dim in theirs else a.ndim + dim for dim in range(b.ndim)]
    return contract([a, b], [left, right], [label for label in left + right if label not in ours])


@operation(method=True, out="exact")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The inner product over the last dimension of both. A 0-dim operand only scales the other."""
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"shapes {list(input.shape)} and {list(other.shape)} differ in their last dimension")
    return tensordot(input, other, ([-1], [-1]))


@operation(method=True, out=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` times each element of `input`."""
    rank = max(input.ndim, other.ndim)
    coarse, fine = ((1,) * (rank - part.ndim) + tuple(part.shape) for part in (input, other))
    blocks = input.reshape([n for size in coarse for n in (size, 1)])
    blocks = blocks * other.reshape([n for size in fine for n in (1, size)])
    return blocks.reshape([math.prod(sizes) for sizes in zip(coarse, fine, strict=True)])


@operation(method=True, out="exact")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the vectors along `dim`, by default the first dimension of size 3."""
    require_same_dtype(input, other)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise RuntimeError(
            f"shapes {list(input.shape)} and {list(other.shape)} do not both have size 3 in dimension {dim}"
        )
    a, b = (part.unbind(dim) for part in broadcast_tensors(upcast(input), upcast(other)))
    return _C.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim).to(input.dtype)


@operation(method=True, autocast="up", node="TraceBackward0")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_rank("the input", input, 2)
    return input.diagonal().sum()


@operation(method=True, out="exact")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix to the integer power `n`."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"expected square matrices, not shape {list(input.shape)}")
    if as_integer(n) < 0:
        input, n = input.inverse(), -n
    result = input.clone()
    if n == 0:
        result.zero_().diagonal(0, -2, -1).fill_(1)
    for bit in f"{n:b}"[1:]:
        result = result @ result @ input if bit == "1" else result @ result
    return result


addmv_ = in_place_form(addmv)
