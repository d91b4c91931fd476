"""The arithmetic of weight norm and spectral norm, shared by their hook and parametrization forms."""

from __future__ import annotations

from rushlight import _C, linalg
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module


def slice_norms(weight: Tensor, dim: int | None) -> Tensor:
    """The length of each slice along `dim`. None, or -1 as in PyTorch, takes the whole tensor as one."""
    if dim is None or dim == -1:
        return linalg.vector_norm(weight)
    lengths = linalg.vector_norm(as_matrix(weight, dim), dim=1)
    return lengths.view([-1 if place == dim % weight.dim() else 1 for place in range(weight.dim())])


def rescaled(direction: Tensor, length: Tensor, dim: int | None) -> Tensor:
    """`direction`, with each slice scaled to its `length`."""
    return direction * (length / slice_norms(direction, dim))


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """One row for each slice along `dim`."""
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or by default the dimension of the layer's weight that counts its outputs."""
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def check_spectral_settings(weight: Tensor, iterations: int, dim: int) -> None:
    """Refuse settings that a spectral norm cannot have."""
    if iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be at least 1, not {iterations}")
    if not -weight.dim() <= dim < weight.dim():
        raise IndexError(f"spectral_norm: dim={dim} is out of range for a weight of {weight.dim()} dimensions")


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and right singular vectors."""
    draws = (_C.randn(size, dtype=matrix.dtype, device=matrix.device) for size in matrix.shape)
    return [F.normalize(draw, dim=0, eps=eps) for draw in draws]


def power_iterations(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Move `left`, then `right`, towards the first singular vectors, in place."""
    with no_grad():
        for _ in range(count):
            left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
            right.copy_(F.normalize(left @ matrix, dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """uᵀ W v. The vectors are copied, since another forward pass may move them before this one's backward."""
    return left.clone() @ (matrix @ right.clone())
