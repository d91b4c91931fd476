"""Pooling, and its partial inverse."""

from collections.abc import Callable, Sequence
from math import copysign, isinf, prod
from typing import Any

from rushlight import _C
from rushlight._C import (
    Tensor,
    adaptive_avg_pool1d,
    adaptive_max_pool1d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from rushlight._ops._common import upcast
from rushlight._ops._define import operation

from ._shared import Ints, operation_named, per_dimension, rounded_like

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]
TOP_LEVEL = ["adaptive_avg_pool1d", "avg_pool1d", "max_pool1d", "max_pool2d", "max_pool3d"]

OutputSize = int | Sequence[int | None]


def _output_size(name: str, input: Tensor, wanted: OutputSize) -> Ints:
    """The sizes, with the input's own in place of each `None`."""
    if not isinstance(wanted, (tuple, list)):
        return wanted  # type: ignore[return-value]
    if input.ndim <= len(wanted):
        raise ValueError(f"{name}: output_size {list(wanted)} leaves no channels in shape {list(input.shape)}")
    return [input.size(dim) if size is None else size for dim, size in enumerate(wanted, -len(wanted))]


@operation()
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows that cover the input. `None` keeps a size as it is."""
    return _C.adaptive_avg_pool2d(input, _output_size("adaptive_avg_pool2d", input, output_size))


@operation()
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` windows that cover the input. `None` keeps a size as it is."""
    return _C.adaptive_max_pool2d(input, _output_size("adaptive_max_pool2d", input, output_size), return_indices)


@operation()
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows that cover the input. `None` keeps a size as it is."""
    return _C.adaptive_avg_pool3d(input, _output_size("adaptive_avg_pool3d", input, output_size))


@operation()
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The largest value in each of `output_size` windows that cover the input. `None` keeps a size as it is."""
    return _C.adaptive_max_pool3d(input, _output_size("adaptive_max_pool3d", input, output_size), return_indices)


def _with_indices(pool: Callable[..., Any], settings: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """The form of `pool` that ignores `return_indices`, which follows the input and `settings` more arguments."""

    @operation_named(pool.__name__ + "_with_indices")
    def with_indices(*args: Any, return_indices: bool = False, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The pooled values, and their positions in the flattened plane."""
        return pool(*args[: settings + 1], return_indices=True, **kwargs)

    return with_indices


max_pool1d_with_indices = _with_indices(max_pool1d, 5)
max_pool2d_with_indices = _with_indices(max_pool2d, 5)
max_pool3d_with_indices = _with_indices(max_pool3d, 5)
adaptive_max_pool1d_with_indices = _with_indices(adaptive_max_pool1d, 1)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d, 1)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d, 1)


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    @operation_named(f"lp_pool{rank}d", "up" if rank == 3 else None)
    def pool(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Tensor:
        """`sum(x ** norm_type) ** (1 / norm_type)` over each window."""
        if norm_type == 0:
            raise ValueError("norm_type cannot be 0")
        if isinf(norm_type):
            largest: Callable[..., Any] = (max_pool1d, max_pool2d, max_pool3d)[rank - 1]
            sign = int(copysign(1, norm_type))
            return largest(input.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode) * sign
        average = (avg_pool1d, avg_pool2d, avg_pool3d)[rank - 1]
        taps = prod(per_dimension("kernel_size", kernel_size, rank, 1))
        sums = average(upcast(input).pow(norm_type), kernel_size, stride, 0, ceil_mode) * taps
        # The root is infinitely steep at 0, where the gradient is taken to be 0.
        return rounded_like(_C.where(sums == 0, 0, sums).pow(1 / norm_type), input)

    return pool


lp_pool1d, lp_pool2d, lp_pool3d = _lp_pool(1), _lp_pool(2), _lp_pool(3)


def _unpooled_size(
    pooled: Sequence[int], kernel_size: Ints, stride: Ints | None, padding: Ints, wanted: Sequence[int] | None
) -> Sequence[int]:
    rank = len(pooled)
    kernel = per_dimension("kernel_size", kernel_size, rank, 1)
    steps = kernel if stride is None else per_dimension("stride", stride, rank, 1)
    settings = zip(pooled, kernel, steps, per_dimension("padding", padding, rank, 0), strict=True)
    usual = [(size - 1) * step + taps - 2 * pad for size, taps, step, pad in settings]
    if wanted is None:
        return usual
    if len(wanted) not in (rank, rank + 2):
        raise ValueError(f"output_size must hold {rank} or {rank + 2} sizes, not {list(wanted)}")
    if any(abs(size - near) >= step for size, near, step in zip(wanted[-rank:], usual, steps, strict=True)):
        raise ValueError(f"output_size {list(wanted)} must be less than a stride {list(steps)} away from {usual}")
    return wanted[-rank:]


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    @operation_named(f"max_unpool{rank}d", "up")
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Puts the values back at the `indices` that max pooling gave, with zeros elsewhere."""
        if input.ndim - rank not in (1, 2) or 0 in input.shape[1:]:
            raise RuntimeError(
                f"expected {rank + 1} or {rank + 2} dimensions, with only the batch possibly empty, "
                f"not shape {list(input.shape)}"
            )
        if indices.shape != input.shape or indices.dtype != _C.int64:
            raise RuntimeError(
                f"expected int64 indices of the input's shape {list(input.shape)}, "
                f"not {indices.dtype} of shape {list(indices.shape)}"
            )
        size = _unpooled_size(input.shape[-rank:], kernel_size, stride, padding, output_size)
        if any(length < 0 for length in size):
            raise ValueError(f"the output's size {list(size)} cannot be negative")
        result = _C.zeros((*input.shape[:-rank], *size), dtype=input.dtype, device=input.device)
        result.flatten(-rank).scatter_(-1, indices.flatten(-rank), input.flatten(-rank))
        return result

    return unpool


max_unpool1d, max_unpool2d, max_unpool3d = _max_unpool(1), _max_unpool(2), _max_unpool(3)
