"""Lengths and distances."""

import math

from rushlight import _C
from rushlight._C import Tensor

from ._common import (
    Dims,
    as_tuple,
    is_recorded,
    require_float,
    require_inexact,
    require_same_dtype,
    upcast,
    wrap_dim,
    wrap_dims,
)
from ._define import operation
from ._derivatives import in_blocks
from ._sizes import is_symbol, needs_empty_case, one_if_positive, sym_max
from .shapes import broadcast_shapes, movedim

__all__ = ["cdist", "dist", "norm", "renorm"]

ORDERS_WITH_KERNELS = (1, 2, math.inf)
_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


def _root(total: Tensor, order: float) -> Tensor:
    """`total ** (1 / order)`, with a gradient of 0 at 0, where it has no finite slope."""
    if order < 0 or not is_recorded(total):
        return total.pow(1 / order)
    zero = total == 0
    return (total + zero).pow(1 / order) * ~zero


def _in_dtype(input: Tensor, dtype: _C.dtype | None) -> Tensor:
    require_inexact(input, RuntimeError)
    if dtype is not None and dtype.is_complex != input.dtype.is_complex:
        raise RuntimeError(f"dtype {dtype} and the tensor's {input.dtype} must both be real, or both complex")
    if dtype is not None and _C.promote_types(input.dtype, dtype) != dtype:
        raise RuntimeError(f"dtype {dtype} cannot hold every {input.dtype} value")
    return input if dtype is None else input.to(dtype)


@operation(out="exact", node="LinalgVectorNormBackward0")
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims | None = None, keepdim: bool = False, *, dtype: _C.dtype | None = None
) -> Tensor:
    """`sum(|x| ** ord) ** (1 / ord)` over `dim`, or all elements.

    Order 0 counts the non-zero elements, and inf and -inf give the largest and the smallest magnitude.
    """
    x = _in_dtype(x, dtype)
    if x.dtype.is_complex:
        if ord == 2:
            parts = _C.view_as_real(x)
            squares = upcast(parts).square().sum(-1)
            return _root(squares.sum(dim, keepdim), 2).to(parts.dtype)
        x = x.abs()
    wide = upcast(x)
    if ord == 2:
        return _root(_C.sum_of_squares(wide, dim, keepdim), 2).to(x.dtype)
    if (ord < 0 or ord == math.inf) and not x.numel():
        dims = wrap_dims(() if dim is None else dim, x.ndim)
        if not dims or any(x.shape[axis] == 0 for axis in dims):
            raise RuntimeError(f"a norm of order {ord} is not defined for an empty tensor of shape {list(x.shape)}")
    magnitude = wide.abs()
    if ord in (0, 1):
        result = (magnitude if ord else magnitude.sign().masked_fill(x != x, 1)).sum(dim, keepdim)
    elif math.isinf(ord):
        result = magnitude.amax(dim, keepdim) if ord > 0 else magnitude.amin(dim, keepdim)
    else:
        if ord < 1 and is_recorded(x):
            zero = x == 0  # the slope there is infinite
            powers = (magnitude + zero).pow(ord) * ~zero + _C.where(zero, math.inf if ord < 0 else 0.0, 0.0).to(
                wide.dtype
            )
        else:
            powers = magnitude.pow(ord)
        result = _root(powers.sum(dim, keepdim), ord)
    return result.to(x.dtype)


@operation(out="exact")
def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: _C.dtype | None = None
) -> Tensor:
    """A matrix norm over the two dimensions `dim`.

    `"fro"` is the Frobenius norm and `"nuc"` the sum of the singular values. Order 1 is the largest absolute column
    sum, inf the largest absolute row sum, and 2 the largest singular value. The negative orders take the smallest
    instead.
    """
    if A.ndim < 2 or len(as_tuple(dim)) != 2:
        raise RuntimeError(f"dim must be two dimensions of a batch of matrices, not {dim} for shape {list(A.shape)}")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"there is no matrix norm of order {ord!r}")
    A, dims = _in_dtype(A, dtype), wrap_dims(dim, A.ndim)
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim)
    matrices = movedim(upcast(A), dims, (-2, -1))
    sizes = _C.linalg_svdvals(matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    if keepdim:
        result = result.reshape([1 if axis in dims else size for axis, size in enumerate(A.shape)])
    return result.to(A.dtype.to_real())


@operation(method=True, out="exact")
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """`linalg.vector_norm` of order `p`, where `"fro"` is 2; or for `"nuc"`, `linalg.matrix_norm`."""
    if input.layout != _C.strided and dim is None and not keepdim and p != "nuc":
        input = input.to_sparse().coalesce().values()
    if p is None or p == "fro":
        p = 2
    if isinstance(p, str):
        return matrix_norm(input, p, list(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, p, dim, keepdim, dtype=dtype)


@operation(method=True)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    return vector_norm(input.sub(other), p)


@operation(method=True, in_place=True, out="exact")
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Rescales each slice along `dim` whose `p`-norm exceeds `maxnorm`, so that its norm is `maxnorm`."""
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(f"cannot renormalise shape {list(input.shape)} with maxnorm={maxnorm} and p={p}")
    wide, dim = upcast(input), wrap_dim(dim, input.ndim)
    norms = vector_norm(wide, p, [axis for axis in range(input.ndim) if axis != dim], True)
    too_long = norms > maxnorm
    return (wide * _C.where(too_long, maxnorm / (_C.where(too_long, norms, 1) + 1e-7), 1)).to(input.dtype)


def distances(differences: Tensor, p: float) -> Tensor:
    """The lengths of order `p` along the last dimension, for an order that has no kernel.

    Unlike a norm's, the gradient is 0 at a length of 0, whatever comes in.
    """
    if p == 0:
        return differences.abs().ceil().clamp(max=1).sum(-1)
    lengths = vector_norm(differences, p, -1)
    return lengths.masked_fill(lengths == 0, 0) if is_recorded(lengths) else lengths


def _by_product(left: Tensor, right: Tensor) -> Tensor:
    """Euclidean distances from `|a|² - 2 a·b + |b|²`, which is one product of slightly longer rows."""
    ours, theirs = (_C.sum_of_squares(side, -1, True) for side in (left, right))
    left, right = _C.cat([left * -2, ours, _C.ones_like(ours)], -1), _C.cat([right, _C.ones_like(theirs), theirs], -1)
    squares = left @ right.transpose(-2, -1)
    if not is_recorded(squares):
        return squares.relu_().sqrt_()
    # Where two points meet, the root's slope is infinite.
    meet = squares <= 0
    return squares.masked_fill(meet, 1).sqrt().masked_fill(meet, 0)


@operation(autocast="up")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`. Leading dimensions broadcast.

    Euclidean distances between more than 25 rows come from a matrix multiplication, which is faster but less exact for
    close points, unless `compute_mode` says otherwise.
    """
    if compute_mode not in _COMPUTE_MODES:
        raise ValueError(f"compute_mode must be one of {_COMPUTE_MODES}, not {compute_mode!r}")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"expected matrices with the same number of columns, not shapes {list(x1.shape)} and {list(x2.shape)}"
        )
    if not p >= 0:
        raise RuntimeError(f"p cannot be {p}")
    require_float(x1, RuntimeError)
    require_same_dtype(x1, x2)
    left, right = upcast(x1), upcast(x2)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if needs_empty_case(left.shape[-1]) or (p == 2 and compute_mode == "use_mm_for_euclid_dist"):
        return _by_product(left, right).to(x1.dtype)
    if p == 2 and compute_mode.endswith("if_necessary"):
        many = one_if_positive(sym_max(left.shape[-2], right.shape[-2]) - 25)
        if is_symbol(many):
            # A trace holds both methods, and gives all the rows to one of them.
            cut = many * left.shape[-2]
            parts = _by_product(left[..., :cut, :], right), cdist(left[..., cut:, :], right, p, _COMPUTE_MODES[2])
            return _C.cat(parts, -2).to(x1.dtype)
        if many:
            return _by_product(left, right).to(x1.dtype)

    def formula(rows: Tensor, others: Tensor) -> Tensor:
        return distances(rows.unsqueeze(-2) - others.unsqueeze(-3), p)

    if right.ndim == 2 and left.ndim > 2:
        return cdist(x1.flatten(0, -2), x2, p, _COMPUTE_MODES[2]).unflatten(0, x1.shape[:-1])
    if p in ORDERS_WITH_KERNELS:
        left, right = (
            side.expand(*batch, -1, -1).reshape(math.prod(batch), *side.shape[-2:]) for side in (left, right)
        )
        return _C.distances(left, right, p).view(*batch, left.shape[-2], right.shape[-2]).to(x1.dtype)
    return in_blocks(formula, [left], [right], -2, math.prod((*batch, *right.shape[-2:]))).to(x1.dtype)
