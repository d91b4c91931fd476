"""Inverses, solutions and determinants, by Gaussian elimination in float64. Python takes one step for each column."""

from typing import Any

from rushlight import _C
from rushlight._C import LinAlgError, Tensor
from rushlight._support.tuples import NamedResult, named_result
from rushlight.autograd import Function

from ._common import count_to, found, require_float, require_same_dtype
from ._define import operation
from .shapes import broadcast_shapes, broadcast_tensors, movedim

__all__ = ["det", "inverse", "logdet", "slogdet"]

# Stands for a pivot of 0 in a determinant's gradient, which is continuous there.
_ALMOST_ZERO = 1e-60


class _Factors:
    """`A[rows] = L @ U`, with both triangles in `packed`. `sign` is the determinant of the exchanges."""

    def __init__(self, A: Tensor) -> None:
        height, width = A.shape[-2:]
        places = count_to(height, A)
        packed, self.rows = A.detach().to(_C.float64, copy=True), places.expand(A.shape[:-1])
        self.sign = packed.new_ones(A.shape[:-2])
        self.exchanges: list[Tensor] = []
        for column in range(min(height - 1, width)):
            best = packed[..., column:, column].abs().argmax(-1, keepdim=True) + column
            self.exchanges.append(best)
            pair = _C.cat([_C.full_like(best, column), best], -1)
            whole_rows = pair.unsqueeze(-1).expand(*pair.shape, width)
            packed.scatter_(-2, whole_rows, packed.gather(-2, whole_rows.flip(-2)))
            self.rows = self.rows.scatter(-1, pair, self.rows.gather(-1, pair.flip(-1)))
            self.sign = _C.where(best.squeeze(-1) == column, self.sign, -self.sign)
            pivot, below = packed[..., column, column, None, None], packed[..., column + 1 :, column, None]
            below.div_(pivot.masked_fill(pivot == 0, 1))
            packed[..., column + 1 :, column + 1 :].sub_(below * packed[..., column, None, column + 1 :])
        self.packed, self.pivots = packed, packed.diagonal(0, -2, -1)

    def info(self) -> Tensor:
        """The place of the first pivot of 0, counted from 1, or else 0."""
        zero = self.pivots == 0
        return _C.where(zero.any(-1), (zero.cumsum(-1) == 0).sum(-1) + 1, 0).int()

    def determinant(self) -> Tensor:
        return self.sign * self.pivots.prod(-1) + 0.0  # which turns -0 into 0

    def solve(self, B: Tensor) -> Tensor:
        B, rows = broadcast_tensors(B.to(_C.float64), self.rows.unsqueeze(-1))
        ordered = B.gather(-2, rows)
        halfway = _C.linalg_solve_triangular(self.packed, ordered, upper=False, unitriangular=True)
        return _C.linalg_solve_triangular(self.packed, halfway, upper=True)


def _identity_like(A: Tensor) -> Tensor:
    places = count_to(A.shape[-1], A)
    return (places == places.unsqueeze(1)).to(A.dtype).expand(A.shape)


class _Solve(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, B: Tensor, checked: bool) -> Tensor:
        factors = _Factors(A)
        if checked and found(factors.pivots == 0):
            raise LinAlgError("the matrix is singular" if A.ndim == 2 else "one of the matrices is singular")
        solution = factors.solve(B).to(A.dtype)
        ctx.save_for_backward(A, solution)
        return solution

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        A, solution = ctx.saved_tensors
        of_B = _Solve.apply(A.mT, grad, False)
        return -of_B @ solution.mT if ctx.needs_input_grad[0] else None, of_B, None


class _Determinant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Tensor:
        ctx.save_for_backward(A)
        return _Factors(A).determinant().to(A.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (A,) = ctx.saved_tensors
        if _C.is_grad_enabled():
            return (grad * det(A))[..., None, None] * inverse(A).mT
        factors = _Factors(A)
        factors.pivots.masked_fill_(factors.pivots == 0, _ALMOST_ZERO)
        return ((grad * factors.determinant())[..., None, None] * factors.solve(_identity_like(A)).mT).to(A.dtype)


class _LogDeterminant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor]:
        factors = _Factors(A)
        sign = (factors.sign * factors.pivots.sign().prod(-1) + 0.0).to(A.dtype)
        ctx.save_for_backward(A)
        ctx.mark_non_differentiable(sign)
        return sign, factors.pivots.abs().log().sum(-1).to(A.dtype)

    @staticmethod
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> Tensor:
        (A,) = ctx.saved_tensors
        return grad[..., None, None] * _Solve.apply(A, _identity_like(A), False).mT


def _solved(A: Tensor, B: Tensor, checked: bool) -> Tensor:
    """Right-hand sides that share a matrix become further columns of one, so that the matrix is never repeated."""
    batch = broadcast_shapes(A.shape[:-2], B.shape[:-2])
    missing = len(batch) + 2 - A.ndim
    # A trace must not ask whether a size is 1.
    repeated = [
        dim for dim in range(len(batch)) if dim < missing or (_C.recorder() is None and A.shape[dim - missing] == 1)
    ]
    if not repeated:
        return _Solve.apply(A, B, checked)
    own, places = len(batch) - len(repeated), list(range(-len(repeated) - 1, -1))
    sides = movedim(B.expand(*batch, *B.shape[-2:]), repeated, places)
    matrices = A.reshape([size for dim, size in enumerate(A.shape, missing) if dim not in repeated])
    solution = _Solve.apply(matrices, sides.flatten(own + 1), checked)
    return movedim(solution.reshape(sides.shape), places, repeated).contiguous()


def _square(A: Tensor) -> Tensor:
    require_float(A, RuntimeError)
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise RuntimeError(f"expected square matrices, not shape {list(A.shape)}")
    return A


@operation(method=True, out="exact", autocast="up", node="LinalgInvExBackward0")
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `linalg.LinAlgError`."""
    return _Solve.apply(_square(input), _identity_like(input), True)


@operation(out="exact", autocast="up")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` with `A @ X = B`, or `X @ A = B` if not `left`. `B` may be one vector, or one for each matrix."""
    return _solve_system(A, B, left, True)


@operation(out="exact", autocast="up")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> NamedResult:
    """The `inverse`, and `info`, which is not 0 for a singular matrix. Only with `check_errors` does that raise."""
    result = _Solve.apply(_square(A), _identity_like(A), check_errors)
    return named_result("linalg_inv_ex", ("inverse", "info"), (result, _Factors(A).info()))


@operation(out="exact", autocast="up")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> NamedResult:
    """The `result` of `solve`, and `info` as for `inv_ex`."""
    result = _solve_system(A, B, left, check_errors)
    return named_result("linalg_solve_ex", ("result", "info"), (result, _Factors(A).info()))


def _solve_system(A: Tensor, B: Tensor, left: bool, checked: bool) -> Tensor:
    require_same_dtype(_square(A), B)
    is_vector = B.ndim == 1 or B.shape == A.shape[:-1]
    if B.ndim == 0 or (is_vector and not left) or B.shape[-1 if is_vector or not left else -2] != A.shape[-1]:
        raise RuntimeError(f"shapes {list(A.shape)} and {list(B.shape)} do not make a system of equations")
    if is_vector:
        return _solved(A, B.unsqueeze(-1), checked).squeeze(-1)
    return _solved(A, B, checked) if left else _solved(A.mT, B.mT, checked).mT


@operation(method=True, out="exact", autocast="up")
def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    return _Determinant.apply(_square(input))


@operation(method=True, out="exact", autocast="up")
def slogdet(input: Tensor) -> NamedResult:
    """The `sign` of each determinant and `logabsdet`, the logarithm of its size, which does not overflow."""
    return named_result("slogdet", ("sign", "logabsdet"), _LogDeterminant.apply(_square(input)))


@operation(method=True, autocast="up")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN if that is negative."""
    sign, size = slogdet(input)
    return size + _C.zeros_like(sign).masked_fill(sign < 0, float("nan"))
