"""Looking up rows of a table, singly or in bags."""

from math import inf

from rushlight import _C, linalg
from rushlight._C import Tensor, where
from rushlight._ops._common import (
    HALF_TYPES,
    any_invalid_async,
    arange_like,
    int_item,
    is_recorded,
    require_same_dtype,
    upcast,
    whole_batch,
)
from rushlight._ops._define import operation
from rushlight._ops._sizes import sym_max, sym_min
from rushlight._support.frames import warn

__all__ = ["embedding", "embedding_bag", "one_hot"]


def _outside(values: Tensor, count: int) -> int | None:
    """A value that is not from 0 to `count - 1`, if there is one. On a GPU, the kernel that uses it reports it."""
    if values.is_meta or (values.is_cuda and count):
        return None
    values = whole_batch(values)
    extremes = (int_item(values.min()), int_item(values.max())) if values.numel() else ()
    return next((value for value in extremes if not 0 <= value < count), None)


@operation(shape_from="tensor")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Adds a last dimension that is 1 at each class and 0 elsewhere. By default it ends at the largest class."""
    if tensor.dtype != _C.int64:
        raise RuntimeError(f"the classes must be int64, not {tensor.dtype}")
    if tensor.numel() == 0 and num_classes <= 0:
        raise RuntimeError("an empty tensor needs a positive num_classes")
    if num_classes == -1:
        num_classes = sym_max(int_item(tensor.max()), 0) + 1
    if (wrong := _outside(tensor, num_classes)) is not None:
        raise RuntimeError(f"class {wrong} is out of range for {num_classes} classes")
    result = _C.zeros((*tensor.shape, num_classes), dtype=_C.int64, device=tensor.device)
    return result.scatter_(-1, tensor.unsqueeze(-1), 1)


def _limit_norms(ids: Tensor, weight: Tensor, max_norm: float, norm_type: float) -> None:
    """Shrinks, in place, those of the listed rows whose norm is above `max_norm`."""
    table, ids = weight.detach(), ids.flatten()
    rows = upcast(_C.embedding(ids, table))
    norms = linalg.vector_norm(rows, norm_type, 1, True)
    table[ids] = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows).to(table.dtype)


# Only with a `max_norm`, but `writes_when` would take one of 0 for none.
@operation(writes="weight")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Looks up the rows of `weight` at the indices in `input`.

    Row `padding_idx` gets no gradient. Rows whose norm is above `max_norm` are first shrunk to it, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by its count in `input`; a `sparse` gradient holds only the rows used.
    """
    if padding_idx is not None and not -weight.size(0) <= padding_idx < weight.size(0):
        raise AssertionError(f"embedding: padding_idx {padding_idx} is out of range for {weight.size(0)} rows")
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    return _C.embedding(input, weight, padding_idx, scale_grad_by_freq, sparse)


def _bag_edges(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    """Where each bag starts in the flattened input, and where the last one ends."""
    if input.ndim == 2 and offsets is None:
        return arange_like(input.shape[0] + 1, input) * input.shape[1]
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        given = "no offsets" if offsets is None else f"offsets of shape {list(offsets.shape)}"
        raise ValueError(
            "expected a matrix of bags, or a vector with a vector of offsets, "
            f"not shape {list(input.shape)} with {given}"
        )
    if offsets.dtype not in (_C.int32, _C.int64):
        raise RuntimeError(f"offsets must be int64 or int32, not {offsets.dtype}")
    if offsets.shape[0] == 0:
        if include_last_offset:
            raise RuntimeError("include_last_offset needs at least one offset")
        return arange_like(1, input)
    edges = _C.constant_pad_nd(offsets.to(_C.int64), (0, 1), input.shape[0])
    wrong = (edges[:1] != 0) | (edges[1:] < edges[:-1])
    if any_invalid_async(wrong, "embedding_bag: offsets must start at 0, never decrease, and stay within the input"):
        raise RuntimeError(
            f"offsets must start at 0, never decrease, and stay within the input's length {input.shape[0]}"
        )
    return edges[:-1] if include_last_offset else edges


def _winners(rows: Tensor, owners: Tensor, bags: int) -> Tensor:
    """For each bag and column, the first of the rows with the largest value, or the number of rows if it has none."""
    owners, count = owners.unsqueeze(1).expand(rows.shape), rows.shape[0]
    lowest = rows.new_full((bags, rows.shape[1]), -inf)
    peaks = _C.scatter_combine(lowest, 0, owners, rows, "amax").gather(0, owners)
    places = where((rows == peaks) | (rows != rows), arange_like(count, rows).unsqueeze(1), count)
    return _C.scatter_combine(_C.full_like(lowest, count, dtype=_C.int64), 0, owners, places, "amin")


def _largest(weight: Tensor, ids: Tensor, starts: Tensor) -> Tensor:
    """The largest value of each column in each bag. Of equal values the first gets the gradient."""
    # ONNX can express only the steps.
    if _C.recorder() is not None or not weight.numel():
        rows, owners = _C.embedding(ids, weight), _C.searchsorted(starts, arange_like(ids.shape[0], ids), True) - 1
        # An empty bag reads the added row of zeros.
        return _C.constant_pad_nd(rows, (0, 0, 0, 1)).gather(0, _winners(rows.detach(), owners, starts.shape[0]))
    best = _C.bag_winners(weight.detach(), ids, starts)
    return weight.gather(0, best.clamp(min=0)).masked_fill(best < 0, 0)


@operation(writes="weight")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The `"sum"`, `"mean"` or `"max"` of each bag of rows of `weight`. An empty bag gives zeros.

    The bags are the rows of a matrix, or the parts of a vector that start at `offsets`. With `include_last_offset` the
    last offset only ends a bag. Row `padding_idx` is left out, and `per_sample_weights` scale the terms of a sum.
    The other settings are those of `embedding`.
    """
    if weight.dtype == _C.int64 and input.is_floating_point():
        warn("passing the weight to embedding_bag before the indices is deprecated")
        input, weight = weight, input
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f'mode must be "sum", "mean" or "max", not {mode!r}')
    if mode == "max" and (sparse or scale_grad_by_freq):
        raise ValueError('mode "max" takes neither sparse nor scale_grad_by_freq')
    if weight.ndim != 2:
        raise ValueError(f"the weight must be a matrix, not of shape {list(weight.shape)}")
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"per_sample_weights must have the input's shape {list(input.shape)}, "
                f"not {list(per_sample_weights.shape)}"
            )
        if mode != "sum":
            raise NotImplementedError(f'per_sample_weights need mode "sum", not {mode!r}')
        require_same_dtype(weight, per_sample_weights)
    if padding_idx is not None and not -weight.size(0) <= padding_idx < weight.size(0):
        raise RuntimeError(f"padding_idx {padding_idx} is out of range for {weight.size(0)} rows")
    edges = _bag_edges(input, offsets, include_last_offset)
    if max_norm is not None:
        _limit_norms(input, weight, max_norm, norm_type)
    # On a GPU, the kernel reports an index that is too large, with its value. It would wrap a negative one.
    wrong = input < 0 if input.is_cuda and weight.size(0) else (input < 0) | (input >= weight.size(0))
    if any_invalid_async(wrong, "embedding_bag: an index is out of range"):
        raise RuntimeError(f"index {_outside(input.cpu(), weight.size(0))} is out of range for {weight.size(0)} rows")

    ids, factors = input.flatten(), None if per_sample_weights is None else per_sample_weights.flatten()
    # Which indices are left out changes no shape, so on the meta device all are used.
    ends_early = offsets is not None and (include_last_offset or offsets.shape[0] == 0)
    if not ids.is_meta and (ends_early or padding_idx is not None):
        used = arange_like(
            sym_min(sym_max(int_item(edges[-1]), 0), ids.shape[0]) if ends_early else ids.shape[0], input
        )
        if padding_idx is not None:
            used = used[ids[: used.shape[0]] != padding_idx % weight.size(0)]
        ids, edges = ids.index_select(0, used), _C.searchsorted(used, edges)
        factors = None if factors is None else factors.index_select(0, used)
    elif ids.is_meta and not edges.shape[0] - 1:
        ids, factors = ids[:0], None
    starts = edges[:-1]
    if mode == "max":
        return _largest(weight, ids, starts)
    if mode == "mean":
        sizes = (edges[1:] - starts).clamp(min=1)
        if weight.dtype in HALF_TYPES:
            # A 16-bit sum could overflow where the mean does not.
            owners = _C.searchsorted(starts[1:], arange_like(ids.shape[0], ids), True)
            factors = sizes.to(_C.float32).reciprocal().index_select(0, owners)
    if sparse and is_recorded(weight):
        # A sparse gradient has a row for each index, which the lookup gives it.
        weight, ids = _C.embedding(ids, weight, None, scale_grad_by_freq, True), arange_like(ids.shape[0], ids)
    sums = _C.sum_bags(weight, ids, starts, factors, scale_grad_by_freq and not sparse)
    return sums / sizes.unsqueeze(1) if mode == "mean" and factors is None else sums
