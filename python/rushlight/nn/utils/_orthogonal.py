"""Maps from unconstrained matrices to those with orthonormal columns, and back. All take tall or square matrices."""

from rushlight import _C, _ops, linalg
from rushlight._C import Tensor
from rushlight._ops._common import upcast
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module


def _identity(like: Tensor) -> Tensor:
    return _ops.eye(*like.shape[-2:], dtype=like.dtype, device=like.device)


def _signs(values: Tensor) -> Tensor:
    return 1 - 2 * (values.real < 0).to(values.dtype)


def _skew(free: Tensor) -> Tensor:
    lower = F.pad(free.tril(), (0, free.shape[-2] - free.shape[-1]))
    return lower - lower.mH


def _exponential(free: Tensor) -> Tensor:
    return linalg.matrix_exp(_skew(free))[..., : free.shape[-1]]


def _cayley(free: Tensor) -> Tensor:
    half = _skew(free) / 2
    return linalg.solve(_identity(half) - half, (_identity(half) + half)[..., : free.shape[-1]])


def _reflections(free: Tensor) -> Tensor:
    """Each column below the diagonal describes a reflection, and the diagonal has the signs of the result's columns."""
    tau = 2 / (1 + free.tril(-1).square().sum(-2))
    return linalg.householder_product(free, tau) * _signs(free.diagonal(0, -2, -1)).unsqueeze(-2)


def _as_reflections(matrix: Tensor) -> Tensor:
    """What `_reflections` turns into the orthogonal factor of `matrix`."""
    free, tau = _C.geqrf(matrix)
    # Where `tau` is 0, QR leaves a column alone, but `_reflections` negates it.
    diagonal = free.diagonal(0, -2, -1)
    diagonal.copy_(_signs(diagonal) * (1 - 2 * (tau == 0)))
    return free.tril()


def _completed(matrix: Tensor) -> Tensor:
    """A square orthogonal matrix, whose first columns are the orthogonal factor of `matrix`."""
    *batch, rows, columns = matrix.shape
    others = _C.randn(*batch, rows, rows - columns, dtype=matrix.dtype, device=matrix.device)
    q, r = linalg.qr(_C.cat([matrix, others], -1))
    return q * _signs(r.diagonal(0, -2, -1)).unsqueeze(-2)


MAPS = {"matrix_exp": _exponential, "cayley": _cayley, "householder": _reflections}


class _Orthogonal(Module):
    base: Tensor

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        result = MAPS[self.orthogonal_map](upcast(self._turned(X))).to(X.dtype)
        return self._turned(self.base @ result if hasattr(self, "base") else result)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected a matrix of shape {list(self.shape)}, not {list(Q.shape)}")
        tall = upcast(self._turned(Q))
        if hasattr(self, "base"):
            self.base = _completed(tall).to(Q.dtype)
            # Every map takes this to the identity.
            return (-_identity(Q)).expand_as(Q).clone()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"with {self.orthogonal_map}, a matrix can be assigned only with use_trivialization=True"
            )
        return self._turned(_as_reflections(tall)).to(Q.dtype)
