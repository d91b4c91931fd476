"""The quantised weight of a convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.quantization._rounding import input_parts, kernel_parts
from rushlight.quantization._weight import QuantizedWeight


class QuantizedKernel(QuantizedWeight):
    """The int8 weight of a convolution in one or two dimensions, with a scale for each output channel.

    The input is quantised to 256 levels from `low` to `high`, and clipped to that range.
    """

    __module__ = "rushlight.quantization"

    def __init__(self, weight: Tensor, low: Tensor, high: Tensor) -> None:
        planar = weight.detach() if weight.dim() == 4 else weight.detach().unsqueeze(2)
        super().__init__(weight.shape, weight.dtype, **kernel_parts(planar), **input_parts(low, high))

    def dequantize(self) -> Tensor:
        return (self.values * self.scales.view(-1, 1, 1, 1)).view(self.shape).to(self.dtype)

    def _integer_form(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._convolve(*args, **kwargs) if name == f"conv{self.dim() - 2}d" else None

    def _convolve(
        self,
        input: Tensor,
        weight: Any,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        rank = self.dim() - 2
        if weight is not self or input.dim() not in (rank + 1, rank + 2):
            return None
        stride, dilation = _planar(stride, rank, 1), _planar(dilation, rank, 1)
        if not isinstance(padding, str):
            padding = _planar(padding, rank, 0)
        elif padding == "valid":
            padding = 0
        elif padding == "same" and stride == [1, 1]:
            spans = [step * (size - 1) for step, size in zip(dilation, _planar(self.shape[2:], rank, 1), strict=True)]
            padding = [span // 2 for span in spans]
            if any(span % 2 for span in spans):
                input = F.pad(input, [0, spans[1] % 2, 0, spans[0] % 2][: 2 * rank])
        else:
            return None  # the float function says what is wrong
        x = input if input.dim() == rank + 2 else input.unsqueeze(0)
        parts = self.values, self.scales, self.input_scale, self.input_zero_point
        y = _C.quantized_conv2d(x if rank == 2 else x.unsqueeze(2), *parts, bias, stride, padding, dilation, groups)
        y = y if rank == 2 else y.squeeze(2)
        return y if x is input else y.squeeze(0)


def _planar(sizes: Any, rank: int, height: int) -> list[int]:
    """A setting for two dimensions. A convolution in one gets `height` for the other."""
    sizes = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return [height] * (2 - rank) + sizes * (rank if len(sizes) == 1 else 1)
