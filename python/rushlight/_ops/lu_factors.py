"""LU factors as tensors, and solving with them. Pivots are LAPACK's: row `i` was exchanged with row `pivots[i] - 1`."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._C import linalg_solve_triangular as solve_triangular
from rushlight._support.tuples import NamedResult, named_result
from rushlight.autograd import Function

from ._common import count_to, found, require_float, require_same_dtype
from ._define import operation
from .elimination import _Factors, _square
from .shapes import broadcast_tensors

__all__ = ["lu_unpack"]


def _row_order(pivots: Tensor, height: int) -> Tensor:
    """The `rows` with `A[rows] = L @ U`."""
    if pivots.dtype != _C.int32:
        raise RuntimeError(f"expected int32 pivots, as lu_factor gives them, not {pivots.dtype}")
    if found((pivots < 1) | (pivots > height)):
        raise RuntimeError(f"pivots must be between 1 and {height}")
    rows, others = count_to(height, pivots).expand(*pivots.shape[:-1], height), pivots.long() - 1
    for step in range(pivots.shape[-1]):
        other = others[..., step, None]
        pair = _C.cat([_C.full_like(other, step), other], -1)
        rows = rows.scatter(-1, pair, rows.gather(-1, pair.flip(-1)))
    return rows


def _take_rows(matrices: Tensor, rows: Tensor) -> Tensor:
    matrices, rows = broadcast_tensors(matrices, rows.unsqueeze(-1))
    return matrices.gather(-2, rows)


def _require_pivots_of(LU: Tensor, pivots: Tensor) -> None:
    if pivots.shape != (*LU.shape[:-2], min(LU.shape[-2:])):
        raise RuntimeError(f"pivots of shape {list(pivots.shape)} do not belong to factors of shape {list(LU.shape)}")


def _matrices(A: Tensor) -> Tensor:
    require_float(A, RuntimeError)
    if A.ndim < 2:
        raise RuntimeError(f"expected matrices, not shape {list(A.shape)}")
    return A


class _Factorise(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        factors = _Factors(A)
        packed, info = factors.packed.to(A.dtype), factors.info()
        pivots = (count_to(min(A.shape[-2:]), A) + 1).expand(factors.pivots.shape).to(_C.int32, copy=True)
        for step, row in enumerate(factors.exchanges):
            pivots[..., step, None] = row + 1
        ctx.save_for_backward(packed, factors.rows)
        ctx.mark_non_differentiable(pivots, info)
        return packed, pivots, info

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> Tensor:
        packed, rows = ctx.saved_tensors
        size = min(packed.shape[-2:])
        corner, of_corner = packed[..., :size, :size], grad[..., :size, :size]
        # What lies beside or below the square corner is a triangular solve with it. One of the two is empty.
        beside = solve_triangular(corner.mT, grad[..., :size, size:], upper=True, unitriangular=True)
        below = solve_triangular(corner.mT, grad[..., size:, :size], upper=False, left=False)
        of_L = (of_corner - beside @ packed[..., :size, size:].mT).tril(-1)
        of_U = (of_corner - packed[..., size:, :size].mT @ below).triu()
        middle = (of_L + corner.tril(-1).mT @ of_L).tril(-1) + (of_U @ corner.triu().mT).triu()
        middle = solve_triangular(corner.mT, middle, upper=True, unitriangular=True)
        middle = solve_triangular(corner.mT, middle, upper=False, left=False)
        whole = _C.cat([middle, below], -2) if packed.shape[-2] > size else _C.cat([middle, beside], -1)
        return _take_rows(whole, rows.argsort(-1))


@operation(out="exact", autocast="up")
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> NamedResult:
    """`lu_factor`, and `info`: for each matrix the place of its first pivot of 0, counted from 1, or else 0."""
    if not pivot:
        raise NotImplementedError("pivot=False is not implemented")
    results = _Factorise.apply(_matrices(A))
    if check_errors and found(results[2] != 0):
        raise RuntimeError("a pivot is 0, so the factors cannot be used to solve. lu_factor_ex gives them all the same")
    return named_result("linalg_lu_factor_ex", ("LU", "pivots", "info"), results)


@operation(out="exact", autocast="up")
def lu_factor(A: Tensor, *, pivot: bool = True) -> NamedResult:
    """`LU`, which holds both triangular factors of each matrix, and the `pivots` that say which rows were exchanged."""
    return named_result("linalg_lu_factor", ("LU", "pivots"), lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@operation(out="exact")
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> NamedResult:
    """The `P`, `L` and `U` whose product `lu_factor` was given. Those not asked for are empty."""
    height, size = _matrices(LU_data).shape[-2], min(LU_data.shape[-2:])
    places = count_to(height, LU_data).unsqueeze(1)
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        _require_pivots_of(LU_data, LU_pivots)
        P = (places == _row_order(LU_pivots, height).unsqueeze(-2)).to(LU_data.dtype)
    if unpack_data:
        L = LU_data[..., :size].tril(-1) + (places == count_to(size, LU_data))
        U = LU_data[..., :size, :].triu()
    return named_result("lu_unpack", ("P", "L", "U"), (P, L, U))


@operation(out="exact", autocast="up")
def lu(A: Tensor, *, pivot: bool = True) -> NamedResult:
    """A permutation `P`, a lower triangle `L` with ones on its diagonal and an upper one `U`, with `A = P @ L @ U`."""
    packed, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return named_result("linalg_lu", ("P", "L", "U"), lu_unpack(packed, pivots))


@operation(out="exact", autocast="up")
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve` for the matrices that `lu_factor` was given, or with `adjoint` for their transposes."""
    require_same_dtype(_square(LU), _matrices(B))
    _require_pivots_of(LU, pivots)
    if B.shape[-2 if left else -1] != LU.shape[-1]:
        raise RuntimeError(f"shapes {list(LU.shape)} and {list(B.shape)} do not make a system of equations")
    rows, sides = _row_order(pivots, LU.shape[-1]), B if left else B.mT
    if adjoint == left:
        halfway = solve_triangular(LU.mT, sides, upper=False)
        solution = _take_rows(solve_triangular(LU.mT, halfway, upper=True, unitriangular=True), rows.argsort(-1))
    else:
        halfway = solve_triangular(LU, _take_rows(sides, rows), upper=False, unitriangular=True)
        solution = solve_triangular(LU, halfway, upper=True)
    return solution if left else solution.mT
