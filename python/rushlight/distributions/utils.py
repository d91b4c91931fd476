"""Helpers for writing distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight.autograd import enable_grad

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

_Value = TypeVar("_Value")


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the first tensor's dtype and device."""
    for value in values:
        if not isinstance(value, Tensor | int | float):
            raise ValueError(f"a distribution's parameters must be tensors or numbers, not {type(value).__name__}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else _C.get_default_dtype()
    device = None if like is None else like.device
    tensors = [each if isinstance(each, Tensor) else _C.tensor(each, dtype=dtype, device=device) for each in values]
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return tuple(tensors)
    return tuple(_ops.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept a rounding error away from 0 and 1, so that their logarithms are finite."""
    eps = _ops.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid of log-odds, or the softmax over the last dimension of log-probabilities."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds, or the logarithms, of clamped probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property(Generic[_Value]):
    """A property that is computed on first use and then kept. It records gradients even if that use does not."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value
