"""Rotation and other affine maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight import _C, nn
from rushlight._C import Tensor
from rushlight.vision import _pillow
from rushlight.vision.transforms import _settings
from rushlight.vision.transforms._settings import Fill, Interpolation, InterpolationMode, Picture, Range
from rushlight.vision.transforms.functional._convert import get_dimensions, get_image_size, is_tensor
from rushlight.vision.transforms.functional._spatial import in_floats, pillow_colour


def _inverse_map(centre: Any, angle: float, shift: Any, scale: float = 1.0, shear: Any = (0.0, 0.0)) -> Any:
    """The 2 by 3 matrix that takes the result's coordinates to the source's."""
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    across, down = (math.tan(math.radians(degrees)) for degrees in shear)
    linear = (
        np.array([[1, across], [0, 1]]) @ np.array([[1, 0], [down, 1]]) @ np.array([[cos, sin], [-sin, cos]]) / scale
    )
    return np.column_stack([linear, (linear * -np.add(centre, shift)).sum(1) + centre])


def _from_middle(img: Tensor, center: Sequence[float] | None) -> Any:
    return np.zeros(2) if center is None else np.subtract(center, np.divide(get_image_size(img), 2))


def _sampled(img: Tensor, matrix: Any, size: Sequence[int], mode: InterpolationMode, fill: Fill) -> Tensor:
    """`matrix` works on coordinates from the middle of each image, and `size` is a width and a height."""
    if mode.value not in ("nearest", "bilinear"):
        raise ValueError(f"a tensor can be warped with nearest or bilinear interpolation, not {mode.value}")
    channels, height, width = get_dimensions(img)
    x, y = np.meshgrid(*(np.arange(length) - (length - 1) / 2 for length in size))
    places = np.stack([x, y, np.ones_like(x)], -1) @ matrix.T / (width / 2, height / 2)

    def sample(batch: Tensor) -> Tensor:
        grid = batch.new_tensor(places).expand(len(batch), -1, -1, -1)
        values = nn.functional.grid_sample(batch, grid, mode.value, align_corners=False)
        if fill is None:
            return values
        covered = nn.functional.grid_sample(_C.ones_like(batch[:1, :1]), grid[:1], mode.value, align_corners=False)
        colour = batch.new_tensor(_settings.per_channel("fill", fill, channels)).view(-1, 1, 1)
        return values * covered + (1 - covered) * colour

    return in_floats(img, sample)


def rotate(
    img: Picture,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Rotates anticlockwise by `angle` degrees about `center`, an (x, y) pair. `expand` enlarges the result to fit."""
    mode = _settings.interpolation_mode(interpolation)
    if not is_tensor(img):
        return img.rotate(angle, _settings.pillow_filter(mode), expand, center, fillcolor=pillow_colour(img, fill))
    matrix, size = _inverse_map(_from_middle(img, center), -angle, (0, 0)), get_image_size(img)
    if expand:
        half = np.divide(size, 2)
        reach, middle = np.abs(matrix[:, :2]) @ half, matrix[:, 2] + half
        # Rounding errors must not add a row.
        size = (np.ceil(middle + reach - 1e-4) - np.floor(middle - reach + 1e-4)).astype(int).tolist()
    return _sampled(img, matrix, size, mode, fill)


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Range,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shears, rotates clockwise and scales about `center`, then translates. Angles are in degrees, pairs are (x, y)."""
    mode, shears = _settings.interpolation_mode(interpolation), _settings.as_list(shear)
    if not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    if len(translate) != 2 or len(shears) not in (1, 2):
        raise ValueError(f"translate must have two values and shear one or two, not {translate} and {shear}")
    # torchvision repeats a list of one shear, but not a bare number.
    shears = [shears[0], shears[-1] if isinstance(shear, Sequence) else 0.0]
    size = get_image_size(img)
    if is_tensor(img):
        return _sampled(img, _inverse_map(_from_middle(img, center), angle, translate, scale, shears), size, mode, fill)
    matrix = _inverse_map(np.divide(size, 2) if center is None else center, angle, translate, scale, shears)
    method, colour = _pillow.require().Transform.AFFINE, pillow_colour(img, fill)
    return img.transform(tuple(size), method, matrix.ravel().tolist(), _settings.pillow_filter(mode), fillcolor=colour)
