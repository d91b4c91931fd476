"""Resizing, cropping, padding and flips."""

from collections.abc import Callable
from math import trunc
from typing import Any

import numpy as np

from rushlight import _C, nn
from rushlight._C import Tensor
from rushlight._ops._sizes import always_equal, example_size, is_symbol, one_if_positive, sym_max, sym_min
from rushlight.vision import _pillow
from rushlight.vision.transforms import _settings
from rushlight.vision.transforms._settings import Fill, Interpolation, InterpolationMode, Picture, Sizes
from rushlight.vision.transforms.functional._convert import brightest, get_dimensions, is_tensor


def in_floats(img: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of float batches to any images, and rounds back to their dtype."""
    batch = img.reshape(-1, *get_dimensions(img))
    result = change(batch if img.dtype in (_C.float32, _C.float64) else batch.float())
    # As in torchvision, a mask is true wherever any true pixel has a share.
    if not img.is_floating_point() and img.dtype != _C.bool:
        result = result.round().clamp(0, brightest(img.dtype)) if not img.dtype.is_signed else result.round()
    return result.to(img.dtype).reshape(*img.shape[:-2], *result.shape[-2:])


def pillow_colour(img: Picture, fill: Fill) -> Any:
    values = _settings.per_channel("fill", fill, len(img.getbands()))
    values = values if img.mode == "F" else [int(value) for value in values]
    return values[0] if len(values) == 1 else tuple(values)


def resize(
    img: Picture,
    size: Sizes,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Resizes to `(height, width)`. One number sets the shorter side, and `max_size` then limits the longer side."""
    mode, target = _settings.interpolation_mode(interpolation), _settings.resize_target(size, max_size)
    _, height, width = get_dimensions(img)
    if len(target) == 1:
        short, long = target[0], trunc(target[0] * sym_max(height, width) / sym_min(height, width))
        if max_size is not None:
            short, long = sym_min(short, trunc(max_size * short / long)), sym_min(long, max_size)
        excess = (long - short) * one_if_positive(width - height)
        target = [long - excess, short + excess]
    if always_equal(target[0], height) and always_equal(target[1], width):
        return img
    if not is_tensor(img):
        return img.resize((target[1], target[0]), _settings.pillow_filter(mode))
    smooth = bool(antialias) and mode.value in ("bilinear", "bicubic")
    return in_floats(img, lambda batch: nn.functional.interpolate(batch, target, mode=mode.value, antialias=smooth))


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle, with zeros where it lies outside the image."""
    bottom, right = top + height, left + width
    if not is_tensor(img):
        return img.crop((left, top, right, bottom))
    inside = img[..., sym_max(top, 0) : sym_max(bottom, 0), sym_max(left, 0) : sym_max(right, 0)]
    rows, columns = inside.shape[-2:]
    # The caller may write through this view, so a trace that took it must refuse to pad.
    if example_size(rows * columns) == example_size(height * width) and (rows, columns) == (height, width):
        return inside
    above, before = sym_min(sym_max(-top, 0), height), sym_min(sym_max(-left, 0), width)
    return nn.functional.pad(inside, [before, width - columns - before, above, height - rows - above])


def _sources(size: int, before: int, after: int, mode: str, device: _C.device | str) -> Tensor:
    """The index that each place of a padded dimension copies."""
    places = _C.arange(-before, size + after, device=device)
    if mode == "edge":
        return places.clamp(0, size - 1)
    period = 2 * size if mode == "symmetric" else sym_max(2 * size - 2, 1)
    places = places % period
    return places.minimum(period - (mode == "symmetric") - places)


def pad(img: Picture, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Adds a border: one width for all sides, two for left-right and top-bottom, or left, top, right and bottom.

    The modes are `"constant"`, `"edge"`, `"reflect"` and `"symmetric"`. A negative width crops.
    """
    sides = _settings.sides(padding, padding_mode)
    channels, height, width = get_dimensions(img)
    if any(is_symbol(side) or side < 0 for side in sides):
        left, top, right, bottom = (sym_max(-side, 0) for side in sides)
        height, width = height - top - bottom, width - left - right
        img, sides = crop(img, top, left, height, width), [sym_max(side, 0) for side in sides]
    left, top, right, bottom = sides
    size = (left + width + right, top + height + bottom)
    if padding_mode == "constant" and is_tensor(img):
        result = img.new_empty((*img.shape[:-2], size[1], size[0]))
        colour = img.new_tensor(_settings.per_channel("fill", fill, channels))
        result[...] = colour.view(-1, 1, 1) if img.ndim > 2 else colour
        result[..., top : top + height, left : left + width] = img
        return result
    if is_tensor(img):
        img = img.index_select(-2, _sources(height, top, bottom, padding_mode, img.device))
        return img.index_select(-1, _sources(width, left, right, padding_mode, img.device))
    if padding_mode == "constant":
        padded = _pillow.require().new(img.mode, size, pillow_colour(img, fill))
        padded.paste(img, (left, top))
    else:
        # Not `np.pad`: before NumPy 2, it mirrors wrongly where the border is wider than the image.
        rows = _sources(height, top, bottom, padding_mode, "cpu").numpy()
        columns = _sources(width, left, right, padding_mode, "cpu").numpy()
        pixels = np.asarray(img)[rows][:, columns].tobytes()
        padded = _pillow.require().frombytes(img.mode, size, pixels, "raw", "1;8" if img.mode == "1" else img.mode)
    if img.mode in ("P", "PA"):
        padded.putpalette(img.getpalette())
    return padded


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    """Crops the centre of the image, padded with zeros if it is too small."""
    height, width = _settings.height_and_width(output_size)
    spares = (have - want for have, want in zip(get_dimensions(img)[1:], (height, width), strict=True))
    top, left = (round(sym_max(spare, 0) / 2) - sym_max(-spare, 0) // 2 for spare in spares)
    return crop(img, top, left, height, width)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    """Flips horizontally."""
    return img.flip(-1) if is_tensor(img) else img.transpose(_pillow.require().Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Picture) -> Picture:
    """Flips vertically."""
    return img.flip(-2) if is_tensor(img) else img.transpose(_pillow.require().Transpose.FLIP_TOP_BOTTOM)


def spare_room(img: Picture, size: Sizes) -> tuple[int, int]:
    """How many rows and columns a crop leaves over."""
    want, have = _settings.height_and_width(size), tuple(get_dimensions(img)[1:])
    if want[0] > have[0] or want[1] > have[1]:
        raise ValueError(f"a crop of size {want} is larger than the image, of size {have}")
    return have[0] - want[0], have[1] - want[1]


def five_crop(img: Picture, size: Sizes) -> tuple[Picture, ...]:
    """The top left, top right, bottom left and bottom right corners, and the middle."""
    (rows, columns), size = spare_room(img, size), _settings.height_and_width(size)
    return *(crop(img, top, left, *size) for top in (0, rows) for left in (0, columns)), center_crop(img, size)


def ten_crop(img: Picture, size: Sizes, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False) -> Tensor:
    """Sets `h` rows from `i` and `w` columns from `j` of a tensor to `v`."""
    if not is_tensor(img):
        raise TypeError("erase takes a tensor, as ToTensor returns, not a Pillow image")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
