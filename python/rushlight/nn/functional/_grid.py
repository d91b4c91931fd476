"""Sampling images and volumes at given coordinates."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import accumulation_type, require_float, require_rank, require_same_dtype, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import sym_max
from rushlight._support.frames import warn

from ._shared import along, upcast_float

__all__ = ["affine_grid", "grid_sample"]
TOP_LEVEL = ["grid_sampler", "grid_sampler_2d", "grid_sampler_3d"]

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def _aligns_corners(align_corners: bool | None) -> bool:
    if align_corners is None:
        warn("align_corners was not given, so it defaults to False; code from before 2019 expects True")
    return bool(align_corners)


@operation(autocast="up")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Samples `input`, shaped `(batch, channels, [depth,] height, width)`, at the `(x, y[, z])` points of `grid`.

    Coordinates run from -1 to 1. `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`, and `padding_mode`, which says
    what lies outside, is `"zeros"`, `"border"` or `"reflection"`.
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {list(_MODES)}, not {mode!r}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {list(_PADDING_MODES)}, not {padding_mode!r}")
    require_same_dtype(input, grid)
    aligned = _aligns_corners(align_corners)
    return _C.grid_sample(upcast(input), upcast_float(grid), mode, padding_mode, aligned).to(input.dtype)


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
    """`grid_sample`, with `mode` and `padding_mode` given as integers, in the order in which it lists them."""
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
