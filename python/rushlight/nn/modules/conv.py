"""Convolutions and transposed convolutions in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rushlight._C import Tensor, layer_members
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType, _size_any_t
from rushlight.nn.modules._layer import WEIGHT_AND_BIAS, Layer, functional, reset_linear_map
from rushlight.nn.modules.utils import _repeated

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Layer):
    """The settings and weights of any convolution."""

    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    _shown = "{in_channels}, {out_channels}, kernel_size={kernel_size}, stride={stride}"
    _shown_unless = (
        ("padding", 0),
        ("dilation", 1),
        ("output_padding", 0),
        ("groups", 1),
        ("bias", True),
        ("padding_mode", "zeros"),
    )

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self._require(groups > 0, f"groups must be positive, not {groups}")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            self._require(channels % groups == 0, f"{name}={channels} is not divisible by groups={groups}")
        modes = _PADDING_MODES[:1] if transposed else _PADDING_MODES
        self._require(padding_mode in modes, f"padding_mode must be one of {modes}, not {padding_mode!r}")
        if isinstance(padding, str):
            self._require(padding in ("same", "valid"), f"padding must be 'same', 'valid' or sizes, not {padding!r}")
            self._require(padding == "valid" or set(stride) == {1}, f"padding='same' needs stride 1, not {stride}")
            spans = [step * (size - 1) * (padding == "same") for step, size in zip(dilation, kernel_size, strict=False)]
        else:
            spans = [2 * size for size in padding]
        self._reversed_padding_repeated_twice = [side for span in spans[::-1] for side in (span // 2, span - span // 2)]
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel_size
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        shape = (first, second // groups, *kernel_size)
        self._add_parameters(device, dtype, weight=shape, bias=(out_channels,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights anew."""
        reset_linear_map(self.weight, self.bias)


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_any_t,
        stride: _size_any_t = 1,
        padding: str | _size_any_t = 0,
        dilation: _size_any_t = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        kernel, steps, gaps, none = (_repeated(size, self._rank) for size in (kernel_size, stride, dilation, 0))
        margin = padding if isinstance(padding, str) else _repeated(padding, self._rank)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            margin,
            gaps,
            False,
            none,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return self._function(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return self._function(padded, weight, bias, self.stride, 0, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, *layer_members(self, WEIGHT_AND_BIAS))


class Conv1d(_Conv):
    """A 1-d convolution of `(batch, in_channels, length)` inputs. The batch dimension is optional."""

    _rank, _function = 1, functional("conv1d")


class Conv2d(_Conv):
    """A 2-d convolution of `(batch, in_channels, height, width)` inputs. The batch dimension is optional."""

    _rank, _function = 2, functional("conv2d")


class Conv3d(_Conv):
    """A 3-d convolution of `(batch, in_channels, depth, height, width)` inputs. The batch dimension is optional."""

    _rank, _function = 3, functional("conv3d")


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _size_any_t,
        stride: _size_any_t = 1,
        padding: _size_any_t = 0,
        output_padding: _size_any_t = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _size_any_t = 1,
        padding_mode: str = "zeros",
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        self._require(not isinstance(padding, str), f"padding must be sizes, not {padding!r}", TypeError)
        sizes = (kernel_size, stride, padding, dilation, output_padding)
        kernel, steps, margin, gaps, extra = (_repeated(size, self._rank) for size in sizes)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            margin,
            gaps,
            True,
            extra,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Any,
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The `output_padding` that gives `output_size`, among the `stride` sizes that a convolution maps alike."""
        if output_size is None:
            return self.output_padding
        if len(output_size) not in (num_spatial_dims, input.dim()):
            raise ValueError(f"output_size must hold {num_spatial_dims} or {input.dim()} sizes, not {len(output_size)}")
        extra = []
        for dim in range(-num_spatial_dims, 0):
            step, span = stride[dim], (dilation[dim] if dilation else 1) * (kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * step - 2 * int(padding[dim]) + span
            if not least <= output_size[dim] < least + step:
                raise ValueError(
                    f"an input of shape {list(input.shape)} gives a size from {least} to {least + step - 1} "
                    f"in dimension {dim}, not {output_size[dim]}"
                )
            extra.append(output_size[dim] - least)
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        weight, bias = layer_members(self, WEIGHT_AND_BIAS)
        return self._function(input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_ConvTransposeNd):
    """A transposed 1-d convolution: the gradient of `Conv1d` with respect to its input. A stride upsamples."""

    _rank, _function = 1, functional("conv_transpose1d")


class ConvTranspose2d(_ConvTransposeNd):
    """A transposed 2-d convolution: the gradient of `Conv2d` with respect to its input. A stride upsamples."""

    _rank, _function = 2, functional("conv_transpose2d")


class ConvTranspose3d(_ConvTransposeNd):
    """A transposed 3-d convolution: the gradient of `Conv3d` with respect to its input. A stride upsamples."""

    _rank, _function = 3, functional("conv_transpose3d")
