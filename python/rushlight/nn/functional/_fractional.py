"""Fractional max pooling (Graham, 2014), whose windows lie at uneven steps that are drawn for each channel."""

from collections.abc import Callable, Sequence
from math import trunc
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import arange_like, require_float, require_same_dtype, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import sym_max

from ._shared import Ints, per_dimension

__all__ = [
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
]

Ratios = float | Sequence[float]


def _output_size(sizes: Sequence[int], output_size: Ints | None, output_ratio: Ratios | None) -> Sequence[int]:
    if output_size is None:
        if output_ratio is None:
            raise ValueError("either output_size or output_ratio is needed")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * len(sizes)
        if len(ratios) != len(sizes):
            raise ValueError(f"output_ratio must be one number or {len(sizes)}, not {list(ratios)}")
        output_size = [trunc(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    return per_dimension("output_size", output_size, len(sizes), 0)


def _window_starts(offsets: Tensor, last: int, count: int) -> Tensor:
    """For each offset in [0, 1), `count` places from 0 to `last`, whose steps are the two nearest to the even one."""
    places, step = arange_like(count, offsets), last / sym_max(count - 1, 1)
    starts = ((places + offsets) * step).long() - (offsets * step).long()
    return _C.where(places == count - 1, last, starts.clamp(0, last))


def _pooled(
    rank: int, input: Tensor, kernel_size: Ints, size: Ints | None, ratio: Ratios | None, samples: Tensor | None
) -> tuple[Tensor, Tensor]:
    require_float(input)
    if input.ndim - rank not in (1, 2) or 0 in input.shape[-rank - 1 :]:
        raise RuntimeError(
            f"expected {rank + 1} or {rank + 2} dimensions, with only the batch possibly empty, "
            f"not shape {list(input.shape)}"
        )
    batch = input if input.ndim == rank + 2 else input.unsqueeze(0)
    items, channels, *sizes = batch.shape
    kernel, counts = per_dimension("kernel_size", kernel_size, rank, 1), _output_size(sizes, size, ratio)
    if any(sym_max(count, 1) + taps - 1 > length for count, taps, length in zip(counts, kernel, sizes, strict=True)):
        raise RuntimeError(f"{list(counts)} windows of size {list(kernel)} do not fit into {sizes}")
    if samples is None:
        samples = _C.rand((items, channels, rank), dtype=input.dtype, device=input.device)
    require_same_dtype(input, samples)
    if samples.ndim != 3 or samples.shape[0] < items or samples.shape[1:] != (channels, rank):
        raise RuntimeError(f"_random_samples must have shape {[items, channels, rank]}, not {list(samples.shape)}")
    offsets = upcast(samples.detach()[:items]).unbind(-1)

    # Every window is pooled, which needs no more memory than the input, and the drawn ones are picked out.
    pool: Callable[..., Any] = _C.max_pool2d if rank == 2 else _C.max_pool3d
    values, indices = pool(batch, kernel, 1, return_indices=True)
    chosen = indices.new_zeros((items, channels, 1))
    # As in PyTorch, an image's first sample is for its width, and a volume's for its depth.
    for offset, count, room in zip(offsets[::-1] if rank == 2 else offsets, counts, values.shape[2:], strict=True):
        starts = _window_starts(offset.unsqueeze(-1), room - 1, count)
        chosen = (chosen.unsqueeze(-1) * room + starts.unsqueeze(-2)).flatten(2)
    shape = (*input.shape[:-rank], *counts)
    return values.flatten(2).gather(2, chosen).view(shape), indices.flatten(2).gather(2, chosen).view(shape)


def _fractional_max_pool(rank: int, always_indices: bool) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The largest value in each of `output_size` windows at random steps. `output_ratio` gives it as a share.

        `_random_samples` replaces the draws, with a number in [0, 1) for each item, channel and pooled dimension.
        """
        result = _pooled(rank, input, kernel_size, output_size, output_ratio, _random_samples)
        return result if return_indices or always_indices else result[0]

    pool.__name__ = pool.__qualname__ = f"fractional_max_pool{rank}d" + "_with_indices" * always_indices
    return operation(autocast="up", draws=True)(pool)


fractional_max_pool2d, fractional_max_pool3d = _fractional_max_pool(2, False), _fractional_max_pool(3, False)
fractional_max_pool2d_with_indices = _fractional_max_pool(2, True)
fractional_max_pool3d_with_indices = _fractional_max_pool(3, True)
