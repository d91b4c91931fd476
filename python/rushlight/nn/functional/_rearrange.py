"""Padding, sliding blocks and shuffles: functions that only move values."""

from collections.abc import Sequence
from math import prod

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import arange_like, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import sym_max, sym_min
from rushlight._support.tuples import as_integer

from ._shared import Ints, autocast_up, has_channels_last, per_dimension

__all__ = ["channel_shuffle", "fold", "native_channel_shuffle", "pad", "pixel_shuffle", "pixel_unshuffle", "unfold"]
TOP_LEVEL = ["channel_shuffle", "pixel_shuffle", "pixel_unshuffle"]


def _padded_positions(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """For each index of a padded dimension, the index of the input that it copies."""
    size = input.shape[dim]
    added, cropped = sym_max(before, 0), -sym_min(before, 0)
    kept = size - cropped + sym_min(after, 0)
    # Only circular padding crops first, and wraps what is left.
    widest = {"reflect": size - 1, "circular": kept}.get(mode)
    if widest is not None and sym_max(added, after) > widest:
        raise RuntimeError(f"{mode} padding ({before}, {after}) is too wide for a dimension of size {size}")
    if mode != "circular" and size + before + after < 1:
        raise RuntimeError(f"padding ({before}, {after}) leaves nothing of a dimension of size {size}")
    positions = arange_like(size + before + after, input)
    if mode == "circular":
        return (positions - added) % sym_max(kept, 1) + cropped
    if mode == "replicate":
        return (positions - before).clamp(0, size - 1)
    return size - 1 - (size - 1 - (positions - before).abs()).abs()


@operation()
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Adds `pad = (before, after, ...)` to the last dimensions, last one first. Negative amounts crop.

    `mode` is `"constant"` (with `value`), `"reflect"`, `"replicate"` or `"circular"`.
    """
    if mode == "constant":
        return _C.constant_pad_nd(input, pad, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f'mode must be "constant", "reflect", "replicate" or "circular", not {mode!r}')
    if value:
        raise RuntimeError(f"{mode} padding takes no value, but got {value}")
    rank, odd = divmod(len(pad), 2)
    if odd or rank > input.ndim:
        raise RuntimeError(
            f"the padding {list(pad)} must have a pair of amounts for each of the last dimensions of "
            f"{list(input.shape)}"
        )
    if rank not in (1, 2, 3) or input.ndim - rank not in (1, 2):
        raise NotImplementedError(
            f"{mode} padding applies to the 1 to 3 dimensions after ([batch,] channels), "
            f"not to {rank} of shape {list(input.shape)}"
        )
    if mode != "circular" and 0 in input.shape[-rank - 1 :]:
        raise RuntimeError(f"only the batch dimension may be empty, but the shape is {list(input.shape)}")
    if mode == "replicate" or (mode == "reflect" and rank < 3):
        input = autocast_up(input)
    # An edge's gradient is a sum over its copies.
    result = upcast(input) if input.requires_grad else input
    is_last = has_channels_last(input) and mode != "circular" and rank == input.ndim - 2
    result = result.movedim(1, -1) if is_last else result
    # One pass copies from the positions in whole planes or volumes.
    lengths, positions, step = list[int](), None, 1
    for dim, before, after in zip(range(-1, -rank - 1, -1), pad[::2], pad[1::2], strict=True):
        own = _padded_positions(input, dim, as_integer(before), as_integer(after), mode)
        positions = own if positions is None else positions.add(own.unsqueeze(1), alpha=step).flatten()
        lengths, step = [own.shape[0], *lengths], step * input.shape[dim]
    assert positions is not None
    first = input.ndim - rank - is_last
    result = result.flatten(first, first + rank - 1).index_select(first, positions)
    result = result.view(*result.shape[:first], *lengths, *result.shape[first + 1 :])
    return (result.movedim(-1, 1) if is_last else result).to(input.dtype)


def _blocks(planes: Tensor, kernel_size: Ints, dilation: Ints, stride: Ints) -> Tensor:
    """The sliding blocks of the last two dimensions, as `(..., taps, blocks)`."""
    kernel, gaps = per_dimension("kernel_size", kernel_size, 2, 1), per_dimension("dilation", dilation, 2, 1)
    down, across = per_dimension("stride", stride, 2, 1)
    height, width = ((taps - 1) * gap + 1 for taps, gap in zip(kernel, gaps, strict=True))
    if height > planes.shape[-2] or width > planes.shape[-1]:
        raise RuntimeError(
            f"kernel_size {list(kernel)} with dilation {list(gaps)} exceeds the padded size {list(planes.shape[-2:])}"
        )
    windows = planes.unfold(-2, height, down).unfold(-2, width, across)[..., :: gaps[0], :: gaps[1]]
    *outer, rows, columns, _, _ = windows.shape
    return windows.transpose(-4, -2).transpose(-3, -1).reshape(*outer, prod(kernel), rows * columns)


def _require_images(input: Tensor, rank: int) -> None:
    if input.ndim not in (rank, rank + 1) or 0 in input.shape[-rank:]:
        raise RuntimeError(
            f"expected {rank} (unbatched) or {rank + 1} dimensions, with only the batch possibly empty, "
            f"not shape {list(input.shape)}"
        )


@operation()
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Extracts sliding blocks from images as columns, of shape `([batch,] channels * kernel elements, blocks)`."""
    _require_images(input, 3)
    top, left = per_dimension("padding", padding, 2, 0)
    # A pixel's gradient is a sum over the blocks that hold it.
    padded = _C.constant_pad_nd(upcast(input) if input.requires_grad else input, (left, left, top, top))
    return _blocks(padded, kernel_size, dilation, stride).flatten(-3, -2).to(input.dtype)


@operation()
def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Sums sliding blocks, as `unfold` returns them, into images of `output_size`."""
    _require_images(input, 2)
    top, left = per_dimension("padding", padding, 2, 0)
    height, width = per_dimension("output_size", output_size, 2, 0)
    padded = (height + 2 * top, width + 2 * left)
    pixels = _blocks(arange_like(prod(padded), input).view(padded), kernel_size, dilation, stride)
    (taps, blocks), (*batch, rows, columns) = pixels.shape, input.shape
    if rows % taps or columns != blocks:
        raise RuntimeError(
            f"these settings need a multiple of {taps} rows and {blocks} columns, not shape {list(input.shape)}"
        )
    values = upcast(input).reshape(*batch, rows // taps, taps * blocks)
    planes = _C.zeros((*batch, rows // taps, prod(padded)), dtype=values.dtype, device=input.device)
    planes.scatter_add_(-1, pixels.flatten().expand(values.shape), values)
    return _C.constant_pad_nd(planes.unflatten(-1, padded), (-left, -left, -top, -top)).to(input.dtype)


def _check_shuffle(input: Tensor, name: str, factor: int) -> None:
    if input.ndim < 3:
        raise RuntimeError(f"expected at least 3 dimensions, not shape {list(input.shape)}")
    if factor <= 0:
        raise RuntimeError(f"{name} must be positive, not {factor}")


def _regrouped(
    input: Tensor, parts: Sequence[int], order: Sequence[int], shape: Sequence[int], channel_parts: tuple[int, int]
) -> Tensor:
    """A copy with the last `len(shape)` dimensions split into `parts`, put in `order`, and merged into `shape`.

    `channel_parts` says how many of the first parts make up the channels, before and after.
    """
    outer = input.shape[: input.ndim - len(shape)]
    if has_channels_last(input) and len(outer) == 1:
        before, after = channel_parts
        stored = input.movedim(1, -1).reshape(*outer, *parts[before:], *parts[:before])
        moved = stored.permute(0, *((dim - before) % len(parts) + 1 for dim in (*order[after:], *order[:after])))
        return moved.clone(memory_format=_C.contiguous_format).view(*outer, *shape[1:], shape[0]).movedim(-1, 1)
    moved = input.reshape(prod(outer), *parts).permute(0, *(dim + 1 for dim in order))
    return moved.clone(memory_format=_C.contiguous_format).view(*outer, *shape)


@operation(node="PixelShuffleBackward0")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearranges `(..., C * r², H, W)` into `(..., C, H * r, W * r)`."""
    _check_shuffle(input, "upscale_factor", upscale_factor)
    r, (channels, height, width) = upscale_factor, input.shape[-3:]
    left, rest = divmod(channels, r * r)
    if rest:
        raise RuntimeError(f"{channels} channels are not a multiple of the square of upscale_factor {r}")
    return _regrouped(input, (left, r, r, height, width), (0, 3, 1, 4, 2), (left, height * r, width * r), (3, 1))


@operation()
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearranges `(..., C, H * r, W * r)` into `(..., C * r², H, W)`."""
    _check_shuffle(input, "downscale_factor", downscale_factor)
    r, (channels, height, width) = downscale_factor, input.shape[-3:]
    if height % r or width % r:
        raise RuntimeError(f"height {height} and width {width} must be multiples of downscale_factor {r}")
    rows, columns = height // r, width // r
    return _regrouped(
        input, (channels, rows, r, columns, r), (0, 2, 4, 1, 3), (channels * r * r, rows, columns), (1, 3)
    )


@operation()
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the `groups` equal parts of dimension 1."""
    _check_shuffle(input, "groups", groups)
    _, channels, *plane = input.shape
    if channels % groups:
        raise RuntimeError(f"{channels} channels are not divisible by {groups} groups")
    return _regrouped(input, (groups, channels // groups, prod(plane)), (1, 0, 2), (channels, *plane), (2, 2))


native_channel_shuffle = channel_shuffle
