"""Maps from unconstrained matrices to those with orthonormal columns, and back. All take tall or square matrices."""

import math

from rushlight import _C, _ops, linalg
from rushlight._C import Tensor
from rushlight._ops._common import widened
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module

# With a norm of at most 1/2, this many terms of the exponential's series reach float64's precision.
_TERMS = 14


def _identity(like: Tensor) -> Tensor:
    return _ops.eye(*like.shape[-2:], dtype=like.dtype, device=like.device)


def _signs(values: Tensor) -> Tensor:
    return 1 - 2 * (values < 0).to(values.dtype)


def _skew(free: Tensor) -> Tensor:
    lower = F.pad(free.tril(), (0, free.shape[-2] - free.shape[-1]))
    return lower - lower.mT


def _exponential(free: Tensor) -> Tensor:
    # Each squaring doubles the error, which float64 can afford.
    skew = _skew(free).double()
    has_values = skew.numel() and skew.device.type != "meta"
    squarings = max(math.frexp(skew.detach().abs().sum(-1).max().item())[1] + 1, 0) if has_values else 0
    result = identity = _identity(skew)
    for term in range(_TERMS, 0, -1):
        result = identity + skew @ result * (0.5**squarings / term)
    for _ in range(squarings):
        result = result @ result
    return result[..., : free.shape[-1]]


def _cayley(free: Tensor) -> Tensor:
    half = _skew(free) / 2
    return linalg.solve(_identity(half) - half, (_identity(half) + half)[..., : free.shape[-1]])


def _reflections(free: Tensor) -> Tensor:
    """Each column below the diagonal describes a reflection, and the diagonal has the signs of the result's columns."""
    identity = _identity(free)
    vectors = free.tril(-1) + identity
    gram = vectors.mT @ vectors
    # The product of all the reflections is `I - V inverse(U) V.T`.
    upper = (gram.triu() + gram.triu(1)) / 2
    weights = linalg.solve_triangular(upper, vectors[..., : free.shape[-1], :].mT, upper=True)
    return (identity - vectors @ weights) * _signs(free.diagonal(0, -2, -1)).unsqueeze(-2)


def _as_reflections(matrix: Tensor) -> Tensor:
    """What `_reflections` turns into the orthogonal factor of `matrix`."""
    rest, free = matrix.clone(), _C.zeros_like(matrix)
    for place in range(matrix.shape[-1]):
        block = rest[..., place:, place:]
        vector = block[..., :1].clone()
        sign = _signs(vector[..., :1, :])
        head = vector[..., :1, :] + sign * vector.norm(dim=-2, keepdim=True)
        vector /= head.masked_fill(head == 0, 1)
        vector[..., 0, :] = 1
        block -= vector * (2 / vector.square().sum(-2, keepdim=True) * (vector.mT @ block))
        vector[..., :1, :] = -sign
        free[..., place:, place : place + 1] = vector
    return free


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
        result = MAPS[self.orthogonal_map](widened(self._turned(X))).to(X.dtype)
        return self._turned(self.base @ result if hasattr(self, "base") else result)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected a matrix of shape {list(self.shape)}, not {list(Q.shape)}")
        tall = widened(self._turned(Q))
        if hasattr(self, "base"):
            self.base = _completed(tall).to(Q.dtype)
            # Every map takes this to the identity.
            return (-_identity(Q)).expand_as(Q).clone()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"with {self.orthogonal_map}, a matrix can be assigned only if use_trivialization"
            )
        return self._turned(_as_reflections(tall)).to(Q.dtype)
