"""Normalisation layers whose statistics come from a single sample."""

from __future__ import annotations

from rushlight._C import Tensor, layer_members
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType, _size_any_t
from rushlight.nn.modules._layer import WEIGHT_AND_BIAS, Layer, reset_affine, wrong_dims
from rushlight.nn.modules.utils import _single

__all__ = ["CrossMapLRN2d", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Affine(Layer):
    def reset_parameters(self) -> None:
        """Set the scale to 1 and the shift to 0."""
        reset_affine(self.weight, getattr(self, "bias", None))


class LayerNorm(_Affine):
    """(x - mean) / sqrt(var + eps) * weight + bias, over the last dimensions, which have `normalized_shape`."""

    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}, bias={bias}"

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        shape = self.normalized_shape if elementwise_affine else None
        self._add_parameters(device, dtype, weight=shape, bias=shape if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = layer_members(self, WEIGHT_AND_BIAS)
        return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(_Affine):
    """x / sqrt(mean(x²) + eps) * weight, over the last dimensions. `eps` is the dtype's machine epsilon by default."""

    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        self._add_parameters(device, dtype, weight=self.normalized_shape if elementwise_affine else None)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """(x - mean) / sqrt(var + eps) over each of `num_groups` groups of channels, then a channel's scale and shift."""

    _shown = "{num_groups}, {num_channels}, eps={eps}, affine={affine}, bias={bias}"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: _Device = None,
        dtype: _DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        divides = num_groups > 0 and num_channels % num_groups == 0
        self._require(divides, f"num_channels={num_channels} is not divisible by num_groups={num_groups}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        shape = (num_channels,) if affine else None
        self._add_parameters(device, dtype, weight=shape, bias=shape if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = layer_members(self, WEIGHT_AND_BIAS)
        return F.group_norm(input, self.num_groups, weight, bias, self.eps)


class LocalResponseNorm(Layer):
    """x / (k + alpha * mean(x²))^beta, with the mean over `size` neighbouring channels."""

    _shown = "{size}, alpha={alpha}, beta={beta}, k={k}"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CrossMapLRN2d(LocalResponseNorm):
    """An older `LocalResponseNorm`, for batches of images only."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        super().__init__(size, alpha, beta, k)

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4:
            raise wrong_dims(input, (4,))
        return super().forward(input)
