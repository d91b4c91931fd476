"""Methods that exist only in place."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor.storage import TypedStorage, UntypedStorage

from ._common import Number
from ._define import in_place_method, operation


@operation(method=True, writes="input", aliases="input source")
def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | TypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Makes this tensor share the memory of `source`, with its layout or the given one. No `source` empties it."""
    if source is None:
        source = input.new_empty(0)
    elif isinstance(source, UntypedStorage):
        source = TypedStorage(wrap_storage=source, dtype=input.dtype)
    if isinstance(source, TypedStorage):
        source = source._vector()
    if (source.dtype, source.device) != (input.dtype, input.device):
        raise RuntimeError(f"the source must be {input.dtype} on {input.device}, not {source.dtype} on {source.device}")
    if _C.is_grad_enabled() and (input.requires_grad or source.requires_grad):
        raise RuntimeError("this operation has no derivative, so call it under no_grad()")
    if size is not None:
        steps = stride or [math.prod(size[dim + 1 :]) for dim in range(len(size))]
        offset, storage = source.storage_offset() + storage_offset, source.untyped_storage()
        end = offset + 1 + sum((count - 1) * step for count, step in zip(size, steps, strict=False))
        if 0 not in size and end * input.itemsize > storage.nbytes() and storage.resizable():
            storage.resize_(end * input.itemsize)
        source = source.as_strided(size, steps, offset)
    input.data = source
    return input


def _replace_each(function: Callable[..., Number], input: Tensor, *others: Tensor) -> Tensor:
    for tensor in (input, *others):
        if tensor.requires_grad:
            raise RuntimeError("this operation has no derivative, so detach() the tensor first")
        if tensor.dtype != input.dtype:
            raise TypeError(f"the tensors must have the same dtype, not {input.dtype} and {tensor.dtype}")
    results = [*map(function, *(tensor.expand(input.shape).reshape(-1).tolist() for tensor in (input, *others)))]
    return input.copy_(_C.tensor(results, dtype=input.dtype, device="cpu").view(input.shape))


@in_place_method()
def apply_(input: Tensor, callable: Callable[[Any], Number]) -> Tensor:
    """Replace each element by the result of a Python function, which is slow."""
    return _replace_each(callable, input)


@in_place_method()
def map_(input: Tensor, other: Tensor, callable: Callable[[Any, Any], Number]) -> Tensor:
    """`apply_`, with the matching element of `other` as the second argument."""
    return _replace_each(callable, input, other)


@in_place_method()
def map2_(input: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Number]) -> Tensor:
    """`apply_`, with the matching elements of `x` and `y` as further arguments."""
    return _replace_each(callable, input, x, y)


@in_place_method()
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fills the main diagonal in place. With `wrap`, a tall matrix's diagonal restarts after a gap of one row."""
    if input.ndim < 2 or (input.ndim > 2 and any(size != input.shape[0] for size in input.shape)):
        raise RuntimeError(
            f"expected a matrix, or a tensor whose dimensions all have the same size, not shape {list(input.shape)}"
        )
    if wrap and input.ndim == 2:
        rows = _C.arange(input.shape[0], device=input.device).unsqueeze(1) % (input.shape[1] + 1)
        return input.masked_fill_(rows == _C.arange(input.shape[1], device=input.device), fill_value)
    diagonal = input
    while diagonal.ndim > 1:
        diagonal = diagonal.diagonal()
    diagonal.fill_(fill_value)
    return input
