"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from rushlight._C import Tensor, int64, layer_members
from rushlight.nn import functional as F
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import Layer, reset_affine, wrong_dims
from rushlight.nn.modules.module import Module

if TYPE_CHECKING:
    from rushlight.distributed import ProcessGroup

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(Layer):
    """A norm with a scale, a shift and running statistics for each channel."""

    # The numbers of dimensions that an input may have.
    _input_dims: ClassVar[tuple[int, ...]]
    _version = 2
    _added_in_version: ClassVar[Mapping[str, int]] = {"num_batches_tracked": 2}
    _shown = (
        "{num_features}, eps={eps}, momentum={momentum}, affine={affine}, bias={bias}, "
        "track_running_stats={track_running_stats}"
    )

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: _Device = None,
        dtype: _DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        channels = (num_features,)
        self._add_parameters(
            device, dtype, weight=channels if affine else None, bias=channels if affine and bias else None
        )
        statistics = (
            ("running_mean", channels, dtype),
            ("running_var", channels, dtype),
            ("num_batches_tracked", (), int64),
        )
        for name, shape, kind in statistics:
            self.register_buffer(name, self._empty(name, shape, device, kind) if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            # Not through `init`, which libraries patch to skip the weights.
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Return to the state of a new layer."""
        self.reset_running_stats()
        reset_affine(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._input_dims:
            raise wrong_dims(input, self._input_dims)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, weight, bias = layer_members(self, ("running_mean", "running_var", "weight", "bias"))
        if not self.training:
            return F.batch_norm(input, mean, var, weight, bias, mean is None and var is None, 0.0, self.eps)
        if not self.track_running_stats:
            return F.batch_norm(input, None, None, weight, bias, True, 0.0, self.eps)
        (count,), momentum = layer_members(self, ("num_batches_tracked",)), self.momentum
        if momentum is None:
            momentum = 0.0 if count is None or count.is_meta else 1 / (count.item() + 1)
        try:
            return F.batch_norm(input, mean, var, weight, bias, True, momentum, self.eps)
        except (RuntimeError, ValueError, TypeError):
            count = None  # a refused input changes nothing
            raise
        finally:  # also when a checkpoint's second run stops here, having moved the statistics
            if count is not None:
                count.add_(1)


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of `(batch, channels[, length])`: (x - mean) / sqrt(var + eps) * weight + bias per channel.

    Training uses the batch's statistics, and updates the running statistics with `momentum`, or as a cumulative average
    if that is None. Eval mode uses the running statistics.
    """

    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for `(batch, channels, height, width)`."""

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for `(batch, channels, depth, height, width)`."""

    _input_dims = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm that computes its training statistics over all ranks, on the CPU or a GPU.

    In eval mode, or outside a distributed job, it is plain batch norm.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: ProcessGroup | None = None,
        device: _Device = None,
        dtype: _DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input, not shape {list(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        from rushlight import distributed
        from rushlight.nn.parallel._sync_batch_norm import normalize

        if not (self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1):
            return super().forward(input)
        self._check_input_dim(input)
        return normalize(self, input)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: ProcessGroup | None = None) -> Module:
        """Replaces each batch norm in `module` with a `SyncBatchNorm` that has the same parameters and buffers."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(*settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in list(module._modules.items()):
            if child is not None:
                setattr(converted, name, cls.convert_sync_batchnorm(child, process_group))
        return converted
