"""Padding layers. `padding` is one size for every side, or (before, after) pairs from the last dimension back."""

from __future__ import annotations

from typing import ClassVar

from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_t
from rushlight.nn.modules._layer import Layer, wrong_dims
from rushlight.nn.modules.utils import _repeated

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _Pad(Layer):
    _rank: ClassVar[int]
    _mode: ClassVar[str]
    _shown = "{padding}"

    def __init__(self, padding: _size_any_t) -> None:
        super().__init__()
        self.padding = _repeated(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "circular" and input.dim() - self._rank not in (1, 2):
            raise wrong_dims(input, (self._rank + 1, self._rank + 2))
        return F.pad(input, self.padding, self._mode)


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the mirror image of the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with the mirror image of the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with the mirror image of the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension with values from the opposite edge."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions with values from the opposite edge."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions with values from the opposite edge."""

    _rank, _mode = 3, "circular"


class _ConstantPadNd(_Pad):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: _size_any_t, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with `value`."""

    _rank = 3


class _ZeroPadNd(_ConstantPadNd):
    _shown = "{padding}"

    def __init__(self, padding: _size_any_t) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three dimensions with zeros."""
