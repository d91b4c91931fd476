"""Dropout layers. They do nothing in eval mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from rushlight._C import Tensor
from rushlight.nn.modules._layer import Layer, functional

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(Layer):
    _function: ClassVar[Callable[..., Tensor]]
    _shown = "p={p}, inplace={inplace}"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self._require(0 <= p <= 1, f"p must be between 0 and 1, not {p}")
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_DropoutNd):
    """Zeroes each element with probability p, and scales the rest by 1 / (1 - p)."""

    _function = functional("dropout")


class Dropout1d(_DropoutNd):
    """Dropout of whole channels of `(batch, channels, length)`."""

    _function = functional("dropout1d")


class Dropout2d(_DropoutNd):
    """Dropout of whole channels of `(batch, channels, height, width)`."""

    _function = functional("dropout2d")


class Dropout3d(_DropoutNd):
    """Dropout of whole channels of `(batch, channels, depth, height, width)`."""

    _function = functional("dropout3d")


class AlphaDropout(_DropoutNd):
    """Dropout that keeps the zero mean and unit variance of `SELU`'s output."""

    _function = functional("alpha_dropout")


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels."""

    _function = functional("feature_alpha_dropout")
