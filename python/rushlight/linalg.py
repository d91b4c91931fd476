"""Norms, products and decompositions of matrices. Leading dimensions are batches."""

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
from rushlight._ops._common import (
    HALF_TYPES,
    Dims,
    as_tuple,
    require_inexact,
    require_same_dtype,
    upcast,
    vector_if_scalar,
)
from rushlight._ops._define import operation
from rushlight._ops.chains import multi_dot
from rushlight._ops.least_squares import lstsq
from rushlight._ops.matrix_exponential import matrix_exp
from rushlight._ops.matrix_roots import matrix_sqrth, polar
from rushlight._ops.norms import matrix_norm, vector_norm
from rushlight._ops.products import matrix_power
from rushlight._ops.reflections import householder_product
from rushlight._ops.singular_values import cond, matrix_rank, pinv
from rushlight._ops.solvers import inv, ldl_factor, lu, lu_factor, solve, solve_ex
from rushlight._ops.tensor_systems import tensorinv, tensorsolve
from rushlight._ops.vandermonde import powers_of
from rushlight._support import missing as _missing

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_sqrth",
    "multi_dot",
    "norm",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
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
    """`sum(conj(x) * y)` along `dim`."""
    require_inexact(x, RuntimeError)
    require_same_dtype(x, y)
    return (upcast(x).conj() * upcast(y)).sum(dim).to(x.dtype)


@operation()
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The Vandermonde matrix of each vector: columns with its powers from 0 to `N - 1`. By default it is square."""
    if x.dtype in (*HALF_TYPES, _C.bool):
        raise RuntimeError(f"expected integers, or numbers of single or double precision, not {x.dtype}")
    x = vector_if_scalar(x)
    count = x.shape[-1] if N is None else N
    if count < 2:
        raise RuntimeError(f"N must be at least 2, not {count}")
    return powers_of(x, count)


_missing.explain_missing_names(__name__)
