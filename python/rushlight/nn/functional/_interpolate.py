"""Resizing, one dimension at a time: each output is a weighted sum of a few inputs, its taps."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, pi, prod, trunc
from typing import Any

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import arange_like, require_float, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import (
    always_equal,
    example_size,
    is_symbol,
    one_if_equal,
    one_if_positive,
    sym_max,
    sym_min,
)
from rushlight._support.frames import warn
from rushlight._support.tuples import as_integer

from ._shared import Ints, has_channels_last

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors = float | Sequence[float]
# A dimension, its new size, and its scale factor if one was given.
_Change = tuple[int, int, float | None]

_ANY_RANK = ("nearest", "nearest-exact", "area")
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


def _cubic_near(distance: Tensor, a: float) -> Tensor:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor, a: float) -> Tensor:
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _taps_around(positions: Tensor, cubic: bool) -> tuple[Tensor, Tensor]:
    """The whole-numbered neighbours of positions and their weights, stacked along a new first dimension."""
    low = positions.detach().floor()
    past = positions - low
    short = 1 - past
    if not cubic:
        return _C.stack([low, low + 1]), _C.stack([short, past])
    a = -0.75
    weights = [_cubic_far(past + 1, a), _cubic_near(past, a), _cubic_near(short, a), _cubic_far(short + 1, a)]
    return _C.stack([low - 1, low, low + 1, low + 2]), _C.stack(weights)


def _lanczos(distance: Tensor) -> Tensor:
    angle = distance * pi
    return where(distance == 0, 1, 3 * angle.sin() * (angle / 3).sin() / (angle * angle))


# For each antialiasing mode: how far its filter reaches, and its weight at a distance within that reach.
_FILTERS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, lambda distance: where(distance < 1, _cubic_near(distance, -0.5), _cubic_far(distance, -0.5))),
    "lanczos": (3, _lanczos),
}


def _smoothing_taps(centres: Tensor, step: float, size: int, mode: str) -> tuple[Tensor, Tensor]:
    """The taps of a filter that is stretched when shrinking, so that every input counts."""
    radius, weight_at = _FILTERS[mode]
    stretch = sym_max(step, 1.0)
    reach = radius * stretch
    first = (centres - reach + 0.5).floor().clamp(min=0)
    last = (centres + reach - 0.5).floor().clamp(max=size - 1)
    taps = first + arange_like(sym_min(ceil(2 * reach) + 1, size), centres).unsqueeze(1)
    distances = (taps + 0.5 - centres).abs() / stretch
    weights = where((taps <= last) & (distances < radius), weight_at(distances), 0)
    total = weights.sum(0)
    return taps.minimum(last), weights / where(total == 0, 1, total)


def _weighted_taps(
    x: Tensor, dim: int, length: int, factor: float | None, mode: str, align_corners: bool, antialias: bool
) -> tuple[Tensor, Tensor]:
    size = x.shape[dim]
    step = size / length if factor is None else 1 / factor
    if align_corners:
        step = (size - 1) * one_if_positive(length - 1) / sym_max(length - 1, 1)
    # The taps follow from the sizes alone, so they are made on the CPU, where `resample` reads them.
    places = _C.arange(length, dtype=_C.float32 if x.dtype == _C.uint8 else x.dtype, device="cpu")
    if antialias:
        taps, weights = _smoothing_taps((places + 0.5) * step, step, size, mode)
    else:
        positions = places * step if align_corners else (places + 0.5) * step - 0.5
        taps, weights = _taps_around(positions if mode == "bicubic" else positions.clamp(min=0), mode == "bicubic")
    return taps.to(_C.int64).clamp(0, size - 1), weights


def _nearest_taps(x: Tensor, dim: int, length: int, factor: float | None, exact: bool, small: int) -> Tensor:
    """The input that each output copies. Rounding decides ties, so it follows PyTorch's on the CPU, step by step.

    PyTorch rounds in another way for an image whose output is `small`, which is 1 or 0.
    """
    size = x.shape[dim]
    step = size / length if factor is None else 1 / factor
    if factor is not None and not exact and (is_symbol(factor) or factor % 1):
        same, doubled = small * one_if_equal(length, size), small * one_if_equal(length, 2 * size)
        step = step * (1 - same - doubled) + same + doubled / 2
    places = _C.arange(length, dtype=_C.float32, device="cpu")
    if exact:
        places = places + 0.5
    positions = places * step
    if (exact or x.dtype == _C.float64) and not always_equal(small, 1):
        if x.dtype == _C.float64:
            large = (places.double() * step).float()
        else:  # a fused multiply-add
            large = (places.double() * _C.full((), step, dtype=_C.float32, device="cpu") - 0.5).float() + 0.5
        positions = positions * small + large * (1 - small) if is_symbol(small) else large
    return positions.to(_C.int64).clamp(max=size - 1)


def _copy_nearest(input: Tensor, changing: list[_Change], lengths: list[int], exact: bool) -> Tensor:
    small = one_if_positive(129 - sum(lengths)) if len(lengths) == 2 else 0
    if input.requires_grad:
        dims = [dim for dim, _, _ in changing]
        rows = [_nearest_taps(input, *change, exact, small).unsqueeze(0) for change in changing]
        ones = [_C.ones_like(row, dtype=_C.float32) for row in rows]
        return _C.resample_dims(upcast(input), dims, rows, ones, False).to(input.dtype)
    # The last dimension is the dearest to resize, so its turn comes when the tensor is smallest.
    shrinks = example_size(prod(lengths)) < example_size(prod(input.shape[2:]))
    is_last = has_channels_last(input)
    result = input.movedim(1, -1) if is_last else input
    for dim, length, factor in changing if shrinks else reversed(changing):
        taps_of_dim = _nearest_taps(input, dim, length, factor, exact, small)
        result = result.index_select(dim - is_last, taps_of_dim.to(input.device))
    return result.movedim(-1, 1) if is_last else result


def _for_each(name: str, setting: Any, input: Tensor) -> list[Any]:
    values = list(setting) if isinstance(setting, Sequence) else [setting] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(f"{name} {values} must have one entry for each spatial size of shape {list(input.shape)}")
    return values


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    rank = input.ndim - 2
    if mode in _ANY_RANK and align_corners is not None:
        raise ValueError(f"align_corners does not apply to mode {mode!r}")
    if antialias and (mode not in _FILTERS or rank != 2):
        raise ValueError(f"antialias needs a 4-d input and a mode of {list(_FILTERS)}, not {input.ndim}-d and {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("mode 'lanczos' needs antialias=True, and does not support align_corners=True")
    if mode not in _ANY_RANK and mode not in _RANKS:
        raise NotImplementedError(f"mode must be one of {[*_ANY_RANK, *_RANKS]}, not {mode!r}")
    if rank not in (1, 2, 3) or _RANKS.get(mode, rank) != rank:
        needed = _RANKS[mode] + 2 if mode in _RANKS else "3 to 5"
        raise NotImplementedError(f"mode {mode!r} needs {needed} dimensions, not shape {list(input.shape)}")
    if input.dtype != _C.uint8 or mode == "area":
        require_float(input)


@operation()
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after `(batch, channels)`, to `size` or by `scale_factor`.

    `mode` is `"nearest"`, `"nearest-exact"`, `"area"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"` or
    `"lanczos"`. `align_corners` lines up the centres of the corner pixels instead of their outer edges. `antialias`
    widens the filter when shrinking, as Pillow does. `recompute_scale_factor` samples by the ratio of the two sizes
    instead of by the factor given.
    """
    _check_mode(input, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError("exactly one of size and scale_factor must be given")
    factors: Sequence[float | None] = [None] * (input.ndim - 2)
    if size is not None:
        if recompute_scale_factor:
            raise ValueError("recompute_scale_factor does not apply when size is given")
        lengths = [as_integer(length) for length in _for_each("size", size, input)]
    else:
        given = [n if is_symbol(n) else float(n) for n in _for_each("scale_factor", scale_factor, input)]
        lengths = [trunc(length * factor) for length, factor in zip(input.shape[2:], given, strict=True)]
        factors = factors if recompute_scale_factor else given
    if mode == "area":
        return (_C.adaptive_avg_pool1d, _C.adaptive_avg_pool2d, _C.adaptive_avg_pool3d)[input.ndim - 3](input, lengths)
    if prod(input.shape[1:]) == 0 or reduce(sym_min, lengths) <= 0:
        raise RuntimeError(f"only the batch may be empty, but shape {list(input.shape)} would be resized to {lengths}")

    # These modes leave a dimension alone when its size stays, whatever the factor.
    skip_equal = antialias or mode.endswith("linear") or factors[0] is None
    changing = [
        (dim, length, factor)
        for dim, (length, factor) in enumerate(zip(lengths, factors, strict=True), 2)
        if not (always_equal(length, input.shape[dim]) if skip_equal else always_equal(factor or 0, 1))
    ]
    if not changing:
        return input.clone()
    if mode.startswith("nearest"):
        return _copy_nearest(input, changing, lengths, mode == "nearest-exact")
    x = upcast(input)
    taps, weights = zip(
        *(_weighted_taps(x, *change, mode, bool(align_corners), antialias) for change in changing), strict=True
    )
    return _C.resample_dims(x, [dim for dim, _, _ in changing], taps, weights, skip_equal).to(input.dtype)


@operation()
def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """A deprecated name for `interpolate`."""
    warn("the upsample functions are deprecated: use interpolate")
    return interpolate(input, size, scale_factor, mode, align_corners)


@operation()
def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Factors | None = None) -> Tensor:
    """A deprecated name for `interpolate` in mode `"nearest"`."""
    return upsample(input, size, scale_factor)


@operation()
def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Factors | None = None) -> Tensor:
    """A deprecated name for `interpolate` in mode `"bilinear"`, with aligned corners."""
    return upsample(input, size, scale_factor, "bilinear", True)
