"""The short forms of the native factorisations and solvers, which give `info` too."""

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, named_result

from ._define import operation

__all__ = ["det", "inverse", "logdet", "slogdet"]


@operation(method=True, out="exact", autocast="up")
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `linalg.LinAlgError`."""
    return _C.linalg_inv_ex(input, check_errors=True)[0]


@operation(out="exact", autocast="up")
def inv(A: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `LinAlgError`."""
    return _C.linalg_inv_ex(A, check_errors=True)[0]


@operation(out="exact", autocast="up")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` with `A @ X = B`, or `X @ A = B` if not `left`. `B` may be one vector, or one for each matrix."""
    return _solve(A, B, left, True)[0]


@operation(out="exact", autocast="up")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> NamedResult:
    """The `result` of `solve`, and `info` as for `inv_ex`."""
    return named_result("linalg_solve_ex", ("result", "info"), _solve(A, B, left, check_errors))


def _solve(A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, ...]:
    if B.ndim != 1 and (B.ndim != A.ndim - 1 or B.shape != A.shape[:-1]):
        return _C.linalg_solve_matrices(A, B, left=left, check_errors=check_errors)
    if not left:
        raise RuntimeError(f"with left=False, B must hold matrices, not vectors of shape {list(B.shape)}")
    columns, info = _C.linalg_solve_matrices(A, B.unsqueeze(-1), check_errors=check_errors)
    return columns.squeeze(-1), info


@operation(method=True, out="exact", autocast="up")
def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    return _C.linalg_det(input)


@operation(method=True, out="exact", autocast="up")
def slogdet(input: Tensor) -> NamedResult:
    """The `sign` of each determinant, and `logabsdet`, the logarithm of its absolute value, which does not overflow."""
    return named_result("slogdet", ("sign", "logabsdet"), _C.linalg_slogdet(input))


@operation(method=True, autocast="up")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN if that is real and negative."""
    sign, size = _C.linalg_slogdet(input)
    return sign.log() + size if sign.is_complex() else size.masked_fill(sign < 0, float("nan"))


@operation(out="exact", autocast="up")
def lu_factor(A: Tensor, *, pivot: bool = True) -> NamedResult:
    """The LU factorisation of each matrix: both triangular factors packed in `LU`, and the `pivots`."""
    factors = _C.linalg_lu_factor_ex(A, pivot=pivot, check_errors=True)
    return named_result("linalg_lu_factor", ("LU", "pivots"), factors[:2])


@operation(out="exact", autocast="up")
def lu(A: Tensor, *, pivot: bool = True) -> NamedResult:
    """A permutation `P`, a lower triangle `L` with ones on its diagonal and an upper one `U`, with `A = P @ L @ U`.

    Without `pivot`, no rows are exchanged and `P` is empty.
    """
    packed, pivots, _ = _C.linalg_lu_factor_ex(A, pivot=pivot)
    return named_result("linalg_lu", ("P", "L", "U"), _C.lu_unpack(packed, pivots, unpack_pivots=pivot))


@operation(out="exact", autocast="up")
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> NamedResult:
    """`LD` and `pivots` as from `ldl_factor_ex`. A singular matrix raises `LinAlgError`."""
    factors = _C.linalg_ldl_factor_ex(input, hermitian=hermitian, check_errors=True)
    return named_result("linalg_ldl_factor", ("LD", "pivots"), factors[:2])
