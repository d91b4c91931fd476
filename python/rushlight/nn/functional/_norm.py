"""Normalisation over batches, instances, groups and neighbouring channels."""

from math import prod

from rushlight import _C
from rushlight._C import Tensor, layer_norm, rms_norm
from rushlight._ops._common import accumulation_type, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import needs_empty_case

from ._shared import autocast_up, rounded_like

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "rms_norm"]
TOP_LEVEL = ["group_norm"]


@operation(writes="running_mean running_var", writes_when="training")
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Batch normalisation: `(input - mean) / sqrt(variance + eps) * weight + bias` for each channel of dimension 1.

    In training it uses the batch's statistics, and updates the running statistics with `momentum`.
    """
    if eps <= 0 and (training or eps < 0):
        raise ValueError(f"batch_norm: eps must be positive (or 0 outside training), not {eps}")
    if input.ndim == 1 and input.shape[0] == 0:
        return input.clone()
    return _C.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _check_per_channel(input: Tensor, **vectors: Tensor | None) -> None:
    if input.ndim < 2:
        raise RuntimeError(f"expected a batch and a channel dimension, not shape {list(input.shape)}")
    for name, vector in vectors.items():
        if vector is None:
            continue
        if vector.shape != input.shape[1:2]:
            raise RuntimeError(
                f"an input of shape {list(input.shape)} needs a {name} of shape [{input.shape[1]}], "
                f"not {list(vector.shape)}"
            )
        if vector.dtype not in (input.dtype, accumulation_type(input.dtype)):
            raise RuntimeError(f"the input is {input.dtype}, but the {name} is {vector.dtype}")


@operation(writes="running_mean running_var", writes_when="use_input_stats")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Instance normalisation: `batch_norm` with each sample's statistics. The running ones track their batch mean."""
    if not use_input_stats:
        return _C.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    _check_per_channel(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    batch, channels, *plane = input.shape
    if prod(plane) == 1:
        raise ValueError(f"each channel of each sample needs more than 1 value, not shape {list(input.shape)}")
    means, variances, scales, shifts = (
        None if vector is None else upcast(vector).repeat(batch) for vector in (running_mean, running_var, weight, bias)
    )
    as_channels = input.reshape(1, batch * channels, prod(plane))
    result = _C.batch_norm(as_channels, means, variances, scales, shifts, True, momentum, eps)
    for running, moved in ((running_mean, means), (running_var, variances)):
        if running is not None and moved is not None and input.numel():
            running.detach().copy_(moved.view(batch, channels).mean(0))
    return result.view(input.shape)


@operation()
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each sample's groups of channels, then scales by `weight` and shifts by `bias`, channel by channel."""
    _check_per_channel(input, weight=weight, bias=bias)
    if input.numel() == num_groups == input.shape[1]:
        raise ValueError(f"each of {num_groups} groups needs more than 1 value, not shape {list(input.shape)}")
    return _C.group_norm(input, num_groups, weight, bias, eps)


@operation()
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean of `x²` over `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"expected at least 3 dimensions, not shape {list(input.shape)}")
    if size <= 0:
        raise RuntimeError(f"size must be positive, not {size}")
    if needs_empty_case(input.numel()):
        return input.clone()
    if input.ndim > 3:
        input = autocast_up(input)
    x = upcast(input)
    squares = _C.constant_pad_nd((x * x).flatten(2), (0, 0, size // 2, (size - 1) // 2))
    means = _C.avg_pool2d(squares.unsqueeze(1), (size, 1), 1).view(input.shape)
    return rounded_like(x / (means * alpha + k).pow(beta), input)
