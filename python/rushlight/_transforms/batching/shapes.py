"""Rules for views, and for joining and padding."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import as_tuple, wrap_dim

from .level import padded
from .rules import Call, decomposition, physical_dim, require, rows, rule

_DIMENSIONS = ("dim", "dim0", "dim1", "dim2", "dimension", "start_dim", "end_dim")


@rule("narrow select split split_with_sizes chunk unbind unflatten diagonal")
def _on_dimensions(call: Call, **arguments: Any) -> Any:
    rank = call.first.ndim
    require(rank)
    return call.on_batch(**{name: physical_dim(arguments[name], rank) for name in _DIMENSIONS if name in arguments})


@rule("transpose")
def _transpose(call: Call, input: Tensor, dim0: int, dim1: int) -> Any:
    first, second = physical_dim((dim0, dim1), input.ndim)
    return call.on_batch(dim0=first, dim1=second) if input.ndim else _C.alias(call.level.physical(input))


@rule("t")
def _t(call: Call, input: Tensor) -> Any:
    require(input.ndim <= 2)
    return call.level.physical(input).transpose(min(input.ndim, 1), -1)


@rule("permute")
def _permute(call: Call, input: Tensor, dims: Any) -> Any:
    return call.on_batch(dims=[0, *physical_dim(as_tuple(dims), input.ndim)])


@rule("flatten")
def _flatten(call: Call, input: Tensor, start_dim: int, end_dim: int) -> Any:
    start, end = physical_dim((start_dim, end_dim), input.ndim)
    return padded(call.level.physical(input), 1).flatten(start, end)


@rule("unfold")
def _unfold(call: Call, input: Tensor, dimension: int, **_: Any) -> Any:
    windows = call(padded(call.level.physical(input), 1), dimension=physical_dim(dimension, input.ndim))
    return windows if input.ndim else windows[:, 0]


@rule("unsqueeze")
def _unsqueeze(call: Call, input: Tensor, dim: int) -> Any:
    return call.level.physical(input).unsqueeze(wrap_dim(dim, input.ndim + 1) + 1)


@rule("squeeze")
def _squeeze(call: Call, input: Tensor, dim: Any = None) -> Any:
    physical = call.level.physical(input)
    dims = list(range(1, physical.ndim)) if dim is None else physical_dim(as_tuple(dim), input.ndim)
    return physical.squeeze(dims) if dims and input.ndim else _C.alias(physical)


@rule("view reshape")
def _view(call: Call, input: Tensor, **arguments: Any) -> Any:
    ((name, value),) = arguments.items()
    if name == "dtype":
        require(input.ndim or value.itemsize == input.dtype.itemsize)
        return call.on_batch()
    require(call.level.batch_size or -1 not in as_tuple(value))
    return call.on_batch(**{name: (call.level.batch_size, *as_tuple(value))})


@rule("expand")
def _expand(call: Call, input: Tensor, size: Any) -> Any:
    size = as_tuple(size)
    require(len(size) >= input.ndim and -1 not in size[: len(size) - input.ndim])
    return call(call.level.aligned(input, len(size)), size=(-1, *size))


@rule("view_as reshape_as expand_as")
@decomposition
def _as_other(call: Call, input: Tensor, other: Tensor) -> Any:
    return getattr(input, call.signature.name.removesuffix("_as"))(other.shape)


@rule("repeat")
def _repeat(call: Call, input: Tensor, repeats: Any) -> Any:
    repeats = as_tuple(repeats)
    require(len(repeats) >= input.ndim)
    return call(call.level.aligned(input, len(repeats)), repeats=(1, *repeats))


@rule("as_strided")
def _as_strided(call: Call, input: Tensor, size: Any, stride: Any, storage_offset: int | None) -> Any:
    physical = call.level.physical(input)
    if physical.stride(0) == 0 and physical.requires_grad:
        # Its derivative would share each element's gradient among the samples.
        storage_offset = None if storage_offset is None else storage_offset - physical.storage_offset()
        physical = physical.clone()
    size, stride = (call.level.batch_size, *as_tuple(size)), (physical.stride(0), *as_tuple(stride))
    return physical.as_strided(size, stride, storage_offset)


@rule("transpose_ t_ squeeze_ unsqueeze_ as_strided_ detach_")
def _in_place_view(call: Call, input: Any, **arguments: Any) -> None:
    """Only the stand-in changes. The physical tensor may be the caller's own, whose batch dimension must stay."""
    name = call.signature.name.removesuffix("_")
    with call.level.active():
        view = getattr(input, name)(*(value for value in arguments.values() if value is not None))
    input.become(call.level.physical(view))


@rule("resize_")
def _resize(call: Call, input: Any, size: Any, **_: Any) -> None:
    old, shape = rows(call.level.physical(input)), _C.Size(as_tuple(size))
    missing = max(shape.numel() - old.shape[1], 0)
    elements = _C.constant_pad_nd(old, (0, missing)) if missing else old[:, : shape.numel()]
    input.become(elements.view(call.level.batch_size, *shape))


def _on_last(names: str, count: int) -> None:
    @rule(names)
    def on_last_dimensions(call: Call, **_: Any) -> Any:
        require(call.first.ndim >= count)
        return call.on_batch()


_on_last("view_as_real", 0)
_on_last("view_as_complex", 1)
_on_last("tril triu", 2)


@rule("constant_pad_nd")
def _pad(call: Call, input: Tensor, pad: Any, **_: Any) -> Any:
    require(len(pad) <= 2 * input.ndim)
    return call.on_batch()


@rule("cat")
def _cat(call: Call, tensors: Any, dim: int) -> Any:
    rank = max(tensor.ndim for tensor in tensors)
    require(rank)
    # An empty vector goes with any shape.
    parts = [
        _C.empty(0, dtype=own.dtype, device=own.device)
        if own.ndim == 1 < rank and own.shape[0] == 0
        else call.level.physical(own)
        for own in tensors
    ]
    return call(parts, dim=physical_dim(dim, rank))


@rule("stack")
def _stack(call: Call, tensors: Any, dim: int) -> Any:
    return call([*map(call.level.physical, tensors)], dim=physical_dim(dim, tensors[0].ndim + 1))
