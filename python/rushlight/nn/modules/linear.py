"""Fully connected layers."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor, layer_members
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import WEIGHT_AND_BIAS, Layer, fill_within_fan, reset_linear_map
from rushlight.nn.modules.module import Module

__all__ = ["Bilinear", "Identity", "Linear", "NonDynamicallyQuantizableLinear"]


class Identity(Module):
    """Returns its input, and ignores its constructor's arguments. It is a placeholder for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Layer):
    """A fully connected layer: y = x Wᵀ + b, over the last dimension."""

    _shown = "in_features={in_features}, out_features={out_features}, bias={bias}"

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: _Device = None, dtype: _DType = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._add_parameters(device, dtype, weight=(out_features, in_features), bias=(out_features,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialise the weights."""
        reset_linear_map(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = layer_members(self, WEIGHT_AND_BIAS)
        return F.linear(input, weight, bias)


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear`, under the name that PyTorch prints for attention's output projection."""


class Bilinear(Layer):
    """y[k] = x1ᵀ W[k] x2 + b[k]."""

    _shown = "in1_features={in1_features}, in2_features={in2_features}, out_features={out_features}, bias={bias}"

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self._require(in1_features > 0, f"in1_features must be positive, not {in1_features}")
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        shape = (out_features, in1_features, in2_features)
        self._add_parameters(device, dtype, weight=shape, bias=(out_features,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialise the weights."""
        fill_within_fan(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)
