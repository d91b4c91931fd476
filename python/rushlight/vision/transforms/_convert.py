"""Transforms between kinds of image."""

from typing import Any

from rushlight._C import Tensor, dtype
from rushlight.vision.transforms import functional as F
from rushlight.vision.transforms._base import Transform
from rushlight.vision.transforms._settings import Picture, Range


class ToTensor(Transform):
    """Converts a Pillow image or an `[H, W, C]` array to a `[C, H, W]` tensor. uint8 values are scaled to [0, 1]."""

    def forward(self, pic: Picture) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """Converts a Pillow image to a `[C, H, W]` tensor without scaling its values."""

    def forward(self, pic: Picture) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A tensor with channels first, or an array with channels last, as a Pillow image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Picture:
        return F.to_pil_image(pic, self.mode)

    def extra_repr(self) -> str:
        return f"mode={self.mode}" if self.mode else ""


class ConvertImageDtype(Transform):
    """Changes a tensor's dtype, and scales its values to the new range."""

    _shown = "dtype"

    def __init__(self, dtype: dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """`(tensor - mean) / std`, by channel."""

    _shown = "mean std"

    def __init__(self, mean: Range, std: Range, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)
