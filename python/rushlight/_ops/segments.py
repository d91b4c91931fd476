"""Reductions over runs of entries, such as the edges in each row of a CSR matrix."""

from math import inf

from rushlight import _C
from rushlight._C import Tensor

from ._common import Number, any_invalid, arange_like, require_float, upcast, wrap_dim
from ._define import operation

__all__ = ["segment_reduce"]

# How the entries are merged, and the result for none.
_MERGES = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    **dict.fromkeys(("max", "amax"), ("amax", -inf)),
    **dict.fromkeys(("min", "amin"), ("amin", inf)),
}


def _bounds(data: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int, unsafe: bool) -> Tensor:
    given = lengths if offsets is None else offsets
    if given is None:
        raise RuntimeError("either lengths or offsets must be given")
    if given.dtype not in (_C.int32, _C.int64) or given.ndim != axis + 1 or given.shape[:-1] != data.shape[:axis]:
        raise RuntimeError(f"the lengths or offsets must be integers of shape {[*data.shape[:axis], 'segments']}")
    bounds = given if offsets is not None else _C.cat([given.new_zeros((*given.shape[:-1], 1)), given.cumsum(-1)], -1)
    if any_invalid(bounds.diff() < 0) or any_invalid((bounds < 0) | (bounds > data.shape[axis])):
        raise RuntimeError(f"each segment must have a length of 0 or more, and lie within dimension {axis}")
    if offsets is None and not unsafe and any_invalid(bounds[..., -1] != data.shape[axis]):
        raise RuntimeError(f"the lengths must add up to the size of dimension {axis}")
    return bounds


@operation()
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Number | None = None,
) -> Tensor:
    """The `"sum"`, `"mean"`, `"prod"`, `"max"` or `"min"` of each segment along `axis`, starting from `initial`.

    The segments have `lengths`, or lie between `offsets`. With `unsafe`, the lengths need not cover the whole axis.
    """
    if reduce not in _MERGES:
        raise RuntimeError(f'reduce must be "sum", "mean", "prod", "max" or "min", not {reduce!r}')
    require_float(data)
    if data.ndim == 0:
        raise RuntimeError("the data cannot be 0-dim")
    axis, (merge, neutral) = wrap_dim(axis, data.ndim), _MERGES[reduce]
    bounds, spread = _bounds(data, lengths, offsets, axis, unsafe), (..., *[None] * (data.ndim - axis - 1))
    # What lies before the first run or after the last goes to a slot at either end.
    slots = _C.searchsorted(bounds, arange_like(data.shape[axis], data).expand(data.shape[: axis + 1]), right=True)
    values, count = upcast(data), bounds.shape[-1] - 1
    blank = values.new_full((*data.shape[:axis], count + 2, *data.shape[axis + 1 :]), neutral)
    result = _C.scatter_combine(blank, axis, slots[spread].expand(data.shape), values, merge).narrow(axis, 1, count)
    if initial is not None and merge in ("sum", "prod"):
        result = result + initial if merge == "sum" else result * initial
    elif initial is not None:
        result = result.masked_fill(result < initial if merge == "amax" else result > initial, initial)
    if reduce == "mean":
        result = result / (bounds.diff() if initial is None else bounds.diff().clamp(min=1))[spread]
    return result.to(data.dtype).contiguous()
