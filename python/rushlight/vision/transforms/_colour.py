"""Transforms that change pixels where they are."""

import math
from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.vision.transforms import _settings
from rushlight.vision.transforms import functional as F
from rushlight.vision.transforms._base import Steps, Transform, below, happens, random_sides, uniform
from rushlight.vision.transforms._settings import Picture, Range, Sizes
from rushlight.vision.transforms._spatial import Sometimes

_Bounds = Sequence[float] | None


def _around(name: str, spread: Range, neutral: float, least: float, most: float) -> _Bounds:
    """The range to draw from, or None if that would change nothing."""
    ends = _settings.as_list(spread)
    if len(ends) == 1:
        ends = [max(neutral - ends[0], 0) if least == 0 else neutral - ends[0], neutral + ends[0]]
    low, high = _settings.bounds(name, ends, least, most)
    return None if low == high == neutral else (low, high)


class ColorJitter(Transform):
    """Randomly changes brightness, contrast, saturation and hue, in random order.

    Each argument is a range of factors, or the largest change in either direction.
    """

    _shown = "brightness contrast saturation hue"

    def __init__(self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0) -> None:
        super().__init__()
        self.brightness = _around("brightness", brightness, 1, 0, math.inf)
        self.contrast = _around("contrast", contrast, 1, 0, math.inf)
        self.saturation = _around("saturation", saturation, 1, 0, math.inf)
        self.hue = _around("hue", hue, 0, -0.5, 0.5)

    @staticmethod
    def get_params(brightness: _Bounds, contrast: _Bounds, saturation: _Bounds, hue: _Bounds) -> tuple[Any, ...]:
        """Draws the order, and then a factor for each range that is not None."""
        order = _C.randperm(4, device="cpu")
        return order, *(None if ends is None else uniform(*ends) for ends in (brightness, contrast, saturation, hue))

    def forward(self, img: Picture) -> Picture:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        adjustments = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        for which in order.tolist():
            if factors[which] is not None:
                img = adjustments[which](img, factors[which])
        return img

    def _steps(self, channels: int) -> Steps:
        return [("color_jitter", (self.brightness, self.contrast, self.saturation, self.hue))]


class Grayscale(Transform):
    """Converts to grayscale, in one channel or in three equal ones."""

    _shown = "num_output_channels"

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)

    def _steps(self, channels: int) -> Steps:
        return [("grayscale", (self.num_output_channels,))] if self.num_output_channels in (1, 3) else None


class RandomGrayscale(Sometimes):
    """Converts to grayscale with probability `p`, and keeps the number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img)) if happens(self.p) else img


class GaussianBlur(Transform):
    """A Gaussian blur whose standard deviation is `sigma`, or is drawn from that range."""

    _shown = "kernel_size sigma"

    def __init__(self, kernel_size: Sizes, sigma: Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = _settings.height_and_width(kernel_size)
        self.sigma = _settings.bounds("sigma", _settings.per_channel("sigma", sigma, 2), 0)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """Draws a standard deviation."""
        return uniform(sigma_min, sigma_max)

    def forward(self, img: Picture) -> Picture:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))


class RandomErasing(Sometimes):
    """With probability `p`, fills a random rectangle of a tensor with `value`, or with noise if that is `"random"`."""

    _shown = "p scale ratio value inplace"

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Range | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be numbers or "random", not {value!r}')
        self.scale, self.ratio = _settings.bounds("scale", scale, 0, 1), _settings.bounds("ratio", ratio, 1e-9, 1e9)
        self.value, self.inplace = value, inplace

    def forward(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError(f"RandomErasing takes a tensor, as ToTensor returns, not {type(img).__name__}")
        channels, rows, columns = F.get_dimensions(img)
        for _ in range(10 if happens(self.p) else 0):
            height, width = random_sides(rows * columns, self.scale, self.ratio)
            if height < rows and width < columns:
                if isinstance(self.value, str):
                    patch = _C.randn(channels, height, width, dtype=_C.float32, device="cpu")
                else:
                    patch = _C.tensor(_settings.per_channel("value", self.value, channels), device="cpu").view(-1, 1, 1)
                top, left = below(rows - height + 1), below(columns - width + 1)
                return F.erase(img, top, left, height, width, patch.to(img.device), self.inplace)
        return img
