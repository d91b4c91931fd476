"""Histograms with their edges. A bin includes its lower edge, and the last one its upper edge too."""

import math
from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, as_integer, named_result

from ._common import any_invalid, require_float, require_rank, require_same_dtype, upcast
from ._define import operation
from ._sizes import needs_empty_case
from .creation import linspace

__all__ = ["histogram", "histogramdd"]


def _edges(values: Tensor, bins: int | Tensor, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        if limits is not None:
            raise TypeError("range can be given with a number of bins, but not with bin edges")
        require_same_dtype(values, bins)
        require_rank("the edges", bins, 1)
        if bins.shape[0] < 2:
            raise RuntimeError(f"expected at least 2 edges, not {bins.shape[0]}")
        return bins.detach().clone()
    count = as_integer(bins)
    if count <= 0:
        raise RuntimeError(f"bins must be positive, not {count}")
    if limits is not None or needs_empty_case(values.shape[0]):
        low, high = (_C.full((), limit, dtype=_C.float64, device="cpu") for limit in limits or (0, 1))
    else:
        low, high = values.min().to(_C.float64), values.max().to(_C.float64)
    if any_invalid(~((low > -math.inf) & (low <= high) & (high < math.inf))):
        raise RuntimeError(f"[{low.item()}, {high.item()}] is not a finite range")
    margin = (low == high) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=values.dtype, device=values.device)


def _counts(columns: Sequence[Tensor], edges: Sequence[Tensor], weight: Tensor | None, density: bool) -> Tensor:
    shape = [own.shape[0] - 1 for own in edges]
    places = columns[0].new_zeros((), dtype=_C.int64)
    is_inside = places == 0
    for values, own, count in zip(columns, edges, shape, strict=True):
        places = places * count + _C.searchsorted(upcast(own[1:-1]), upcast(values), True)
        is_inside = is_inside & (values >= own[0]) & (values <= own[-1])
    # In float32, a count would stop growing at 2 ** 24.
    amounts = is_inside.to(_C.float64) if weight is None else _C.where(is_inside, weight.reshape(-1).to(_C.float64), 0)
    counts = amounts.new_zeros(math.prod(shape)).scatter_add_(0, places, amounts).view(shape)
    if density:
        counts = counts / counts.sum()
        for dim, own in enumerate(edges):
            counts = counts / (own[1:] - own[:-1]).view(-1, *[1] * (len(edges) - 1 - dim))
    return counts.to(columns[0].dtype)


def _check(input: Tensor, weight: Tensor | None, shape: Sequence[int]) -> None:
    require_float(input)
    if weight is not None:
        require_same_dtype(input, weight)
        if (weight.shape or (1,)) != (shape or (1,)):
            raise RuntimeError(f"the weight must have shape {list(shape)}, not {list(weight.shape)}")


@operation(method=True, out="exact")
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> NamedResult:
    """The count `hist` of each bin, or the sum of its `weight`, and the `bin_edges`.

    `bins` is a vector of increasing edges, or a number of equal bins over `range`, which by default is that of the
    data. With `density`, the counts are scaled so that their integral is 1.
    """
    _check(input, weight, input.shape)
    if range is not None and len(range) != 2:
        raise RuntimeError(f"the range must be two numbers, not {list(range)}")
    values = input.detach().reshape(-1)
    edges = _edges(values, bins, range)
    return named_result("histogram", ("hist", "bin_edges"), (_counts([values], [edges], weight, density), edges))


@operation()
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> NamedResult:
    """`histogram` of points, whose coordinates are the last dimension of `input`. `bin_edges` is a tuple.

    `bins` has an entry for each coordinate, or is one number for all. `range` lists each one's lower and upper limit.
    """
    if input.ndim < 2 or not input.shape[-1]:
        raise RuntimeError(f"expected points along the last of two or more dimensions, not shape {list(input.shape)}")
    _check(input, weight, input.shape[:-1])
    columns = input.detach().flatten(0, -2).unbind(1)
    listed: Sequence[int | Tensor] = bins if isinstance(bins, Sequence) else [bins] * len(columns)
    if len(listed) != len(columns) or (range is not None and len(range) != 2 * len(columns)):
        raise RuntimeError(f"for {len(columns)} coordinates, bins needs as many entries, and range twice as many")
    edges = tuple(
        _edges(values, own, None if range is None else range[2 * dim : 2 * dim + 2])
        for dim, (values, own) in enumerate(zip(columns, listed, strict=True))
    )
    results: Any = _counts(columns, edges, weight, density), edges
    return named_result("histogramdd", ("hist", "bin_edges"), results)
