"""Reading and writing at the places that indices or masks give."""

import math
from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import as_integer

from ._common import (
    Dims,
    Number,
    Operand,
    any_invalid,
    arange_like,
    as_tuple,
    can_branch_on_values,
    int_item,
    is_inexact,
    is_recorded,
    require_real,
    require_same_dtype,
    upcast,
    value_range,
    vector_if_scalar,
    wrap_dim,
)
from ._define import in_place_form, in_place_method, operation
from ._sizes import sym_max, sym_min
from .shapes import broadcast_shapes, broadcast_tensors, movedim

__all__ = [
    "argwhere",
    "as_strided_scatter",
    "diagonal_scatter",
    "index_add",
    "index_copy",
    "index_fill",
    "index_reduce",
    "masked_scatter",
    "masked_select",
    "nonzero_static",
    "put",
    "repeat_interleave",
    "scatter_reduce",
    "select_scatter",
    "slice_scatter",
    "take",
    "take_along_dim",
    "unravel_index",
]

_INDEX_TYPES = (_C.int64, _C.int32)


def _require_long(index: Tensor, error: type[Exception] = RuntimeError) -> None:
    if index.dtype != _C.int64:
        raise error(f"indices must be int64, not {index.dtype}")


def _require_mask(mask: Tensor) -> None:
    if mask.dtype != _C.bool:
        raise RuntimeError(f"the mask must be bool, not {mask.dtype}")


def _along(vector: Tensor, dim: int, rank: int) -> Tensor:
    """The vector laid along `dim`, for broadcasting."""
    return vector.reshape([vector.numel() if other == dim else 1 for other in range(rank)])


def _for_scatter(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Checks that `source` holds one entry of `dim` for each index, and gives the index its shape."""
    if index.ndim > 1:
        raise IndexError(f"the index must be a vector, not of shape {list(index.shape)}")
    require_same_dtype(input, source)
    dim, wanted = wrap_dim(dim, input.ndim), list(input.shape or (1,))
    size, wanted[dim] = wanted[dim], index.numel()
    if list(source.shape or (1,)) != wanted:
        raise RuntimeError(f"the source must have shape {wanted} for this input and index, not {list(source.shape)}")
    # Scattering would report a bad index as a RuntimeError; this raises an IndexError.
    input.new_empty(()).expand(size).index_select(0, index)
    return _along(index, dim, len(wanted)).expand(wanted)


@in_place_method()
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """Adds `alpha * source` to the slices along `dim` that `index` lists, in place."""
    if isinstance(alpha, complex) and alpha.imag and not source.dtype.is_complex:
        raise RuntimeError(f"alpha must be real for {source.dtype}, not {alpha}")
    places = _for_scatter(input, dim, index, source)
    return input.scatter_add_(dim, places, source if alpha == 1 else (source * alpha).to(source.dtype))


@operation(method=True, out="exact", node="IndexAddBackward0")
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """The out-of-place form of `index_add_`."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


@in_place_method()
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copies the slices of `source` along `dim` to the positions that `index` lists, in place."""
    _require_long(index)
    return input.scatter_(dim, _for_scatter(input, dim, index, source), source)


@operation(method=True, out="exact")
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """The out-of-place form of `index_copy_`."""
    return index_copy_(input.clone(), dim, index, source)


def _require_index_vector(index: Tensor) -> None:
    _require_long(index, IndexError)
    if index.ndim > 1:
        raise RuntimeError(f"the index must be a vector, not of shape {list(index.shape)}")


@operation(method=True)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` in the slices along `dim` that `index` lists."""
    _require_index_vector(index)
    dim = wrap_dim(dim, input.ndim)
    chosen = input.new_zeros(input.shape[dim] if input.ndim else 1, dtype=_C.bool)
    chosen[index] = True
    return input.masked_fill(_along(chosen, dim, input.ndim), value)


_index_fill_by_copy = in_place_form(index_fill)


@in_place_method()
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill`, in place."""
    # A value that takes a gradient must count an entry once, however often it is listed.
    if not input.ndim or (isinstance(value, Tensor) and (value.ndim or is_recorded(value))):
        return _index_fill_by_copy(input, dim, index, value)
    _require_index_vector(index)
    input[(slice(None),) * wrap_dim(dim, input.ndim) + (index.reshape(-1),)] = value
    return input


@operation(method=True, out="exact")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that reduces values with the same index, by `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`.

    Without `include_self`, the value that `input` has at such an index is left out of the reduction.
    """
    require_same_dtype(input, src)
    start, src = upcast(input), upcast(src)
    if not include_self:
        least, greatest = value_range(input.dtype)
        start = start.scatter(dim, index, {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0))
    merged = _C.scatter_combine(start, dim, index, src, "sum" if reduce == "mean" else reduce)
    if reduce == "mean":
        counts = _C.full_like(input, include_self, dtype=_C.int64).scatter_(dim, index, 1, reduce="add").clamp(min=1)
        merged = merged.div(counts, rounding_mode=None if is_inexact(input.dtype) else "floor")
    return merged.to(input.dtype)


_scatter_reduce_by_copy = in_place_form(scatter_reduce)


@in_place_method()
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, in place."""
    # A gradient is as large as the input anyway, and sorting pays only for few places.
    needs_all = is_recorded(input) or is_recorded(src) or _C.recorder() is not None
    if needs_all or index.ndim != input.ndim or not 0 < index.numel() < input.numel() // 16:
        return _scatter_reduce_by_copy(input, dim, index, src, reduce, include_self=include_self)
    # The places that are named are merged in a tensor of the index's size, each in the first slot that it sorts to.
    lanes = movedim(index, dim, -1)
    ordered = lanes.sort()[0]
    slots, old = movedim(_C.searchsorted(ordered, lanes), -1, dim), input.gather(dim, movedim(ordered, -1, dim))
    merged = scatter_reduce(old, dim, slots, src, reduce, include_self=include_self)
    return input.scatter_(dim, index, merged.gather(dim, slots))


@in_place_method()
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_reduce`, in place."""
    places = _for_scatter(input, dim, index, source)
    return scatter_reduce_(input, dim, places, source, reduce, include_self=include_self)


@operation(method=True, out="exact")
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices along `dim`, at the positions that the 1-d `index` lists."""
    places = _for_scatter(input, dim, index, source)
    return scatter_reduce(input, dim, places, source, reduce, include_self=include_self)


@operation(method=True, out="exact", shape_from="mask", node="MaskedSelectBackward0")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask`, which broadcasts with `input`, is true."""
    _require_mask(mask)
    input, mask = broadcast_tensors(vector_if_scalar(input), mask)
    return input[mask]


def _write_flat(input: Tensor, places: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """Writes a vector of values to these row-major positions of `input`."""
    if input.ndim < 2:
        vector_if_scalar(input).index_put_((places,), values, accumulate)
        return input
    if _C.recorder() is None and input.is_contiguous():
        input.view(-1).index_put_((places,), values, accumulate)
        return input
    # Only the first index is left unwrapped, so that a position out of range is still refused.
    rest = places
    inner: list[Tensor] = []
    for size in reversed(input.shape[1:]):
        inner.insert(0, rest % sym_max(size, 1))
        rest = rest // sym_max(size, 1)
    return input.index_put_((rest, *inner), values, accumulate)


def _masked_places(mask: Tensor, source: Tensor) -> Tensor:
    if mask.is_meta:  # their number changes no shape
        return arange_like(min(mask.numel(), source.numel()), mask)
    (places,) = mask.reshape(-1).nonzero(as_tuple=True)
    if places.shape[0] > source.numel():
        raise RuntimeError(f"the mask selects {places.shape[0]} elements, but the source has only {source.numel()}")
    return places


@in_place_method()
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`masked_scatter`, in place."""
    _require_mask(mask)
    require_same_dtype(input, source)
    places = _masked_places(mask.expand(input.shape), source)
    return _write_flat(input, places, source.reshape(-1)[: places.shape[0]], False)


@operation(method=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the positions where `mask` is true are filled from `source`, in order."""
    _require_mask(mask)
    require_same_dtype(input, source)
    input, mask = broadcast_tensors(input, mask)
    return input.reshape(-1).scatter(0, _masked_places(mask, source), source.reshape(-1)).view(input.shape)


@operation(method=True, out="exact")
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these indices into the flattened tensor, in the shape of `index`."""
    _require_long(index)
    return input.reshape(-1)[index.reshape(-1)].view(index.shape)


@in_place_method()
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes `source` at these indices into the flattened tensor, or with `accumulate` adds it there."""
    _require_long(index)
    require_same_dtype(input, source)
    if index.numel() != source.numel():
        raise IndexError(f"there are {index.numel()} indices, but {source.numel()} values")
    return _write_flat(input, index.reshape(-1), source.reshape(-1), accumulate)


@operation(method=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """The out-of-place form of `put_`."""
    return put_(input.reshape(-1).clone(), index, source, accumulate).view(input.shape)


@operation(method=True, out="exact")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` in which the other dimensions broadcast, and negative indices count from the end."""
    _require_long(indices)
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    if input.ndim != indices.ndim:
        raise RuntimeError(f"shapes {list(input.shape)} and {list(indices.shape)} differ in their number of dimensions")
    dim, size = wrap_dim(dim, input.ndim), input.size(dim)
    shape = broadcast_shapes(*((*part.shape[:dim], 1, *part.shape[dim + 1 :]) for part in (input, indices)))
    sizes = (*shape[:dim], -1, *shape[dim + 1 :])
    return input.expand(sizes).gather(dim, _C.where(indices < 0, indices + size, indices).expand(sizes))


def _overwrite(part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(f"the source must have shape {list(part.shape)}, not {list(src.shape)}")
    if not part.is_complex():
        require_real(src)
    part.copy_(src)


@operation(method=True)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
    result = input.clone()
    _overwrite(result.select(dim, index), src)
    return result


@operation(method=True)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in place of the slice `start:end:step` of `dim`."""
    result = input.clone()
    _overwrite(result[(slice(None),) * wrap_dim(dim, input.ndim) + (slice(start, end, step),)], src)
    return result


@operation(method=True)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in place of `diagonal(offset, dim1, dim2)`."""
    result = input.clone()
    _overwrite(result.diagonal(offset, dim1, dim2), src)
    return result


@operation(method=True)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy with `src` in place of `as_strided(size, stride, storage_offset)`."""
    if 0 in input.stride():
        input = input.contiguous()
    window = input.detach().as_strided(size, stride, storage_offset)
    start = sym_min(input.storage_offset(), window.storage_offset())

    def end_of(view: Tensor) -> int:
        spans = (sym_max(length - 1, 0) * step for length, step in zip(view.shape, view.stride(), strict=True))
        return view.storage_offset() + sum(spans) + 1

    def placed(view: Tensor) -> Tensor:
        return memory.as_strided(view.shape, view.stride(), view.storage_offset() - start)

    is_dense = _C.recorder() is None and input.is_contiguous() and input.numel()
    if is_dense and start == input.storage_offset() and end_of(window) <= end_of(input):
        memory = input.clone()
        _overwrite(placed(window), src)
        return memory
    memory = input.new_zeros(sym_max(end_of(input), end_of(window)) - start)
    placed(input).copy_(input)
    _overwrite(placed(window), src)
    return placed(input).clone()


@operation(method=True, shape_from="input")
def argwhere(input: Tensor) -> Tensor:
    """One row of indices for each element that is not 0."""
    return input.nonzero()


@operation(method=True, out="exact")
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, padded with rows of `fill_value`."""
    if as_integer(size) < 0:
        raise RuntimeError(f"size cannot be negative, but is {size}")
    if not input.ndim:
        return input.new_empty((size, 0), dtype=_C.int64)
    if can_branch_on_values(input):
        rows = input.nonzero()[:size]
        return _C.constant_pad_nd(rows, (0, 0, 0, size - rows.shape[0]), as_integer(fill_value))
    # Searching the running count reads no value on the host.
    places = _C.searchsorted((input != 0).reshape(-1).cumsum(0), arange_like(size, input), True)
    rows = _C.stack(unravel_index(places, [sym_max(length, 1) for length in input.shape]), 1)
    return rows.masked_fill((places == input.numel()).unsqueeze(1), as_integer(fill_value))


@operation()
def unravel_index(indices: Tensor, shape: Dims) -> tuple[Tensor, ...]:
    """Converts flat indices into a tuple with one tensor of indices for each dimension of `shape`."""
    sizes = [as_integer(size) for size in as_tuple(shape)]
    if is_inexact(indices.dtype) or indices.dtype == _C.bool:
        raise TypeError(f"the indices must be integers, not {indices.dtype}")
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape {sizes} has a negative size")
    return tuple(indices.to(_C.int64) // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


def _repeated_positions(counts: Tensor, output_size: int | None) -> Tensor:
    if counts.ndim != 1:
        raise RuntimeError(f"repeats must be a vector, not of shape {list(counts.shape)}")
    if counts.dtype not in _INDEX_TYPES:
        raise NotImplementedError(f"repeats must be int64 or int32, not {counts.dtype}")
    if any_invalid(counts < 0):
        raise RuntimeError("repeats cannot be negative")
    if counts.is_meta:
        if output_size is None:
            raise RuntimeError("repeats on the meta device have no values to add up: pass output_size")
        return counts.new_empty(output_size)
    # A position repeats the entry whose number is that of the runs that have ended.
    ends = counts.cumsum(0)
    marks = ends.new_zeros(int_item(counts.sum()) + 1).scatter_add_(0, ends, _C.ones_like(ends))
    return marks[:-1].cumsum(0).to(counts.dtype)


@operation(method=True, shape_from="input repeats")
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeats each slice along `dim`, or each element, `repeats` times. `repeats` is one number, or one for each.

    Given only a 1-d tensor of counts, it repeats the indices 0, 1, 2... that many times.
    """
    if dim is None:
        input, dim = input if repeats is None else input.reshape(-1), 0
    dim, size = wrap_dim(dim, input.ndim), input.size(dim)
    if repeats is None:
        result = _repeated_positions(input, output_size)
    elif isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(f"repeats of shape {list(repeats.shape)} do not fit a dimension of size {size}")
        result = input.index_select(dim, _repeated_positions(repeats.expand(size), output_size))
    else:
        if repeats < 0:
            raise RuntimeError(f"repeats cannot be negative, but is {repeats}")
        spread = input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
        result = spread.clone(memory_format=_C.contiguous_format).flatten(dim, dim + 1)
    if output_size not in (None, result.shape[dim]):
        raise RuntimeError(f"output_size is {output_size}, but the repeats add up to {result.shape[dim]}")
    return result
