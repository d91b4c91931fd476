"""Solutions and inverses from a Cholesky factor.

As in PyTorch, only one triangle of the factor is read, but its gradient is that of a whole matrix `L` in `L Lᴴ`.
"""

from rushlight import _C
from rushlight._C import LinAlgError, Tensor

from ._common import any_invalid, require_same_dtype
from ._define import operation
from ._derivatives import with_gradients
from ._matrices import hermitian_part, identity, require_matrices, require_square

__all__ = ["cholesky_inverse", "cholesky_solve"]


def _solution(B: Tensor, L: Tensor) -> tuple[Tensor]:
    halfway = _C.linalg_solve_triangular(L, B, upper=False)
    return (_C.linalg_solve_triangular(L.mH, halfway, upper=True),)


def _solution_gradients(
    needed: tuple[bool, ...], grad: Tensor, X: Tensor, _: Tensor, L: Tensor
) -> tuple[Tensor, Tensor | None]:
    of_B = cholesky_solve(grad, L)
    if not needed[1]:
        return of_B, None
    if 2 * X.shape[-1] < X.shape[-2]:  # with few columns, this order avoids a product of two square matrices
        return of_B, _C.cat([of_B, X], -1) @ -(_C.cat([X, of_B], -1).mH @ L)
    return of_B, (-2 * hermitian_part(of_B @ X.mH)) @ L


@operation(method=True, out="exact", autocast="up", node="CholeskySolveBackward0")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` with `A @ X = input`, where `input2` is the lower, or the `upper`, Cholesky factor of `A`."""
    require_matrices(input)
    require_square(input2)
    require_same_dtype(input, input2)
    if input.shape[-2] != input2.shape[-1]:
        raise RuntimeError(
            f"shapes {list(input2.shape)} and {list(input.shape)} are not compatible as a system of equations"
        )
    return with_gradients(_solution, _solution_gradients, input, input2.mH if upper else input2)[0]


def _inverse(L: Tensor) -> tuple[Tensor]:
    root = _C.linalg_solve_triangular(L, identity(L.shape[-2], L.shape[-1], L), upper=False)
    return (hermitian_part(root.mH @ root),)


def _inverse_gradients(_: tuple[bool, ...], grad: Tensor, inverse: Tensor, L: Tensor) -> tuple[Tensor]:
    return (inverse @ (-2 * hermitian_part(grad)) @ inverse @ L,)


@operation(method=True, out="exact", autocast="up", node="CholeskyInverseBackward0")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose lower, or `upper`, Cholesky factor is `input`."""
    require_matrices(input)
    require_square(input)
    if any_invalid(input.diagonal(0, -2, -1) == 0):
        raise LinAlgError("the matrix is singular, since its factor has a 0 on the diagonal")
    return with_gradients(_inverse, _inverse_gradients, input.mH if upper else input)[0]
