"""Checks and small steps that several families use."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rushlight._C import Tensor, channels_last, channels_last_3d
from rushlight._ops._common import common_type, floating, require_float, upcast
from rushlight._ops._define import AutocastRule, operation
from rushlight._support.frames import warn
from rushlight._support.tuples import as_integer

R = TypeVar("R")
Ints = int | Sequence[int]


def operation_named(name: str, autocast: AutocastRule | None = None) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """`operation` for a function that a factory makes once for each rank."""

    def define(function: Callable[..., R]) -> Callable[..., R]:
        function.__name__ = function.__qualname__ = name
        return operation(autocast=autocast)(function)

    return define


@operation(autocast="up", aliases="input")
def autocast_up(input: Tensor) -> Tensor:
    """The tensor as a float32 operation receives it, for functions that autocast treats so in some cases only."""
    return input


def upcast_float(input: Tensor) -> Tensor:
    """A floating-point tensor in its accumulation type. Refuses other tensors."""
    require_float(input)
    return upcast(input)


def rounded_like(result: Tensor, *operands: Tensor) -> Tensor:
    """A result computed in the accumulation type, in the floating-point dtype that the operands promote to."""
    return result.to(floating(common_type(*operands)))


def per_dimension(name: str, setting: Ints, rank: int, least: int) -> tuple[int, ...]:
    """A setting given once or for each of `rank` dimensions, as one number for each."""
    values = tuple(map(as_integer, setting if isinstance(setting, Sequence) else (setting,)))
    if len(values) not in (1, rank):
        raise RuntimeError(f"{name} must be one number or {rank} numbers, not {list(values)}")
    if any(value < least for value in values):
        raise RuntimeError(f"{name} must be at least {least}, not {list(values)}")
    return values * (rank // len(values))


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along dimension `dim` of a tensor with `rank` dimensions."""
    return values.reshape([values.numel()] + [1] * (rank - dim - 1))


def resolve_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that a loss's arguments ask for. The two deprecated flags win when either is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        reduction = "none"
    else:
        reduction = "mean" if size_average is None or size_average else "sum"
    warn(f"size_average and reduce are deprecated: pass reduction={reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> Tensor:
    """The losses, their mean or their sum."""
    reduction = resolve_reduction(size_average, reduce, reduction)
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f'reduction must be "none", "mean" or "sum", not {reduction!r}')


def has_channels_last(input: Tensor) -> bool:
    """Whether a batch of images or volumes is in that memory format, and not contiguous too."""
    if input.is_contiguous():
        return False
    return input.is_contiguous(memory_format=channels_last if input.ndim == 4 else channels_last_3d)
