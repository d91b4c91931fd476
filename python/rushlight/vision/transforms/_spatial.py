"""Transforms that move pixels."""

import math
from collections.abc import Sequence

from rushlight.vision.transforms import _settings
from rushlight.vision.transforms import functional as F
from rushlight.vision.transforms._base import Steps, Transform, below, happens, native_colour, random_sides, uniform
from rushlight.vision.transforms._settings import Fill, Interpolation, InterpolationMode, Picture, Range, Sizes
from rushlight.vision.transforms.functional._spatial import spare_room


class Resize(Transform):
    """Resizes to `(height, width)`. One number sets the shorter side, and `max_size` then limits the longer side."""

    _shown = "size interpolation max_size antialias"

    def __init__(
        self,
        size: Sizes,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        _settings.resize_target(size, max_size)
        self.size, self.max_size, self.antialias = size, max_size, antialias
        self.interpolation = _settings.interpolation_mode(interpolation)

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)

    def _steps(self, channels: int) -> Steps:
        size, mode = _settings.resize_target(self.size, self.max_size), self.interpolation.value
        return [("resize", (size, mode)) if len(size) == 2 else ("resize_shorter", (size[0], self.max_size, mode))]


class _Sized(Transform):
    _shown = "size"

    def __init__(self, size: Sizes) -> None:
        super().__init__()
        self.size = _settings.height_and_width(size)


class CenterCrop(_Sized):
    """Crops the centre of the image, padded with zeros if it is too small."""

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)

    def _steps(self, channels: int) -> Steps:
        return [("center_crop", (self.size,))]


class FiveCrop(_Sized):
    """Crops the four corners and the centre, as a tuple."""

    def forward(self, img: Picture) -> tuple[Picture, ...]:
        return F.five_crop(img, self.size)


class TenCrop(_Sized):
    """Crops the four corners and the centre of the image and of its flipped copy, as a tuple."""

    _shown = "size vertical_flip"

    def __init__(self, size: Sizes, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def forward(self, img: Picture) -> tuple[Picture, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


class Pad(Transform):
    """Adds a border, as `functional.pad` does."""

    _shown = "padding fill padding_mode"

    def __init__(self, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        _settings.sides(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)

    def _steps(self, channels: int) -> Steps:
        border = self.padding_mode, native_colour(self.fill, channels)
        return [("pad", (_settings.sides(self.padding, self.padding_mode), border))]


class RandomCrop(_Sized):
    """A crop at a random place, after `padding`. With `pad_if_needed`, an image that is too small is padded further."""

    _shown = "size padding"

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size)
        _settings.sides(0 if padding is None else padding, padding_mode)
        self.padding, self.pad_if_needed, self.fill, self.padding_mode = padding, pad_if_needed, fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: Sizes) -> tuple[int, int, int, int]:
        """Draws a crop's top and left, and returns them with its height and width."""
        rows, columns = spare_room(img, output_size)
        top, left = (below(rows + 1), below(columns + 1)) if rows or columns else (0, 0)
        return top, left, *_settings.height_and_width(output_size)

    def forward(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = [max(want - have, 0) for want, have in zip(self.size[::-1], F.get_image_size(img), strict=True)]
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))

    def _steps(self, channels: int) -> Steps:
        border = self.padding_mode, native_colour(self.fill, channels)
        padding: Steps = [] if self.padding is None else [("pad", (_settings.sides(self.padding, border[0]), border))]
        return [*(padding or ()), ("random_crop", (self.size, border if self.pad_if_needed else None))]


class RandomResizedCrop(_Sized):
    """A random crop, resized. Its fraction of the area is drawn from `scale`, and its aspect ratio from `ratio`."""

    _shown = "size scale ratio interpolation antialias"

    def __init__(
        self,
        size: Sizes,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size)
        self.scale, self.ratio = _settings.bounds("scale", scale, 0), _settings.bounds("ratio", ratio, 1e-9, 1e9)
        self.interpolation, self.antialias = _settings.interpolation_mode(interpolation), antialias

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Draws a crop's top, left, height and width. If ten draws do not fit, it falls back to a centre crop."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            width, height = random_sides(rows * columns, scale, ratio)
            if 0 < width <= columns and 0 < height <= rows:
                return below(rows - height + 1), below(columns - width + 1), height, width
        height = max(round(columns / ratio[0]), 1) if columns / rows < ratio[0] else rows
        width = max(round(rows * ratio[1]), 1) if columns / rows > ratio[1] else columns
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Picture) -> Picture:
        region = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *region, self.size, self.interpolation, self.antialias)

    def _steps(self, channels: int) -> Steps:
        return [("random_resized_crop", (self.size, self.scale, self.ratio, self.interpolation.value))]


class Sometimes(Transform):
    _shown = "p"

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if math.isnan(p):
            raise ValueError("p must be a probability, not NaN")
        self.p = p


class RandomHorizontalFlip(Sometimes):
    """Flips horizontally with probability `p`."""

    def forward(self, img: Picture) -> Picture:
        return F.hflip(img) if happens(self.p) else img

    def _steps(self, channels: int) -> Steps:
        return [("hflip", (self.p,))]


class RandomVerticalFlip(Sometimes):
    """Flips vertically with probability `p`."""

    def forward(self, img: Picture) -> Picture:
        return F.vflip(img) if happens(self.p) else img

    def _steps(self, channels: int) -> Steps:
        return [("vflip", (self.p,))]


class RandomRotation(Transform):
    """Rotates by an angle drawn from `degrees`: a range, or one number `d` for the range from `-d` to `d`."""

    _shown = "degrees interpolation expand fill"

    def __init__(
        self,
        degrees: Range,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.expand, self.center = _settings.angles("degrees", degrees), expand, center
        self.interpolation, self.fill = _settings.interpolation_mode(interpolation), 0 if fill is None else fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """Draws an angle."""
        return uniform(*degrees)

    def forward(self, img: Picture) -> Picture:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)

    def _steps(self, channels: int) -> Steps:
        mode = self.interpolation.value
        if self.center is not None or mode not in ("nearest", "bilinear", "bicubic"):
            return None
        return [("random_rotation", (self.degrees, mode, bool(self.expand), native_colour(self.fill, channels)))]


class RandomAffine(Transform):
    """A random rotation, translation (as fractions of the width and height), scaling and shear (in x, or x and y)."""

    _shown = "degrees translate scale shear"

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and (len(translate) != 2 or not all(0 <= part <= 1 for part in translate)):
            raise ValueError(f"translate must be two fractions from 0 to 1, not {translate}")
        self.degrees, self.translate, self.center = _settings.angles("degrees", degrees), translate, center
        self.scale = None if scale is None else _settings.bounds("scale", scale, 0)
        shears = [] if shear is None else _settings.as_list(shear)
        ranges = [_settings.angles("shear", part) for part in (shears[:2], shears[2:]) if part]
        self.shear = [end for ends in ranges for end in ends] or None
        self.interpolation, self.fill = _settings.interpolation_mode(interpolation), 0 if fill is None else fill

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, ...]]:
        """Draws the angle, shift, scale and shears for `functional.affine`."""
        angle = uniform(*degrees)
        reaches = [part * length for part, length in zip(translate or (), img_size, strict=False)]
        shift = tuple(round(uniform(-reach, reach)) for reach in reaches) or (0, 0)
        scale = uniform(*scale_ranges) if scale_ranges else 1.0
        shears = shears or ()
        return angle, shift, scale, tuple(uniform(*ends) if ends else 0.0 for ends in (shears[:2], shears[2:]))

    def forward(self, img: Picture) -> Picture:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)
