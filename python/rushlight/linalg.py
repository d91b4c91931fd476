"""Norms, products and decompositions of matrices. Leading dimensions are batches."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import LinAlgError, Tensor, matmul
from rushlight._C import linalg_cholesky as cholesky
from rushlight._C import linalg_cholesky_ex as cholesky_ex
from rushlight._C import linalg_det as det
from rushlight._C import linalg_eig as eig
from rushlight._C import linalg_eigh as eigh
from rushlight._C import linalg_eigvals as eigvals
from rushlight._C import linalg_eigvalsh as eigvalsh
from rushlight._C import linalg_inv_ex as inv_ex
from rushlight._C import linalg_ldl_factor_ex as ldl_factor_ex
from rushlight._C import linalg_ldl_solve as ldl_solve
from rushlight._C import linalg_lu_factor_ex as lu_factor_ex
from rushlight._C import linalg_lu_solve as lu_solve
from rushlight._C import linalg_qr as qr
from rushlight._C import linalg_slogdet as slogdet
from rushlight._C import linalg_solve_triangular as solve_triangular
from rushlight._C import linalg_svd as svd
from rushlight._C import linalg_svdvals as svdvals
from rushlight._ops import products
from rushlight._ops._common import Dims, as_tuple, require_float, require_rank, require_same_dtype, widened
from rushlight._ops._define import operation
from rushlight._ops._sizes import example_size
from rushlight._ops.norms import matrix_norm, vector_norm
from rushlight._ops.products import matrix_power
from rushlight._ops.solvers import inv, ldl_factor, lu, lu_factor, solve, solve_ex
from rushlight._support import missing as _missing

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "multi_dot",
    "norm",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]


@operation(out="exact")
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With no `ord`, the Euclidean length."""
    dims = tuple(range(input.ndim)) if dim is None else as_tuple(dim)
    if len(dims) not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"expected one or two dimensions, not {list(dims)} of shape {list(input.shape)}")
    if ord is not None and (isinstance(ord, str) or len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@operation(out="exact")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors of size 3 along `dim`."""
    return products.cross(input, other, dim)


@operation(aliases="A")
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)


@operation(out="exact", autocast="down")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """`sum(x * y)` along `dim`."""
    require_float(x, RuntimeError)
    require_same_dtype(x, y)
    return (widened(x) * widened(y)).sum(dim).to(x.dtype)


@operation(out="exact")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, in the order that takes the least work. The outer two may be vectors."""
    if len(tensors) < 2:
        raise RuntimeError(f"expected at least 2 tensors, not {len(tensors)}")
    first, *middle, last = tensors
    chain = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    for matrix in chain:
        require_rank("each factor", matrix, 2)
    sizes = [example_size(size) for size in (chain[0].shape[0], *(matrix.shape[1] for matrix in chain))]
    # For each stretch of the chain: the least work, and where its last product divides it.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(sizes)):
        for start in range(len(sizes) - length):
            end = start + length
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + sizes[start] * sizes[cut] * sizes[end], cut)
                for cut in range(start + 1, end)
            )
    return _chain_product(chain, best, 0, len(chain)).reshape((*first.shape[:-1], *last.shape[1:]))


def _chain_product(chain: list[Tensor], best: dict[tuple[int, int], tuple[int, int]], start: int, end: int) -> Tensor:
    cut = best[start, end][1]
    if cut == start:
        return chain[start]
    return _chain_product(chain, best, start, cut).mm(_chain_product(chain, best, cut, end))


_missing.explain_missing_names(__name__)
