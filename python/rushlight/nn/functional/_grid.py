"""Sampling images and volumes at given coordinates."""

from collections.abc import Sequence
from functools import partial
from math import inf, prod

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import accumulation_type, require_float, require_rank, require_same_dtype, widened
from rushlight._ops._define import operation
from rushlight._ops._derivatives import in_blocks
from rushlight._ops._sizes import sym_max

from ._interpolate import taps_around
from ._shared import along, warn_caller, wide_float

__all__ = ["affine_grid", "grid_sample"]
TOP_LEVEL = ["grid_sampler", "grid_sampler_2d", "grid_sampler_3d"]

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def _aligns_corners(align_corners: bool | None) -> bool:
    if align_corners is None:
        warn_caller("align_corners was not given and is taken to be False; code from before 2019 expects True")
    return bool(align_corners)


def _brought_inside(positions: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return positions
    if padding_mode == "reflection":
        edge, span = (0.0, sym_max(size - 1, 1)) if align_corners else (-0.5, size)
        phase = (positions - edge).abs().fmod(2 * span)
        positions = where(phase > span, 2 * span - phase, phase) + edge
    # Unlike a clamp, this sends NaN to the first pixel.
    return where(positions > 0, where(positions < size - 1, positions, size - 1), 0)


def _taps(coordinates: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The pixels along one dimension that each coordinate reads, and their weights."""
    positions = (coordinates + 1) * ((size - 1) / 2) if align_corners else (coordinates + 1) * (size / 2) - 0.5
    if mode == "bicubic":
        pixels, weights = taps_around(positions, cubic=True)
        return _brought_inside(pixels, size, padding_mode, align_corners), weights
    positions = _brought_inside(positions, size, padding_mode, align_corners)
    if mode == "bilinear":
        return taps_around(positions, cubic=False)
    # Always 1, but it keeps the grid in the graph, with a gradient of 0.
    weights = where(positions < -inf, positions, 1)
    return positions.detach().round().unsqueeze(0), weights.unsqueeze(0)


def _read_planes(
    sizes: Sequence[int], mode: str, padding_mode: str, align_corners: bool, points: Tensor, planes: Tensor
) -> Tensor:
    """Reads `(batch, channels, 1 + pixels)` at `(batch, coordinates, points)`."""
    # Every combination of each dimension's taps, along the first dimension. Those outside get a negative offset.
    offsets = _C.zeros((1, 1, 1), dtype=_C.int64, device=planes.device)
    weights = None
    for dim, size in enumerate(sizes):
        pixels, shares = _taps(points[:, -1 - dim], size, mode, padding_mode, align_corners)
        inside = (pixels >= 0) & (pixels < size)
        steps = where(inside, where(inside, pixels, 0).to(_C.int64), -prod(sizes))
        offsets = (offsets.unsqueeze(1) * size + steps).clamp(min=-1).flatten(0, 1)
        weights = shares if weights is None else (weights.unsqueeze(1) * shares).flatten(0, 1)
    assert weights is not None

    batch, channels, taps, count = planes.shape[0], planes.shape[1], offsets.shape[0], points.shape[2]
    index = (offsets + 1).transpose(0, 1).reshape(batch, 1, taps * count).expand(-1, channels, -1)
    values = planes.gather(2, index).view(batch, channels, taps, count)
    return (values * weights.transpose(0, 1).unsqueeze(1)).sum(2)


@operation(autocast="up")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads `input`, shaped `(batch, channels, [depth,] height, width)`, at the `(x, y[, z])` points of `grid`.

    Coordinates run from -1 to 1. `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`, and `padding_mode`, which says
    what lies outside, is `"zeros"`, `"border"` or `"reflection"`.
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {list(_MODES)}, not {mode!r}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {list(_PADDING_MODES)}, not {padding_mode!r}")
    rank = input.ndim - 2
    if rank not in (2, 3) or (mode == "bicubic" and rank == 3) or 0 in input.shape[2:]:
        raise RuntimeError(f"mode {mode!r} cannot sample an input of shape {list(input.shape)}")
    batch, channels, *sizes = input.shape
    if grid.ndim != input.ndim or (grid.shape[0], grid.shape[-1]) != (batch, rank):
        raise RuntimeError(
            f"an input of shape {list(input.shape)} needs a {input.ndim}-d grid of shape [{batch}, ..., {rank}], "
            f"not {list(grid.shape)}"
        )
    require_same_dtype(input, grid)
    aligned = _aligns_corners(align_corners)
    taps = {"nearest": 1, "bilinear": 2, "bicubic": 4}[mode] ** rank
    # For each tap of a point: the channels' values, and a little for its place and weight.
    cost = taps * (channels + 2)

    def sample(images: Tensor, points: Tensor) -> Tensor:
        # A zero in front of each plane stands for all that lies outside.
        planes = _C.constant_pad_nd(images.flatten(2), (1, 0))
        read = partial(_read_planes, sizes, mode, padding_mode, aligned)
        return in_blocks(read, [points], [planes], 2, images.shape[0] * cost)

    points = wide_float(grid).flatten(1, -2).transpose(1, 2)
    result = in_blocks(sample, [widened(input), points], [], 0, points.shape[2] * cost + prod(input.shape[1:]))
    return result.reshape(batch, channels, *grid.shape[1:-1]).to(input.dtype)


@operation()
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta`, giving an output of shape `size`."""
    require_float(theta, ValueError)
    if len(size) not in (4, 5):
        raise NotImplementedError(f"size must be (batch, channels, [depth,] height, width), not {list(size)}")
    batch, _, *lengths = size
    rank = len(lengths)
    if theta.shape[1:] != (rank, rank + 1):
        raise ValueError(f"size {list(size)} needs {rank} by {rank + 1} matrices, not shape {list(theta.shape)}")
    if any(length <= 0 for length in size):
        raise ValueError(f"every size must be positive, not {list(size)}")
    if theta.shape[0] != batch:
        raise RuntimeError(f"a batch of {batch} needs as many matrices, not {theta.shape[0]}")
    aligned = _aligns_corners(align_corners)
    dtype = accumulation_type(theta.dtype)
    axes = [_C.ones(lengths, dtype=dtype, device=theta.device)]
    for dim, length in enumerate(lengths):
        centred = _C.arange(1 - length, length, 2, dtype=dtype, device=theta.device)
        axes.append(along(centred / sym_max(length - aligned, 1), dim, rank).expand(lengths))
    points = _C.stack(axes[::-1], -1).view(-1, rank + 1).to(theta.dtype)
    return (points @ theta.transpose(1, 2)).unflatten(1, lengths).contiguous()


@operation()
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with each of its two modes given by its place in the list there, from 0."""
    if interpolation_mode not in range(len(_MODES)) or padding_mode not in range(len(_PADDING_MODES)):
        raise RuntimeError(f"the modes must be 0, 1 or 2, not {interpolation_mode} and {padding_mode}")
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDING_MODES[padding_mode], align_corners)


@operation()
def grid_sampler_2d(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sampler` for a batch of images."""
    require_rank("the input", input, 4)
    return grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)


@operation()
def grid_sampler_3d(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sampler` for a batch of volumes."""
    require_rank("the input", input, 5)
    return grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)
