"""What follows from singular values: the pseudo-inverse, the rank and the condition number."""

import math

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, named_result

from ._common import require_real
from ._define import operation
from ._derivatives import with_gradients
from ._matrices import epsilon, require_matrices, require_square
from ._sizes import needs_empty_case, sym_max
from .norms import matrix_norm

__all__ = ["pinverse", "svd"]

Tolerance = float | Tensor


@operation(method=True, out="exact", autocast="up")
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> NamedResult:
    """The older spelling of `linalg.svd`. It gives `V` and not `Vh`, and with `some` the reduced factors.

    Without `compute_uv`, `U` and `V` are square matrices of zeros.
    """
    if compute_uv:
        U, S, Vh = _C.linalg_svd(input, full_matrices=not some)
        return named_result("svd", ("U", "S", "V"), (U, S, Vh.mH))
    S = _C.linalg_svdvals(input)
    U, V = (input.new_zeros((*input.shape[:-2], size, size)) for size in input.shape[-2:])
    return named_result("svd", ("U", "S", "V"), (U, S, V))


def default_tolerance(A: Tensor) -> float:
    """The share of the largest singular value that rounding may leave in place of a zero."""
    return epsilon(A.dtype) * sym_max(A.shape[-2], A.shape[-1])


def _for_each_matrix(tolerance: Tolerance, sizes: Tensor) -> Tensor:
    require_real(tolerance)
    if isinstance(tolerance, Tensor):
        return tolerance.detach().to(sizes.device, sizes.dtype).unsqueeze(-1)
    return sizes.new_full((), tolerance)


def significant(sizes: Tensor, A: Tensor, atol: Tolerance | None, rtol: Tolerance | None) -> Tensor:
    """Which of the singular values of `A` are above both tolerances."""
    largest = _C.cat([sizes, sizes.new_zeros((*sizes.shape[:-1], 1))], -1).amax(-1, True)
    relative = _for_each_matrix(default_tolerance(A) if rtol is None else rtol, sizes) * largest
    if atol is None:
        return sizes > relative.clamp(min=0)
    absolute = _for_each_matrix(atol, sizes)
    return sizes > (_C.where(absolute > 0, absolute, relative) if rtol is None else absolute.maximum(relative))


def reciprocals(values: Tensor, kept: Tensor) -> Tensor:
    """`1 / values` where they are `kept`, and else 0."""
    return _C.where(kept, values, math.inf).reciprocal()


def _pinv_gradients(_: tuple[bool, ...], grad: Tensor, P: Tensor, A: Tensor) -> tuple[Tensor]:
    # Golub and Pereyra's formula, for changes that keep the rank. No product may be square on the longer side.
    if A.shape[-2] < A.shape[-1]:
        return (_pinv_gradients(_, grad.mH, P.mH, A.mH)[0].mH,)
    Ph, Gh = P.mH, grad.mH
    small = P @ Gh
    outside_columns, outside_rows = (Gh - A @ small) @ (P @ Ph), Ph @ (small - small @ (P @ A))
    return (outside_columns + outside_rows - Ph @ (grad @ Ph),)


@operation(out="exact", autocast="up", node="LinalgPinvBackward0")
def pinv(
    input: Tensor,
    rcond: Tolerance | None = None,
    hermitian: bool = False,
    *,
    atol: Tolerance | None = None,
    rtol: Tolerance | None = None,
) -> Tensor:
    """The Moore-Penrose pseudo-inverse. Singular values up to `atol`, or to `rtol` times the largest, count as 0.

    `rcond` is the older name of `rtol`, and the defaults are those of `matrix_rank`. With `hermitian`, only the lower
    triangle is read. The gradient assumes that the rank stays the same.
    """
    require_matrices(input)
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("pass either rcond, or atol and rtol")

    def formula(A: Tensor) -> tuple[Tensor]:
        if hermitian:
            values, left = _C.linalg_eigh(A)
            right = left
        else:
            left, values, Vh = _C.linalg_svd(A, full_matrices=False)
            right = Vh.mH
        kept = significant(values.detach().abs(), A, atol, rtol if rcond is None else rcond)
        return ((right * reciprocals(values, kept).unsqueeze(-2)) @ left.mH,)

    return with_gradients(formula, _pinv_gradients, input)[0]


@operation(method=True, autocast="up")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The older spelling of `linalg.pinv`."""
    return pinv(input, rcond)


@operation(out=True, autocast="up")
def matrix_rank(
    input: Tensor,
    tol: Tolerance | None = None,
    hermitian: bool = False,
    *,
    atol: Tolerance | None = None,
    rtol: Tolerance | None = None,
) -> Tensor:
    """The number of singular values that exceed both `atol` and `rtol` times the largest one.

    Unless `atol` is positive, `rtol` defaults to the dtype's epsilon times the longer side. `tol` is an `atol` with an
    `rtol` of 0. With `hermitian`, only the lower triangle is read.
    """
    require_matrices(input)
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("pass either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    sizes = _C.linalg_eigvalsh(input.detach()).abs() if hermitian else _C.linalg_svdvals(input.detach())
    return significant(sizes, input, atol, rtol).sum(-1)


@operation(out=True, autocast="up")
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number: a matrix's norm of order `p` times that of its inverse.

    For the default of 2 it is the largest singular value over the smallest, and -2 is the reverse. Only those two take
    matrices that are not square.
    """
    require_matrices(input)
    if p not in (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"there is no matrix norm of order {p!r}")
    if p not in (None, 2, -2):
        require_square(input)
    if needs_empty_case(input.shape[-2] * input.shape[-1]):
        return input.real.sum((-2, -1))
    if p is None or p in (2, -2, "nuc"):
        sizes = _C.linalg_svdvals(input)
        if p == "nuc":
            return sizes.sum(-1) * sizes.reciprocal().sum(-1)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = _C.linalg_inv_ex(input)
    product = matrix_norm(input, p) * matrix_norm(inverse, p)
    return product.masked_fill((info != 0) | product.isnan(), math.inf)
