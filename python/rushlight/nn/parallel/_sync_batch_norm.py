"""Batch normalisation with the statistics of all ranks' samples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.autograd.function import Function, once_differentiable
from rushlight.distributed import ProcessGroup, _world, all_gather_into_tensor, all_reduce
from rushlight.nn import functional as F

if TYPE_CHECKING:
    from rushlight.nn.modules.batchnorm import SyncBatchNorm


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == _C.float64 else x.float()


@no_grad()
def _statistics(input: Tensor, group: ProcessGroup) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and biased variance, and the number of values in a channel. A rank's batch may be empty."""
    x, channels = _widened(input), input.shape[1]
    own_count = input.numel() // max(channels, 1)
    own = x.new_zeros((3, channels), dtype=_C.float64)
    if own_count:
        own[0], own[1] = _ops.var_mean(x, _other_dims(x), correction=0)
        own[2] = own_count
    everyone = own.new_empty((group.size(), 3, channels))
    all_gather_into_tensor(everyone, own, group)
    variances, means, counts = everyone.unbind(1)
    count = counts.sum(0)
    # Reading the count makes the host wait for a GPU, and only a rank with so few values has to.
    if own_count < 2 and bool((count < 2).any()):
        raise ValueError("training needs more than 1 value per channel, over all ranks together")
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count
    return mean.to(x.dtype), variance.to(x.dtype), count.to(x.dtype)


class _SyncBatchNorm(Function):
    """The gradients of the weight and the bias are this rank's own, to be averaged like any other."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
        group: ProcessGroup,
    ) -> Tensor:
        ctx.save_for_backward(input, weight, mean, variance, count)
        ctx.eps, ctx.group = eps, group
        return F.batch_norm(input, mean, variance, weight, bias, False, 0.0, eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, mean, variance, count = ctx.saved_tensors
        grad, dims = _widened(grad), _other_dims(input)
        normalized = F.batch_norm(_widened(input), mean, variance, None, None, False, 0.0, ctx.eps)
        sums = _C.stack([(grad * normalized).sum(dims), grad.sum(dims)])
        weight_grad, bias_grad = sums.clone().unbind()
        input_grad = None
        if ctx.needs_input_grad[0]:
            all_reduce(sums, group=ctx.group)
            along_channels = (-1, *[1] * (input.dim() - 2))
            slope, level = (part.view(along_channels) for part in sums / -count)
            scale = (variance + ctx.eps).rsqrt() * (1 if weight is None else weight)
            input_grad = normalized.mul_(slope).add_(level).add_(grad).mul_(scale.view(along_channels))
        wanted = zip((input_grad, weight_grad, bias_grad), ctx.needs_input_grad, strict=False)
        return *(result if is_needed else None for result, is_needed in wanted), *[None] * 5


def normalize(layer: SyncBatchNorm, input: Tensor) -> Tensor:
    """A training step of `layer`. Every rank moves its running statistics alike."""
    group = _world.required(layer.process_group)
    mean, variance, count = _statistics(input, group)
    output: Tensor = _SyncBatchNorm.apply(input, layer.weight, layer.bias, mean, variance, count, layer.eps, group)
    if layer.track_running_stats and layer.running_mean is not None:
        seen = layer.num_batches_tracked.add_(1)
        momentum = 1 / seen.item() if layer.momentum is None else layer.momentum
        for running, latest in ((layer.running_mean, mean), (layer.running_var, variance * (count / (count - 1)))):
            running.copy_(running.to(latest.dtype) * (1 - momentum) + latest * momentum)
    return output
