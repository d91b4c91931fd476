"""Distances and similarities between vectors, and the losses built on them."""

from collections.abc import Callable
from math import prod

from rushlight import _C, _ops, linalg
from rushlight._C import Tensor, where
from rushlight._ops._common import (
    common_type,
    floating,
    require_float,
    require_inexact,
    require_rank,
    upcast,
    wrap_dim,
)
from rushlight._ops._define import operation
from rushlight._ops._derivatives import in_blocks
from rushlight._ops.contraction import contract
from rushlight._ops.norms import ORDERS_WITH_KERNELS, distances

from ._shared import reduced, resolve_reduction, rounded_like

__all__ = [
    "cosine_embedding_loss",
    "cosine_similarity",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "normalize",
    "pairwise_distance",
    "pdist",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]
TOP_LEVEL = ["cosine_similarity", "pairwise_distance", "pdist"]


def _unit(x: Tensor, eps: float, dim: int) -> Tensor:
    length = linalg.vector_norm(x, 2, dim, True)
    fixed = length.detach()
    # The gradient ignores the floor.
    return x / where(fixed < eps, length - fixed + eps, length)


@operation(writes="out", writes_when="out", aliases="out")
def normalize(
    input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`x / max(norm(x), eps)`, with the `p`-norm along `dim`."""
    require_inexact(input, RuntimeError)
    x = upcast(input)
    result = (x / linalg.vector_norm(x, p, dim, True).clamp(min=eps)).to(input.dtype)
    if out is None:
        return result
    _C.write_out([result], [out])
    return out


@operation()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """`x1 · x2 / (max(norm(x1), eps) * max(norm(x2), eps))` along `dim`."""
    dtype = common_type(x1, x2)
    if not dtype.is_floating_point:
        raise RuntimeError(f"expected a floating-point tensor, not {x1.dtype} and {x2.dtype}")
    shape = _ops.broadcast_shapes(x1.shape, x2.shape)
    if shape:
        dim = wrap_dim(dim, len(shape))
    # Each side is broadcast along `dim` alone, so that no vector is normalised more than once.
    sides = [upcast(x.to(dtype)).reshape([1] * (len(shape) - x.ndim) + list(x.shape)) for x in (x1, x2)]
    lengths = [size if other == dim else -1 for other, size in enumerate(shape)]
    first, second = (_unit(side.expand(lengths), eps, dim) for side in sides)
    if _C.recorder() is None and prod(shape) > first.numel() + second.numel():
        # Each vector meets many others, which a matrix product does without a copy for each pair.
        return _all_pairs(first, second, dim).to(dtype)
    return (first * second).sum(dim).to(dtype)


@operation(autocast="off")
def _all_pairs(first: Tensor, second: Tensor, dim: int) -> Tensor:
    labels = list(range(first.ndim))
    return contract([first, second], [labels, labels], [label for label in labels if label != dim]).contiguous()


@operation()
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return rounded_like(linalg.vector_norm(upcast(x1) - upcast(x2) + float(eps), p, -1, keepdim), x1.real, x2.real)


@operation()
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance between each two rows of a matrix, in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    require_rank("the input", input, 2)
    require_float(input, RuntimeError)
    if not p >= 0:
        raise RuntimeError(f"p must be at least 0, not {p}")
    if p in ORDERS_WITH_KERNELS:
        return _C.distances(upcast(input).unsqueeze(0), None, p).squeeze(0).to(input.dtype)
    count, width = input.shape

    def formula(following: Tensor, x: Tensor) -> Tensor:
        # Counted from the end, the pairs fill a triangle, whose row `n` starts at `n * (n + 1) / 2`.
        row = (((following * 8 + 1).to(_C.float64).sqrt() - 1) / 2).to(_C.int64)
        column = following - row * (row + 1) // 2
        differences = x.index_select(0, count - 2 - row) - x.index_select(0, count - 1 - column)
        return distances(differences, p) if width else differences.sum(1)

    following = _C.arange(count * (count - 1) // 2 - 1, -1, -1, device=input.device)
    return in_blocks(formula, [following], [upcast(input)], 0, width + 8).to(input.dtype)


def _require_one_rank(*tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        shapes = [list(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"the tensors must have the same number of dimensions, not shapes {shapes}")


@operation(autocast="up")
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, where the target is 1 or -1."""
    _require_one_rank(input1, input2, target)
    losses = (float(margin) - upcast(target) * (upcast(input1) - upcast(input2))).clamp(min=0)
    return rounded_like(reduced(losses, reduction, size_average, reduce), input1, input2, target)


@operation(autocast="up")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`x` where the target is 1, and `max(0, margin - x)` where it is -1."""
    x = upcast(input)
    losses = where(target != -1, x, 0) + where(target != 1, (float(margin) - x).clamp(min=0), 0)
    return rounded_like(reduced(losses, reduction, size_average, reduce), input)


@operation(autocast="up")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cos` of two vectors where the target is 1, and `max(0, cos - margin)` where it is -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "expected two vectors and a 0-dim target, or two matrices and a vector, "
            f"not shapes {list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}"
        )
    dtype = floating(common_type(input1, input2))
    first, second = (upcast(x.to(dtype)) for x in (input1, input2))
    first_norm, second_norm = ((_C.sum_of_squares(x, -1) + 1e-12).sqrt() for x in (first, second))
    cosine = (first * second).sum(-1) / (first_norm * second_norm)
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(losses, reduction, size_average, reduce).to(dtype)


@operation()
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, d(anchor, positive) - d(anchor, negative) + margin)`, where `d` is `pairwise_distance` by default.

    With `swap`, the negative's distance is to the nearer of the anchor and the positive.
    """
    if margin <= 0:
        raise ValueError(f"the margin must be positive, not {margin}")
    _require_one_rank(anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return rounded_like(reduced((margin + upcast(near) - upcast(far)).clamp(min=0), reduction), near, far)


@operation(autocast="up")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with `pairwise_distance` in the `p`-norm."""
    loss = triplet_margin_with_distance_loss(
        upcast(anchor),
        upcast(positive),
        upcast(negative),
        distance_function=lambda first, second: pairwise_distance(first, second, p, eps),
        margin=margin,
        swap=swap,
        reduction=resolve_reduction(size_average, reduce, reduction),
    )
    return rounded_like(loss, anchor.real, positive.real, negative.real)
