"""A linear layer and its cross entropy in one call, so that a large vocabulary's logits need not exist at once."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import accumulation_type
from rushlight._ops._define import operation
from rushlight._ops._derivatives import in_blocks

from ._shared import autocast_up, reduced

if TYPE_CHECKING:
    from rushlight.nn.modules.linear_cross_entropy_options import LinearCrossEntropyOptions

__all__ = ["linear_cross_entropy"]


@operation(autocast="down", aliases="input")
def _autocast_down(input: Tensor) -> Tensor:
    return input


def _logits(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    flat = _C.linear(input, weight.flatten(0, -2), None if bias is None else bias.flatten())
    return flat.unflatten(-1, weight.shape[:-1])


@operation(autocast="off")
def _chunk_logits(input: Tensor, weight: Tensor, bias: Tensor | None, dtype: _C.dtype) -> Tensor:
    return _logits(input, weight, bias).to(dtype)


def _chunk_size(options: LinearCrossEntropyOptions, samples: int, features: int, logits: int) -> int | None:
    """The rows of a chunk, or None to leave that to `in_blocks`."""
    method, given = options.chunking_method, options.batch_chunk_size
    if method == "auto" or _C.recorder() is not None:
        return given
    if method is None:
        return given or max(samples, 1)
    # About as many logits as there are inputs.
    rows = -(-samples // max(-(-logits // max(features, 1)), 1))
    rows = max((1 << max(rows - 1, 0).bit_length()) // int(method.partition(":")[2] or 1), 1)
    if given is not None and min(given, samples) != min(rows, samples):
        raise ValueError(f"batch_chunk_size is {given}, but the chunking_method {method!r} gives {rows}")
    return rows


def _total_weight(target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    kept = target != ignore_index
    return (kept if weight is None else weight[target.long() * kept] * kept).sum()


@operation()
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`. `ignore_index` is -100 by default.

    The weight's shape is `(classes, *positions, features)`. With `options`, the logits are computed for a chunk of the
    batch at a time, and once more in the backward pass.
    """
    outputs = linear_weight.shape[:-1]
    if input.ndim not in (1, 2) or not outputs or input.shape[-1] != linear_weight.shape[-1]:
        raise RuntimeError(
            "expected an input ([batch,] features) and a linear_weight (classes, ..., features), "
            f"not {list(input.shape)} and {list(linear_weight.shape)}"
        )
    if input.ndim == 1 and len(outputs) > 1:
        raise RuntimeError(f"a linear_weight of shape {list(linear_weight.shape)} needs a batch of inputs")
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"linear_bias must have shape {list(outputs)}, not {list(linear_bias.shape)}")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("ignore_index cannot be used with a target of probabilities")
    ignored = -100 if ignore_index is None else ignore_index
    if options is None or input.ndim == 1:
        logits = _logits(input, linear_weight, linear_bias)
        return _C.cross_entropy(logits, target, weight, ignored, reduction, label_smoothing)

    if target.shape[:1] != input.shape[:1]:
        raise ValueError(f"a batch of {input.shape[0]} does not fit a target of shape {list(target.shape)}")
    input, *layer = (_autocast_down(each) for each in (input, linear_weight, linear_bias) if each is not None)
    result_type = autocast_up(input.new_empty(0)).dtype
    wide = _C.promote_types(input.dtype, options.acc_dtype or accumulation_type(input.dtype))
    if options.acc_policy == "accurate" or (options.acc_policy == "auto" and input.is_cpu):
        input, *layer = (each.to(wide) if each.dtype == input.dtype else each for each in (input, *layer))
    class_weight = None if weight is None else weight.to(wide)

    def chunk_losses(rows: Tensor, wanted: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        logits = _chunk_logits(rows, matrix, bias, wide)
        return _C.cross_entropy(logits, wanted, class_weight, ignored, "none", label_smoothing)

    length = _chunk_size(options, input.shape[0], input.shape[1], prod(outputs))
    losses = in_blocks(chunk_losses, (input, target), layer, 0, prod(outputs), length)
    if reduction == "mean" and not target.is_floating_point():
        return (losses.sum() / _total_weight(target, class_weight, ignored)).to(result_type)
    return reduced(losses, reduction).to(result_type)
