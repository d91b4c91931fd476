"""Reading the transforms' settings, which come in many forms."""

import numbers
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from rushlight._support.tuples import as_integer

# A Pillow image, or a tensor whose last dimensions are channels, height and width.
Picture: TypeAlias = Any
Sizes: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float] | None
Range: TypeAlias = float | Sequence[float]

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class InterpolationMode(Enum):
    """How pixels are resampled. Tensors support the first four."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation: TypeAlias = InterpolationMode | int

# In the order of Pillow's constants.
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def interpolation_mode(mode: Interpolation) -> InterpolationMode:
    if isinstance(mode, InterpolationMode):
        return mode
    if isinstance(mode, int) and 0 <= mode < len(_PILLOW_FILTERS):
        return InterpolationMode(_PILLOW_FILTERS[mode])
    raise TypeError(f"interpolation must be an InterpolationMode or one of Pillow's constants, not {mode!r}")


def pillow_filter(mode: InterpolationMode) -> int:
    return _PILLOW_FILTERS.index(mode.value.removesuffix("-exact"))


def as_list(values: Any) -> list[Any]:
    """One number or several, also from an array or a tensor."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Sequence) else [values]


def whole_numbers(name: str, values: Any, counts: tuple[int, ...]) -> list[int]:
    try:
        listed = [as_integer(value) for value in as_list(values)]
    except TypeError:
        raise TypeError(f"{name} must be an integer or a sequence of integers, not {values!r}") from None
    if len(listed) not in counts:
        raise ValueError(f"{name} must have {' or '.join(map(str, counts))} values, not {len(listed)}")
    return listed


def height_and_width(size: Sizes) -> tuple[int, int]:
    listed = whole_numbers("size", int(size) if isinstance(size, float | np.floating) else size, (1, 2))
    if any(length < 1 for length in listed):
        raise ValueError(f"size must be positive, not {size}")
    return listed[0], listed[-1]


def resize_target(size: Sizes, max_size: int | None) -> list[int]:
    """The shorter side, or the height and the width."""
    listed = whole_numbers("size", size, (1, 2))
    height_and_width(listed)
    if max_size is not None and len(listed) == 2:
        raise ValueError(
            "max_size can be given only with a single size for the shorter side, not with a height and a width"
        )
    if max_size is not None and max_size <= listed[0]:
        raise ValueError(f"max_size ({max_size}) must be greater than size ({size})")
    return listed


def sides(padding: Sizes, padding_mode: str) -> list[int]:
    """Left, top, right and bottom."""
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {', '.join(PADDING_MODES)}, not {padding_mode!r}")
    listed = whole_numbers("padding", padding, (1, 2, 4))
    return listed * (4 // len(listed))


def per_channel(name: str, values: Any, channels: int) -> list[Any]:
    listed = as_list(0 if values is None else values)
    if not all(isinstance(value, numbers.Real) for value in listed):
        raise TypeError(f"{name} must be a number or a sequence of numbers, not {values!r}")
    if len(listed) not in (1, channels):
        raise ValueError(f"{name} has {len(listed)} values, but the image has {channels} channels")
    return listed * (channels // len(listed))


def bounds(name: str, values: Range, least: float = -float("inf"), most: float = float("inf")) -> tuple[float, float]:
    """The ends of a range to draw from."""
    listed = as_list(values)
    if len(listed) != 2 or not least <= listed[0] <= listed[1] <= most:
        raise ValueError(f"{name} must be a pair (low, high) with {least} <= low <= high <= {most}, not {values!r}")
    return float(listed[0]), float(listed[1])


def angles(name: str, degrees: Range) -> list[float]:
    """A range, or one number for as much either way."""
    listed = as_list(degrees)
    return list(bounds(name, [-listed[0], listed[0]] if len(listed) == 1 else listed))
