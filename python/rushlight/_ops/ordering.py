"""Order statistics, searches and distinct values."""

import math
from math import prod
from typing import Any

from rushlight import _C
from rushlight._C import Tensor, recorder
from rushlight._support.tuples import NamedResult, as_integer, named_result

from ._common import (
    Operand,
    any_invalid,
    arange_like,
    as_tensors,
    common_type,
    is_recorded,
    require_rank,
    require_same_dtype,
    require_values,
    value_range,
    vector_if_scalar,
    wrap_dim,
)
from ._define import operation
from .arithmetic import lerp
from .shapes import movedim
from .statistics import diff

__all__ = [
    "bucketize",
    "isin",
    "kthvalue",
    "median",
    "mode",
    "msort",
    "nanmedian",
    "nanquantile",
    "quantile",
    "searchsorted",
    "unique",
    "unique_consecutive",
]

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


@operation(method=True, out="exact")
def msort(input: Tensor) -> Tensor:
    """The values sorted along dimension 0."""
    return input.sort(0)[0]


def _length_to_choose_from(input: Tensor, dim: int) -> int:
    length = vector_if_scalar(input).size(dim)
    if not length:
        raise IndexError(f"dimension {dim} of shape {list(input.shape)} has no elements to choose from")
    return length


def _chosen(name: str, input: Tensor, dim: int, keepdim: bool, indices: Tensor) -> NamedResult:
    """The named pair for `indices`, which have size 1 along `dim`."""
    pair = (input.gather(dim, indices), indices.contiguous())
    if not keepdim or not input.ndim:
        pair = (pair[0].squeeze(dim), pair[1].squeeze(dim))
    return named_result(name, ("values", "indices"), pair)


@operation(method=True, out="exact")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> NamedResult:
    """The `k`-th smallest `values` along `dim`, counting from 1, with their `indices`."""
    length = _length_to_choose_from(input, dim)
    if not 1 <= as_integer(k) <= length:
        raise RuntimeError(f"k must be from 1 to {length}, not {k}")
    order = vector_if_scalar(input.detach()).topk(k, dim, largest=False)[1]
    return _chosen("kthvalue", input, dim, keepdim, order.narrow(dim, k - 1, 1).clone())


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None:
        return _overall_median(name, input.reshape(-1))
    length, values = _length_to_choose_from(input, dim), vector_if_scalar(input.detach())
    numbers = (values == values).sum(dim, True)
    # NaN sorts last, so the first one stands right after the numbers.
    rank = (numbers - 1).clamp(min=0) // 2
    if name == "median":
        rank = _C.where(numbers < length, numbers, rank)
    return _chosen(name, input, dim, keepdim, values.argsort(dim).gather(dim, rank))


def _overall_median(name: str, values: Tensor) -> Tensor:
    if not values.shape[0]:
        return (
            values.sum() + math.nan if values.is_floating_point() else values.new_full((), value_range(values.dtype)[0])
        )
    middle: Tensor = _median(name, values.detach(), 0, False)[0]
    if not is_recorded(values):
        return middle
    # Equal candidates share the gradient, as they do in `max`.
    candidates = (values == middle) | ((values != values) & (middle != middle))
    return (values if values.is_meta else values[candidates]).max()


@operation(method=True, out="exact", node="MedianBackward0")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The median, or along `dim` its `values` and `indices`. Of two middle values it is the lower. NaN propagates."""
    return _median("median", input, dim, keepdim)


@operation(method=True, out="exact")
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@operation(method=True, out="exact")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> NamedResult:
    """The most frequent `values` along `dim`, the smallest in a tie, and the `indices` where they last occur."""
    length = _length_to_choose_from(input, dim)
    rows, order = movedim(vector_if_scalar(input.detach()), dim, -1).sort()
    run_lengths = (arange_like(length, input) - _C.searchsorted(rows, rows)).masked_fill(rows != rows, 0)
    return _chosen("mode", input, dim, keepdim, movedim(order.gather(-1, run_lengths.argmax(-1, True)), -1, dim))


def _quantile(input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool) -> Tensor:
    if not input.is_floating_point() or input.element_size() < 4 or not input.numel():
        raise RuntimeError(f"expected float32 or float64 elements, not {input.dtype} of shape {list(input.shape)}")
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"interpolation must be one of {_INTERPOLATIONS}, not {interpolation!r}")
    levels = q if isinstance(q, Tensor) else input.new_full((), q)
    require_same_dtype(input, levels)
    if levels.ndim > 1 or any_invalid(~((levels >= 0) & (levels <= 1))):
        raise RuntimeError("q must be a number or a vector, with values from 0 to 1")

    rows = (input.reshape(-1) if dim is None else movedim(vector_if_scalar(input), dim, -1)).sort()[0]
    last, numbers = rows.shape[-1] - 1, (rows == rows).sum(-1, True)
    # float32 cannot tell the positions in a longer row apart.
    ranks = levels.reshape(-1).to(input.dtype if last < 1 << 24 else _C.float64) * (numbers - 1).clamp(min=0)
    if not skip_nan:
        ranks = ranks.masked_fill(numbers <= last, last)
    rounded = {"higher": _C.ceil, "nearest": _C.round}.get(interpolation, _C.floor)(ranks.detach())
    result = rows.gather(-1, rounded.to(_C.int64))
    if interpolation in ("linear", "midpoint"):
        above = rows.gather(-1, ranks.detach().ceil().to(_C.int64))
        result = lerp(result, above, (ranks - rounded).to(input.dtype) if interpolation == "linear" else 0.5)

    reduced = range(input.ndim) if dim is None else [wrap_dim(dim, input.ndim)]
    shape = [1 if axis in reduced else size for axis, size in enumerate(input.shape) if keepdim or axis not in reduced]
    return movedim(result, -1, 0).reshape([*levels.shape, *shape])


@operation(method=True, out="exact", autocast="up")
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The `q`-th quantile, for `q` from 0 to 1. If `q` is 1-d, it becomes the first dimension of the result.

    Between two elements, `interpolation` is `"linear"`, `"lower"`, `"higher"`, `"nearest"` or `"midpoint"`.
    """
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=False)


@operation(method=True, out="exact", autocast="up")
def nanquantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(input, q, dim, keepdim, interpolation, skip_nan=True)


@operation(out="exact")
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The index at which to insert each value into its sorted row: before equal values, or with `right` after them.

    If the rows are not sorted, `sorter` holds the indices that sort them.
    """
    if side not in ((None, "right") if right else (None, "left", "right")):
        raise RuntimeError(f"side cannot be {side!r} when right is {right}")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype != _C.int64:
            raise RuntimeError(f"the sorter must be int64 of shape {list(sorted_sequence.shape)}")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    rows, values = as_tensors(common_type(sorted_sequence, input), sorted_sequence, input)
    return _C.searchsorted(rows, values, right or side == "right").to(_C.int32 if out_int32 else _C.int64)


@operation(out="exact")
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value: the number of sorted `boundaries` below it, or with `right`, not above it."""
    require_rank("boundaries", boundaries, 1)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@operation(out="exact")
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """True at each element that occurs in `test_elements`, or with `invert`, that does not."""
    values, known = as_tensors(common_type(elements, test_elements), elements, test_elements)
    known = known.detach().reshape(-1)
    # Comparing with a few values is quicker than a search. A trace takes the way that suits any number of them.
    if _C.recorder() is None and 0 < known.shape[0] <= 8:
        found = (known.view(-1, *[1] * values.ndim) == values).any(0)
        return ~found if invert else found
    known = (known if known.is_meta else known[known == known]).sort()[0]
    if not known.shape[0]:
        return _C.full_like(values, invert, dtype=_C.bool)
    nearest = known.take(_C.searchsorted(known, values).clamp(max=known.shape[0] - 1))
    return nearest != values if invert else nearest == values


def _lexical_order(rows: Tensor) -> Tensor:
    """The indices that sort the rows of a matrix as words are sorted."""
    keys = rows.t()
    # Each round replaces values with their ranks, and merges each pair of neighbouring columns into one.
    while len(keys) > 1:
        ranks = _C.searchsorted(keys.sort()[0], keys)
        ranks = _C.constant_pad_nd(ranks, (0, 0, 0, len(ranks) % 2))
        keys = ranks[::2] * (rows.shape[0] + 1) + ranks[1::2]
    return keys[0].argsort()


def _distinct(input: Tensor, dim: int | None, sort: bool, return_inverse: bool, return_counts: bool) -> Any:
    if dim is not None and not input.numel() and (input.size(dim) or input.shape.count(0) > 1):
        raise RuntimeError(f"shape {list(input.shape)} is empty outside dimension {dim}")
    entries, axis = (input.reshape(-1), 0) if dim is None else (input, dim)
    count = entries.size(axis)
    rows = movedim(entries.detach(), axis, 0)
    rows = rows.reshape(count, prod(rows.shape[1:]))
    order = _lexical_order(rows) if sort else None
    rows = rows if order is None else rows.index_select(0, order)
    starts_run = input.new_ones(count, dtype=_C.bool)
    starts_run[1:] = rows[1:, 0] != rows[:-1, 0] if dim is None else (rows[1:] != rows[:-1]).any(1)
    (starts,) = starts_run.nonzero(as_tuple=True)
    results = [entries.index_select(axis, starts if order is None else order[starts])]
    if return_inverse:
        inverse = starts_run.cumsum(0) - 1
        inverse = inverse if order is None else _C.empty_like(order).scatter_(0, order, inverse)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(diff(starts, append=starts.new_full((1,), count)))
    return tuple(results) if len(results) > 1 else results[0]


def _distinct_by_counting(input: Tensor, low: int, high: int, return_inverse: bool, return_counts: bool) -> Any:
    """For integers of a narrow range, such as labels, which need no sorting."""
    places = input.reshape(-1).to(_C.int64) - low
    counts = places.new_zeros(high - low + 1).scatter_add_(0, places, places.new_ones(()).expand(places.shape))
    (present,) = counts.nonzero(as_tuple=True)
    results = [(present + low).to(input.dtype)]
    if return_inverse:
        results.append(((counts > 0).cumsum(0) - 1).index_select(0, places).view(input.shape))
    if return_counts:
        results.append(counts.index_select(0, present))
    return tuple(results) if len(results) > 1 else results[0]


@operation(method=True, shape_from="input")
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The unique elements, or slices along `dim`, always sorted. It can also return inverse indices and counts."""
    require_values(input)
    # A trace must not depend on the range of its example's values.
    if dim is None and input.dtype in (_C.int32, _C.int64) and recorder() is None and input.numel() >= 1024:
        low, high = int(input.min()), int(input.max())
        if high - low < input.numel():
            return _distinct_by_counting(input, low, high, return_inverse, return_counts)
    return _distinct(input, dim, True, return_inverse, return_counts)


@operation(method=True, shape_from="input")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but it merges only consecutive equal elements, and keeps their order."""
    return _distinct(input, dim, False, return_inverse, return_counts)
