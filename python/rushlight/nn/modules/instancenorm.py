"""Instance normalisation."""

from __future__ import annotations

import warnings

from rushlight._C import Tensor
from rushlight._ops._sizes import example_size
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: _Device = None,
        dtype: _DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.dim() == self._input_dims[1]
        batch = input if batched else input.unsqueeze(0)
        if example_size(batch.shape[1]) != self.num_features:
            problem = f"the input has {batch.shape[1]} channels, but num_features is {self.num_features}"
            if self.affine:
                raise ValueError(problem)
            warnings.warn(f"{type(self).__name__}: {problem}", stacklevel=3)
        own_statistics = self.training or not self.track_running_stats
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        output = F.instance_norm(batch, *tensors, own_statistics, self.momentum or 0.0, self.eps)
        return output if batched else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """(x - mean) / sqrt(var + eps), for each channel of each sample of `([batch,] channels, length)`."""

    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for `([batch,] channels, height, width)`."""

    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for `([batch,] channels, depth, height, width)`."""

    _input_dims = (4, 5)
