"""PyTorch's older spellings of `linalg`'s factors and solvers."""

from rushlight._C import Tensor, linalg_lu_factor_ex, linalg_lu_solve
from rushlight._C import linalg_solve_triangular as solve_triangular
from rushlight._support.tuples import NamedResult, named_result

from ._define import operation

__all__ = ["lu", "lu_solve", "triangular_solve"]


@operation(method=True, autocast="up")
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The older spelling of `linalg.lu_factor_ex`."""
    return linalg_lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@operation(method=True, out="exact", autocast="up")
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The older spelling of `linalg.lu_solve`, with the right-hand sides first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)


@operation(method=True, out="exact", autocast="up")
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> NamedResult:
    """The older spelling of `linalg.solve_triangular`, with the right-hand sides first. It also gives a copy of `A`."""
    solution = solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    copy = A.expand(*solution.shape[:-2], *A.shape[-2:]).clone()
    return named_result("triangular_solve", ("solution", "cloned_coefficient"), (solution, copy))
