"""Gradient clipping. `foreach` is accepted for PyTorch scripts, and has no effect."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops.foreach import scale_, total_norm
from rushlight.autograd import no_grad
from rushlight.autograd._passes import tensor_list

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [grad for parameter in tensor_list(parameters) if (grad := parameter.grad) is not None]


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements, as if they were one vector."""
    tensors, order = tensor_list(tensors), float(norm_type)
    if not tensors:
        return _C.zeros(())
    with no_grad():
        values = [
            tensor if tensor.layout is _C.strided else tensor.to_sparse().coalesce().values() for tensor in tensors
        ]
        total = total_norm(values, order)
    if error_if_nonfinite and not total.is_meta and not total.isfinite():
        raise RuntimeError(
            f"the gradients' norm of order {order} is non-finite ({total.item()}), so they cannot be clipped"
        )
    return total


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Multiply the gradients by min(max_norm / (total_norm + 1e-6), 1)."""
    with no_grad():
        factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
        if factor.is_cpu and factor.item() == 1:  # reading it elsewhere would wait for the device
            return
        scale_(_gradients(parameters), factor)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Clip the gradients so that their total norm is at most `max_norm`, and return the norm before clipping."""
    listed = tensor_list(parameters)
    if not listed and iter(parameters) is parameters:
        warnings.warn(
            "clip_grad_norm_ got a generator that is empty or used up, so no gradient is clipped", stacklevel=2
        )
    total = get_total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


# The older name.
clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]."""
    grads = _gradients(parameters)
    if any(grad.dtype.is_complex for grad in grads):
        raise NotImplementedError("clip_grad_value_ does not support complex gradients: use clip_grad_norm_")
    with no_grad():
        # Two launches on a GPU, but two passes over the memory.
        on_gpu = [grad for grad in grads if grad.is_cuda]
        if not _C.overloaded_arguments(on_gpu) and _C.foreach("clamp_min_", [on_gpu, -float(clip_value)]) is not None:
            _C.foreach("clamp_max_", [on_gpu, float(clip_value)])
            grads = [grad for grad in grads if not grad.is_cuda]
        for grad in grads:
            grad.clamp_(-float(clip_value), float(clip_value))
