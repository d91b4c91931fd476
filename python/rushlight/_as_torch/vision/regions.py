"""Pooling over regions of interest.

Each bin of a region reads some pixels, its taps, which are found on the host for a few regions at a time. In the
position-sensitive kinds each bin has channels of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rushlight import _C
from rushlight._as_torch.vision.boxes import on_host
from rushlight._C import Tensor
from rushlight._ops._common import upcast

_VALUES_AT_ONCE = 1 << 21
# A region may have this many taps, or else 64 for each pixel of the image.
_MOST_TAPS = 1 << 26


class _Axis(NamedTuple):
    # How many taps a bin of each region has along this axis.
    counts: Any
    # For some regions with equal counts: the places and the weights, by region, bin and tap.
    taps: Callable[[Any, int], tuple[Any, Any]]


# Takes the regions' starts and ends, the number of bins and the image's length.
_Rule = Callable[[Any, Any, int, int], _Axis]


def _interpolated(ratio: int, aligned: bool, starts: Any, ends: Any, bins: int, length: int) -> _Axis:
    """Evenly spread samples, each between two pixels."""
    if aligned:
        starts, ends = starts - 0.5, ends - 0.5
    steps = (ends - starts if aligned else np.maximum(ends - starts, 1)) / bins
    samples = np.full(len(steps), ratio) if ratio > 0 else np.ceil(steps).clip(0, _MOST_TAPS).astype(np.int64)

    def taps(which: Any, count: int) -> tuple[Any, Any]:
        start, step, count = starts[which, None, None], steps[which, None, None], count // 2
        at = start + np.arange(bins, dtype=step.dtype)[:, None] * step
        at = at + (np.arange(count, dtype=step.dtype) + 0.5) * step / count
        share = ((at >= -1) & (at <= length)).astype(at.dtype) / count
        beyond, low = np.modf(at.clip(0, length - 1))
        places = np.dstack([low, np.minimum(low + 1, length - 1)]).astype(np.int64)
        return places, np.dstack([(1 - beyond) * share, beyond * share])

    return _Axis(2 * samples, taps)


def _whole_pixels(is_closed: bool, starts: Any, ends: Any, bins: int, length: int) -> _Axis:
    """All the pixels that a bin touches. A closed region has the pixel at its end too."""
    dtype = starts.dtype
    starts, ends = (np.trunc(own + np.copysign(0.5, own, dtype=np.float64))[:, None] for own in (starts, ends))
    edges = np.arange(bins + 1, dtype=dtype) * (np.maximum(ends - starts + is_closed, 1).astype(dtype) / bins)
    first, last = (
        (own + starts).clip(0, length - 1 + is_closed).astype(np.int64)[..., None]
        for own in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    )

    def taps(which: Any, count: int) -> tuple[Any, Any]:
        places, end = first[which] + np.arange(count), last[which]
        # A narrower bin repeats its last pixel, with no weight.
        return np.minimum(places, end - 1).clip(0), ((places < end) / np.maximum(end - first[which], 1)).astype(dtype)

    return _Axis((last - first).max((1, 2)), taps)


class _Regions:
    """The regions in a batch of images, whose pixels are the rows of a table."""

    def __init__(
        self, rule: _Rule, by_position: bool, rois: Tensor, scale: float, bins: Sequence[int], shape: Sequence[int]
    ) -> None:
        if len(shape) != 4 or min(*shape[2:], *bins) < 1:
            raise RuntimeError(
                f"expected non-empty [N, C, H, W] images and an output size of at least 1, not {shape} and {bins}"
            )
        self.bins, self.shape, self.device = bins, shape, rois.device
        self.planes = bins[0] * bins[1] if by_position else 1
        if shape[1] % self.planes:
            raise RuntimeError(f"the {shape[1]} channels must be a multiple of the {self.planes} bins")
        self.channels = shape[1] // self.planes
        rows = on_host("the regions", rois, 5)
        if not np.isfinite(rows).all():
            raise RuntimeError("a region has a coordinate that is infinite or NaN")
        self.images, corners = rows[:, 0].astype(np.int64), rows[:, 1:].T * scale
        if (wrong := self.images[(self.images < 0) | (self.images >= shape[0])]).size:
            raise RuntimeError(f"a region lies in image {wrong[0]}, but the batch has {shape[0]}")
        self.axes = [rule(corners[1 - i], corners[3 - i], bins[i], shape[2 + i]) for i in (0, 1)]

    def chunks(self, values_for_a_tap: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Some regions' numbers, and the table's rows and their weights by bin of any of them and by tap."""
        (height, width), bins = self.shape[2:], self.bins[0] * self.bins[1]
        counts, most = np.stack([axis.counts for axis in self.axes], 1), max(_MOST_TAPS, 64 * height * width)
        for down, across in np.unique(counts[counts.all(1)], axis=0).tolist():
            if (each := bins * down * across) > most:
                raise RuntimeError(f"a region is so large that it would read {each} values; the limit is {most}")
            alike = np.flatnonzero((counts == (down, across)).all(1))
            step = _VALUES_AT_ONCE // (each * values_for_a_tap + bins * self.channels) + 1
            for which in np.split(alike, range(step, len(alike), step)):
                (ys, y_weights), (xs, x_weights) = self.axes[0].taps(which, down), self.axes[1].taps(which, across)
                planes = self.images[which, None] * self.planes + np.arange(bins) % self.planes
                lines = (planes.reshape(-1, *self.bins, 1) * height + ys[:, :, None]) * width
                rows = lines[..., None] + xs[:, None, :, None]
                weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None]
                parts = which, rows.reshape(-1, down * across), weights.reshape(-1, down * across)
                yield tuple(_C.from_numpy(part).to(self.device) for part in parts)  # type: ignore[misc]

    def table(self, input: Tensor, rois: Tensor) -> Tensor:
        if input.dtype != rois.dtype or not input.is_floating_point():
            raise RuntimeError(
                f"images and regions must have the same floating-point dtype, not {input.dtype} and {rois.dtype}"
            )
        count, _, height, width = self.shape
        pixels = input.reshape(count, self.channels, self.planes * height * width).transpose(1, 2)
        return upcast(pixels).flatten(0, 1).contiguous()

    def by_region(self, rows: Tensor) -> Tensor:
        return rows.view(len(rows) // (self.bins[0] * self.bins[1]), *self.bins, self.channels).permute(0, 3, 1, 2)

    def sums(self, input: Tensor, rois: Tensor) -> Tensor:
        table, result = self.table(input, rois), input.new_zeros((len(rois), self.channels, *self.bins))
        for which, rows, weights in self.chunks(4):
            result[which] = self.by_region(weighted_rows(table, rows, weights)).to(input.dtype)
        return result

    def gradient(self, grad: Tensor) -> Tensor:
        """The transpose of `sums`."""
        count, _, height, width = self.shape
        table = upcast(grad[:0]).new_zeros((count * self.planes * height * width, self.channels))
        for which, rows, weights in self.chunks(4):
            places, order = rows.flatten().sort(stable=True)
            touched, places = places.unique_consecutive(return_inverse=True)
            bins = upcast(grad[which]).permute(0, 2, 3, 1).flatten(0, 2).contiguous()
            sums = _C.sum_rows(bins, order // rows.shape[1], places, len(touched), weights.flatten()[order])
            table.index_add_(0, touched, sums)
        pixels = table.view(count, self.planes * height * width, self.channels).transpose(1, 2)
        return pixels.contiguous().view(self.shape).to(grad.dtype)


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """For each row of `rows`, the weighted sum of those rows of the table."""
    places = _C.arange(len(rows), device=rows.device)[:, None].expand(rows.shape)
    return _C.sum_rows(table, rows.flatten(), places.flatten(), len(rows), weights.flatten())


def _with_channel_numbers(result: Tensor) -> tuple[Tensor, Tensor]:
    numbers = _C.arange(result.shape[1:].numel(), dtype=_C.int32, device=result.device)
    return result, numbers.view(result.shape[1:]).expand(result.shape).contiguous()


def roi_align(input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool) -> Tensor:
    rule = partial(_interpolated, ratio, aligned)
    return _Regions(rule, False, rois, scale, (height, width), input.shape).sums(input, rois)


def roi_align_backward(grad: Tensor, rois: Tensor, scale: float, height: int, width: int, *rest: Any) -> Tensor:
    *shape, ratio, aligned = rest
    return _Regions(partial(_interpolated, ratio, aligned), False, rois, scale, (height, width), shape).gradient(grad)


def ps_roi_align(input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int) -> tuple[Tensor, ...]:
    regions = _Regions(partial(_interpolated, ratio, True), True, rois, scale, (height, width), input.shape)
    return _with_channel_numbers(regions.sums(input, rois))


def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, _numbers: Tensor, scale: float, height: int, width: int, ratio: int, *shape: int
) -> Tensor:
    return _Regions(partial(_interpolated, ratio, True), True, rois, scale, (height, width), shape).gradient(grad)


def ps_roi_pool(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, ...]:
    regions = _Regions(partial(_whole_pixels, False), True, rois, scale, (height, width), input.shape)
    return _with_channel_numbers(regions.sums(input, rois))


def ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, _numbers: Tensor, scale: float, height: int, width: int, *shape: int
) -> Tensor:
    return _Regions(partial(_whole_pixels, False), True, rois, scale, (height, width), shape).gradient(grad)


def roi_pool(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each bin's largest value and its place in the image. An empty bin has 0 and -1."""
    regions = _Regions(partial(_whole_pixels, True), False, rois, scale, (height, width), input.shape)
    table, result = regions.table(input, rois), input.new_zeros((len(rois), regions.channels, height, width))
    places = _C.full_like(result, -1, dtype=_C.int32)
    for which, rows, weights in regions.chunks(regions.channels + 4):
        largest, tap = table.index_select(0, rows.flatten()).view(*rows.shape, regions.channels).max(1)
        is_empty, pixels = weights[:, :1] == 0, rows % (input.shape[2] * input.shape[3])
        result[which] = regions.by_region(largest.masked_fill(is_empty, 0)).to(input.dtype)
        places[which] = regions.by_region(pixels.int().masked_fill(is_empty, -1).gather(1, tap))
    return result, places


def roi_pool_backward(grad: Tensor, rois: Tensor, places: Tensor, *rest: Any) -> Tensor:
    count, channels, height, width = rest[3:]
    result = upcast(grad[:0]).new_zeros(count * channels * height * width)
    planes = rois[:, :1].long() * channels + _C.arange(channels, device=grad.device)
    step = _VALUES_AT_ONCE // max(grad.shape[1:].numel(), 1) + 1
    for part, own, plane in zip(grad.split(step), places.split(step), planes.split(step), strict=True):
        pixels = plane[..., None, None] * (height * width) + own.clamp(min=0)
        result.index_add_(0, pixels.flatten(), upcast(part).masked_fill(own < 0, 0).flatten())
    return result.view(count, channels, height, width).to(grad.dtype)
