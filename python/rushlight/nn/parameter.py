"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import rushlight as rl
from rushlight._C import Tensor

__all__ = ["Buffer", "Parameter"]


def _wrap(cls: type[Tensor], data: Tensor | None, requires_grad: bool) -> Any:
    if not isinstance(data, Tensor | None):
        raise TypeError(f"{cls.__name__} wraps a tensor, not a {type(data).__name__}")
    return Tensor._make_subclass(cls, rl.empty(0) if data is None else data, requires_grad)


def _as_plain_text(tensor: Tensor) -> str:
    return Tensor.__repr__(tensor if tensor.closed else _wrap(Tensor, tensor, tensor.requires_grad))


class Parameter(Tensor):
    """A tensor that is trained: it appears in its module's `parameters()`. It shares memory with `data`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _wrap(cls, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{_as_plain_text(self)}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike other tensors, a parameter leaves its gradient behind."""
        from copy import deepcopy

        twin = memo[id(self)] = _wrap(type(self), self.detach().clone(), self.requires_grad)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin


class Buffer(Tensor):
    """A tensor that belongs to a module and is not trained. Only a `persistent` one is in the `state_dict`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _wrap(cls, data, getattr(data, "requires_grad", False))
        buffer.persistent = persistent
        return buffer

    def __repr__(self) -> str:
        return _as_plain_text(self)
