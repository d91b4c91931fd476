"""A few extreme eigenpairs, by Knyazev's locally optimal block preconditioned conjugate gradients.

This file loads on first use.
"""

import math
from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._common import any_invalid, int_item, is_recorded, require_same_dtype
from ._define import operation
from ._derivatives import with_gradients
from ._matrices import epsilon, hermitian_part, identity, require_matrices, require_square
from .norms import vector_norm


def _times(matrix: Tensor | None, other: Tensor) -> Tensor:
    return other if matrix is None else matrix @ other


def _eigenpairs(A: Tensor, B: Tensor | None, largest: bool) -> tuple[Tensor, Tensor]:
    """All solutions of `A x = λ B x` for dense matrices, with the wanted end first, and `xᴴ B x = 1`."""
    if B is None:
        values, vectors = _C.linalg_eigh(A)
    else:
        L = _C.linalg_cholesky(B)
        halfway = _C.linalg_solve_triangular(L, A, upper=False)
        values, vectors = _C.linalg_eigh(_C.linalg_solve_triangular(L, halfway.mH, upper=False))
        vectors = _C.linalg_solve_triangular(L.mH, vectors, upper=True)
    return (values.flip(-1), vectors.flip(-1)) if largest else (values, vectors)


class Iteration:
    """The state of the search for one matrix, under the names that PyTorch shows to a `tracker`.

    `E` and `X` are the eigenpairs so far, `R` is their residual, and `S` spans the space that they were chosen from.
    """

    E: Tensor
    R: Tensor

    def __init__(self, A: Tensor, B: Tensor | None, X: Tensor, iK: Tensor | None, settings: dict[str, Any]) -> None:
        self.A, self.B, self.X, self.S, self.iK = A, B, X, X, iK
        self.iparams = {"m": A.shape[-1], "n": X.shape[-1], "k": settings["k"], "niter": settings["niter"]}
        self.fparams, self.bparams = {"tol": settings["tol"]}, {"largest": settings["largest"]}
        self.ivars = {"istep": 0, "converged_count": 0}
        self.fvars: dict[str, float] = {}
        self.bvars: dict[str, bool] = {}
        self.tvars: dict[str, Tensor] = {}
        self._norms: list[Tensor] = []

    def _step(self, spanning: Tensor) -> Tensor:
        """Takes the best vectors in a space that starts with `X`, and returns the directions in which they moved."""
        # Householder's QR gives an orthonormal basis even once the columns are nearly dependent, or 0.
        S, n = _C.linalg_qr(spanning)[0], self.iparams["n"]
        AS, BS = self.A @ S, _times(self.B, S)
        values, vectors = _eigenpairs(S.mH @ AS, None if self.B is None else S.mH @ BS, self.bparams["largest"])
        self.S, self.E, best = S, values[:n], vectors[:, :n]
        self.X, self.R = S @ best, AS @ best - BS @ best * self.E
        # The first step estimates the norms of `A` and `B`.
        self._norms = self._norms or [vector_norm(product) / math.sqrt(n) for product in (AS, BS)]
        sizes = (self._norms[0] + self.E.abs() * self._norms[1]) * vector_norm(self.X, dim=0)
        self.tvars["rerr"] = vector_norm(self.R, dim=0) / sizes
        self.ivars["istep"] += 1
        return S[:, n:] @ best[n:]

    def run(self, tracker: Callable[["Iteration"], object] | None) -> Tensor:
        """The eigenvalues as one row, above the eigenvectors."""
        k = self.iparams["k"]
        directions: list[Tensor] = []
        while True:
            moved = self._step(_C.cat([self.X, *directions], -1))
            open_pairs = self.tvars["rerr"] > self.fparams["tol"]
            if tracker is not None:
                self.ivars["converged_count"] = int_item((open_pairs.cumsum(0) == 0).sum())
                tracker(self)
            is_stopped = self.ivars["istep"] == self.iparams["niter"] or self.bvars.get("force_stop")
            if is_stopped or not any_invalid(open_pairs[:k]):
                return _C.cat([self.E[None, :k].to(self.X.dtype), self.X[:, :k]])
            directions = [_times(self.iK, self.R), *([moved] if directions else [])]


def _gradients(grad: Tensor, pairs: Tensor, A: Tensor, B: Tensor | None, largest: bool) -> list[Tensor]:
    E, X, of_X, k = pairs[..., :1, :].real, pairs[..., 1:, :], grad[..., 1:, :], pairs.shape[-1]
    # Column j is the direction in which a change of `(A - λ B) x` matters to pair j.
    pull = X * grad[..., :1, :].real
    # Only the eigenvectors' gradient needs the rest of the spectrum.
    if of_X.requires_grad or any_invalid(of_X != 0):
        values, vectors = _eigenpairs(A, B, largest)
        values, vectors = _C.cat([E.squeeze(-2), values[..., k:]], -1), _C.cat([X, vectors[..., k:]], -1)
        gaps = (E - values.unsqueeze(-1)).masked_fill(identity(A.shape[-1], k, E) == 1, math.inf)
        pull = pull + vectors @ (vectors.mH @ of_X / gaps)
    if B is None:
        return [pull @ X.mH]
    return [pull @ X.mH, -(pull * E + X * (X.conj() * of_X).sum(-2, True).real / 2) @ X.mH]


def _require_fitting(A: Tensor, B: Tensor | None, X: Tensor | None, iK: Tensor | None) -> None:
    require_matrices(A)
    require_square(A)
    require_same_dtype(A, *(other for other in (B, X, iK) if other is not None))
    for name, other in (("B", B), ("iK", iK)):
        if other is not None and other.shape not in (A.shape, A.shape[-2:]):
            raise ValueError(f"{name} has shape {list(other.shape)}, which does not fit A's, {list(A.shape)}")
    if X is not None and X.shape[:-1] not in (A.shape[:-1], A.shape[-2:-1]):
        raise ValueError(f"X has shape {list(X.shape)}, which does not fit A's, {list(A.shape)}")
    operands = [A] if B is None else [A, B]
    if any(map(is_recorded, operands)) and any(operand.layout != _C.strided for operand in operands):
        raise ValueError("gradients are supported only if A and B are dense")


@operation(autocast="up", draws=True)
def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: Callable[[Iteration], object] | None = None,
    ortho_iparams: dict[str, int] | None = None,
    ortho_fparams: dict[str, float] | None = None,
    ortho_bparams: dict[str, bool] | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest eigenvalues of a Hermitian `A`, or the smallest, and their vectors. The matrices may be sparse.

    With a positive definite `B` they solve `A x = λ B x`. The search starts from the columns of `X`, or from `n`
    random ones, and `iK` is its preconditioner. It ends once the relative residuals are below `tol`, or after `niter`
    steps: 1,000 by default, and -1 for no limit. `tracker` gets the state after each step, and may end the search by
    setting its `bvars["force_stop"]`. Both values of `method` run the same steps, which need no `ortho_*` settings.
    """
    _require_fitting(A, B, X, iK)
    k = (1 if X is None else X.shape[-1]) if k is None else k
    width = X.shape[-1] if X is not None else k if n is None else n
    if not 1 <= k <= width or 3 * width > A.shape[-1]:
        raise ValueError(f"expected 1 <= k <= n <= rows / 3, but k is {k}, n is {width} and A has {A.shape[-1]} rows")
    if method not in (None, "ortho", "basic"):
        raise ValueError(f"method must be 'ortho' or 'basic', not {method!r}")
    if niter is not None and niter < -1:
        raise ValueError(f"niter cannot be {niter}")
    is_largest = largest is None or largest
    settings = {
        "k": k,
        "niter": 1000 if niter is None else max(niter, 1) if niter >= 0 else -1,
        "tol": math.sqrt(epsilon(A.dtype)) if tol is None else tol,
        "largest": is_largest,
    }

    def search(A: Tensor, B: Tensor | None, X: Tensor | None, iK: Tensor | None) -> Tensor:
        if A.ndim == 2:
            start = _C.randn(A.shape[-1], width, dtype=A.dtype, device=A.device) if X is None else X.detach()
            return Iteration(A, B, start, iK, settings).run(tracker)
        parts = [
            search(A[place], *(own if own is None or own.ndim == 2 else own[place] for own in (B, X, iK)))
            for place in range(A.shape[0])
        ]
        return _C.stack(parts) if parts else A.new_empty((*A.shape[:-2], A.shape[-1] + 1, k))

    (pairs,) = with_gradients(
        lambda A, B=None: (search(A, B, X, iK),),
        lambda _, grad, pairs, A, B=None: _gradients(grad, pairs, A, B, is_largest),
        *(hermitian_part(own) if is_recorded(own) else own for own in (A, B) if own is not None),
    )
    return pairs[..., 0, :].real.clone(), pairs[..., 1:, :].clone()
