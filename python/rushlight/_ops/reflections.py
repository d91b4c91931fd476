"""Products of Householder reflections, in the form that `geqrf` leaves them.

A block of reflections with vectors `V` is `I - V T Vᴴ`, where the inverse of `T` has `1 / tau` on its diagonal and
`Vᴴ V` above it. So a block costs three matrix products and one triangular solve.
"""

from rushlight import _C
from rushlight._C import Tensor

from ._common import require_same_dtype
from ._define import operation
from ._matrices import identity, require_matrices
from ._sizes import sym_min

__all__ = ["orgqr", "ormqr"]

_BLOCK = 128


def _blocks(count: int) -> list[tuple[int, int]]:
    """Where each starts and ends. There is always one, and a trace has no more, so that `count` stays free."""
    if _C.recorder() is not None or count <= _BLOCK:
        return [(0, count)]
    return [(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]


def _by_block(
    packed: Tensor, tau: Tensor, start: int, end: int, other: Tensor, adjoint: bool, is_identity: bool = False
) -> Tensor:
    """One block times `other`, which has only the rows from `start` on, and may be a part of the identity."""
    V = packed[..., start:, start:end].tril(-1)
    V.diagonal(0, -2, -1).fill_(1)
    # The rows are scaled by `tau`, which may be 0.
    scaled = V.mH * (tau.conj() if adjoint else tau)[..., start:end, None]
    projected = scaled[..., : other.shape[-1]] if is_identity else scaled @ other
    weights = _C.linalg_solve_triangular(scaled @ V, projected, upper=not adjoint, unitriangular=True)
    return other - V @ weights


def reflected(packed: Tensor, tau: Tensor, other: Tensor, adjoint: bool) -> Tensor:
    """`Q @ other` or `Q.mH @ other`, where batches broadcast."""
    blocks = _blocks(tau.shape[-1])
    for start, end in blocks if adjoint else reversed(blocks):
        lower = _by_block(packed, tau, start, end, other[..., start:, :], adjoint)
        other = _C.cat([other[..., :start, :].expand(*lower.shape[:-2], -1, -1), lower], -2) if start else lower
    return other


def _require_reflections(input: Tensor, tau: Tensor) -> None:
    require_matrices(input)
    require_same_dtype(input, tau)
    if tau.ndim != input.ndim - 1 or tau.shape[:-1] != input.shape[:-2]:
        raise RuntimeError(f"tau needs a vector for each matrix of {list(input.shape)}, not shape {list(tau.shape)}")


@operation(out="exact", autocast="up", node="LinalgHouseholderProductBackward0")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections `I - tau[i] * v vᴴ`, with the shape of `input`.

    Each `v` has a 1 at place `i`, zeros before it, and after it the rest of that column of `input`.
    """
    _require_reflections(input, tau)
    *batch, rows, columns = input.shape
    if not rows >= columns >= tau.shape[-1]:
        raise RuntimeError(f"expected rows >= columns >= reflections, not {rows}, {columns} and {tau.shape[-1]}")
    # Going backwards, a block changes nothing above it or to its left.
    result = None
    for start, end in reversed(_blocks(tau.shape[-1])):
        corner = identity(rows - start, columns - start, input)
        if result is not None:
            corner = corner.repeat(*batch, 1, 1)
            corner[..., end - start :, end - start :] = result
        result = _by_block(input, tau, start, end, corner, False, result is None)
    assert result is not None
    return result


@operation(method=True, out="exact", autocast="up")
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """The older spelling of `linalg.householder_product`."""
    return householder_product(input, input2)


@operation(method=True, out="exact", autocast="up", node="OrmqrBackward0")
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`Q @ input3`, or `input3 @ Q` if not `left`, where `geqrf` gave `input` and `input2` for the square matrix `Q`.

    With `transpose`, the conjugate transpose of `Q` takes its place.
    """
    _require_reflections(input, input2)
    require_same_dtype(input, input3)
    if input3.ndim != input.ndim or (*input3.shape[:-2], input3.shape[-2 if left else -1]) != input.shape[:-1]:
        raise RuntimeError(f"reflections of shape {list(input.shape)} do not apply to shape {list(input3.shape)}")
    if input2.shape[-1] != sym_min(*input.shape[-2:]):
        raise RuntimeError(f"tau has {input2.shape[-1]} values, which does not fit shape {list(input.shape)}")
    if left:
        return reflected(input, input2, input3, transpose)
    return reflected(input, input2, input3.mH, not transpose).mH
