"""Randomised decompositions, after Halko, Martinsson and Tropp (2011). This file loads on first use."""

from rushlight import _C
from rushlight._C import Tensor

from ._define import operation
from ._matrices import require_matrices
from ._sizes import sym_min


class _Difference:
    """`A - left @ right`, which is only ever multiplied by, so that a sparse `A` stays sparse."""

    def __init__(self, A: Tensor, left: Tensor | None = None, right: Tensor | None = None) -> None:
        self.A, self.left, self.right = A, left, right

    def adjoint(self) -> "_Difference":
        if self.left is None or self.right is None:
            return _Difference(_adjoint(self.A))
        return _Difference(_adjoint(self.A), _adjoint(self.right), _adjoint(self.left))

    def __matmul__(self, other: Tensor) -> Tensor:
        product = self.A @ other
        return product if self.left is None or self.right is None else product - self.left @ (self.right @ other)


def _adjoint(A: Tensor) -> Tensor:
    return A.transpose(-2, -1).conj()


def _decomposed(matrix: _Difference, q: int, niter: int) -> tuple[Tensor, Tensor, Tensor]:
    if q < 0 or niter < 0:
        raise ValueError(f"q and niter cannot be negative, but are {q} and {niter}")
    A, adjoint = matrix.A, matrix.adjoint()
    is_wide = A.shape[-2] < A.shape[-1]
    if is_wide:
        matrix, adjoint = adjoint, matrix
    basis = _C.linalg_qr(matrix @ _C.randn(matrix.A.shape[-1], q, dtype=A.dtype, device=A.device))[0]
    for _ in range(niter):
        basis = _C.linalg_qr(matrix @ _C.linalg_qr(adjoint @ basis)[0])[0]
    U, S, Vh = _C.linalg_svd((adjoint @ basis).mH, full_matrices=False)
    return (Vh.mH, S, basis @ U) if is_wide else (basis @ U, S, Vh.mH)


@operation(autocast="up", draws=True)
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """An approximate SVD, `(U, S, V)`, of rank `q` of `A` or of `A - M`. `A` may be sparse.

    It projects onto a random subspace, which `niter` rounds of power iteration improve.
    """
    require_matrices(A)
    if M is None:
        matrix = _Difference(A)
    elif A.layout == _C.strided:
        matrix = _Difference(A - M.expand(A.shape))
    else:
        places = _C.arange(A.shape[-1], device=A.device)
        ones = _C.sparse_from_parts(places.expand(2, -1).contiguous(), M.new_ones(A.shape[-1]), [A.shape[-1]] * 2)
        matrix = _Difference(A, M.expand(A.shape), ones)
    return _decomposed(matrix, 6 if q is None else q, 2 if niter is None else niter)


@operation(autocast="up", draws=True)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """Approximate PCA of the samples in the rows of `A`, by `svd_lowrank`. With `center`, their mean is subtracted.

    The columns of `V` are the principal directions. `q` defaults to 6, or to the shorter side of `A` if that is less.
    """
    require_matrices(A)
    most = sym_min(*A.shape[-2:])
    if q is not None and not 0 <= q <= most:
        raise ValueError(f"q must be from 0 to {most} for shape {list(A.shape)}, not {q}")
    if not center:
        matrix = _Difference(A)
    elif A.layout == _C.strided:
        matrix = _Difference(A - A.mean(-2, True))
    else:
        ones = _C.ones(A.shape[-2], 1, dtype=A.dtype, device=A.device)
        matrix = _Difference(A, ones, (A.transpose(-2, -1) @ ones).mT / A.shape[-2])
    return _decomposed(matrix, sym_min(6, most) if q is None else q, niter)
