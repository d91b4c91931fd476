"""The square root of a Hermitian matrix, and the polar decomposition.

Both are smooth where eigenvalues or singular values repeat, though the vectors are not. So their gradients come from
Sylvester's equation, which divides by sums of those values and never by differences.
"""

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, named_result

from ._define import operation
from ._derivatives import with_gradients
from ._matrices import hermitian_part, require_matrices, require_square


def _sylvester(H: Tensor, C: Tensor) -> Tensor:
    """The `Y` with `H @ Y + Y @ H = C`, for a Hermitian `H`."""

    def formula(H: Tensor, C: Tensor) -> tuple[Tensor]:
        values, Q = _C.linalg_eigh(H)
        return (Q @ (Q.mH @ C @ Q / (values.unsqueeze(-1) + values.unsqueeze(-2))) @ Q.mH,)

    def gradients(_: tuple[bool, ...], grad: Tensor, Y: Tensor, H: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
        of_C = _sylvester(H, grad)
        return -(of_C @ Y.mH + Y.mH @ of_C), of_C

    return with_gradients(formula, gradients, H, C)[0]


def _root(A: Tensor) -> tuple[Tensor]:
    values, Q = _C.linalg_eigh(A)
    return (hermitian_part((Q * values.clamp(min=0).sqrt().unsqueeze(-2)) @ Q.mH),)


def _root_gradients(_: tuple[bool, ...], grad: Tensor, root: Tensor, A: Tensor) -> tuple[Tensor]:
    return (_sylvester(root, hermitian_part(grad)),)


@operation(autocast="up", node="LinalgMatrixSqrthBackward0")
def matrix_sqrth(input: Tensor) -> Tensor:
    """The positive semi-definite square root of each Hermitian matrix. Only the lower triangle is read.

    Negative eigenvalues count as 0.
    """
    require_matrices(input)
    require_square(input)
    return with_gradients(_root, _root_gradients, input)[0]


def _nearest_orthonormal(A: Tensor) -> tuple[Tensor]:
    left, _, right = _C.linalg_svd(A, full_matrices=False)
    return (left @ right,)


def _orthonormal_gradients(_: tuple[bool, ...], grad: Tensor, U: Tensor, A: Tensor) -> tuple[Tensor]:
    H, within = hermitian_part(U.mH @ A), U.mH @ grad
    turning = U @ _sylvester(H, within - within.mH)
    if A.shape[-2] == A.shape[-1]:
        return (turning,)
    return (turning + _C.linalg_solve_matrices(H, grad - U @ within, left=False)[0],)


@operation(out="exact", autocast="up")
def polar(A: Tensor) -> NamedResult:
    """`A = U @ H` for tall or square matrices, where `U` has orthonormal columns and `H` is positive semi-definite."""
    require_matrices(A)
    if A.shape[-2] < A.shape[-1]:
        raise RuntimeError(f"expected at least as many rows as columns, not shape {list(A.shape)}")
    (U,) = with_gradients(_nearest_orthonormal, _orthonormal_gradients, A)
    return named_result("linalg_polar", ("U", "H"), (U, hermitian_part(U.mH @ A)))
