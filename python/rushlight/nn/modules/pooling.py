"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn.common_types import _size_any_opt_t, _size_any_t
from rushlight.nn.modules._layer import Layer, functional
from rushlight.nn.modules.utils import _repeated

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Pool(Layer):
    _function: ClassVar[Callable[..., Any]]
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def __init__(self, kernel_size: _size_any_t, stride: _size_any_t | None, padding: _size_any_t) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding

    def _spell_out(self, rank: int) -> None:
        self.kernel_size, self.stride, self.padding = (
            _repeated(size, rank) for size in (self.kernel_size, self.stride, self.padding)
        )


class _MaxPoolNd(_Pool):
    _shown = _Pool._shown + ", dilation={dilation}, ceil_mode={ceil_mode}"

    def __init__(
        self,
        kernel_size: _size_any_t,
        stride: _size_any_t | None = None,
        padding: _size_any_t = 0,
        dilation: _size_any_t = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool1d(_MaxPoolNd):
    """The largest value of each window over the last dimension."""

    _function = functional("max_pool1d")


class MaxPool2d(_MaxPoolNd):
    """The largest value of each window over the last two dimensions."""

    _function = functional("max_pool2d")


class MaxPool3d(_MaxPoolNd):
    """The largest value of each window over the last three dimensions."""

    _function = functional("max_pool3d")


class _MaxUnpoolNd(_Pool):
    _rank: ClassVar[int]

    def __init__(self, kernel_size: _size_any_t, stride: _size_any_t | None = None, padding: _size_any_t = 0) -> None:
        super().__init__(kernel_size, stride, padding)
        self._spell_out(self._rank)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """A partial inverse of `MaxPool1d`: puts the maxima back at their indices, with zeros elsewhere."""

    _rank, _function = 1, functional("max_unpool1d")


class MaxUnpool2d(_MaxUnpoolNd):
    """A partial inverse of `MaxPool2d`: puts the maxima back at their indices, with zeros elsewhere."""

    _rank, _function = 2, functional("max_unpool2d")


class MaxUnpool3d(_MaxUnpoolNd):
    """A partial inverse of `MaxPool3d`: puts the maxima back at their indices, with zeros elsewhere."""

    _rank, _function = 3, functional("max_unpool3d")


class _AvgPoolNd(_Pool):
    def __init__(
        self,
        kernel_size: _size_any_t,
        stride: _size_any_t | None = None,
        padding: _size_any_t = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return self._function(input, *window, self.ceil_mode, self.count_include_pad, self.divisor_override)


class AvgPool1d(_AvgPoolNd):
    """The mean of each window over the last dimension."""

    def __init__(
        self,
        kernel_size: _size_any_t,
        stride: _size_any_t | None = None,
        padding: _size_any_t = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self._spell_out(1)

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window over the last two dimensions."""

    _function = functional("avg_pool2d")


class AvgPool3d(_AvgPoolNd):
    """The mean of each window over the last three dimensions."""

    _function = functional("avg_pool3d")


class _LPPoolNd(Layer):
    _function: ClassVar[Callable[..., Tensor]]
    _shown = "norm_type={norm_type}, kernel_size={kernel_size}, stride={stride}, ceil_mode={ceil_mode}"

    def __init__(
        self, norm_type: float, kernel_size: _size_any_t, stride: _size_any_t | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPoolNd):
    """sum(x^p)^(1/p) of each window over the last dimension, with p = `norm_type`."""

    _function = functional("lp_pool1d")


class LPPool2d(_LPPoolNd):
    """sum(x^p)^(1/p) of each window over the last two dimensions, with p = `norm_type`."""

    _function = functional("lp_pool2d")


class LPPool3d(_LPPoolNd):
    """sum(x^p)^(1/p) of each window over the last three dimensions, with p = `norm_type`."""

    _function = functional("lp_pool3d")


class _FractionalMaxPoolNd(Layer):
    _function: ClassVar[Callable[..., Any]]
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: _size_any_t,
        output_size: _size_any_t | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.return_indices = _repeated(kernel_size, self._rank), return_indices
        self.register_buffer("_random_samples", _random_samples)
        self.output_size = None if output_size is None else _repeated(output_size, self._rank)
        self.output_ratio = None if output_ratio is None else _repeated(output_ratio, self._rank)
        self._require(all(size > 0 for size in self.kernel_size), f"kernel_size must be positive, not {kernel_size}")
        self._require((output_size is None) != (output_ratio is None), "pass either output_size or output_ratio")
        shrinks = all(0 < ratio < 1 for ratio in self.output_ratio or ())
        self._require(shrinks, f"output_ratio must be between 0 and 1, not {output_ratio}")

    def forward(self, input: Tensor) -> Any:
        settings = self.kernel_size, self.output_size, self.output_ratio, self.return_indices
        return self._function(input, *settings, _random_samples=self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Fractional max pooling over the last two dimensions: random strides shrink them by any ratio."""

    _function = functional("fractional_max_pool2d")
    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Fractional max pooling over the last three dimensions: random strides shrink them by any ratio."""

    _function = functional("fractional_max_pool3d")
    _rank = 3


class _AdaptiveAvgPoolNd(Layer):
    _function: ClassVar[Callable[..., Tensor]]
    _shown = "output_size={output_size}"

    def __init__(self, output_size: _size_any_opt_t) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last dimension."""

    _function = functional("adaptive_avg_pool1d")


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last two dimensions."""

    _function = functional("adaptive_avg_pool2d")


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover the last three dimensions."""

    _function = functional("adaptive_avg_pool3d")


class _AdaptiveMaxPoolNd(Layer):
    _function: ClassVar[Callable[..., Any]]
    _shown = "output_size={output_size}"

    def __init__(self, output_size: _size_any_opt_t, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last dimension."""

    _function = functional("adaptive_max_pool1d")


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last two dimensions."""

    _function = functional("adaptive_max_pool2d")


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The largest values of `output_size` windows that cover the last three dimensions."""

    _function = functional("adaptive_max_pool3d")
