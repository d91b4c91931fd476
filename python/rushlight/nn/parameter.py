"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor.subclasses import keeps_class
from rushlight.nn.common_types import _Device, _DType

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


def _wrap(cls: type[Tensor], data: Tensor | None, requires_grad: bool) -> Any:
    if not isinstance(data, Tensor | None):
        raise TypeError(f"{cls.__name__} wraps a tensor, not a {type(data).__name__}")
    return Tensor._make_subclass(cls, _C.empty(0) if data is None else data, requires_grad)


def _as_plain_text(tensor: Tensor) -> str:
    return Tensor.__repr__(tensor if tensor.closed else _wrap(Tensor, tensor, tensor.requires_grad))


class _Marking(type):
    """A subclass's instance stays in its class when it is made a parameter or a buffer, and only gets a mark."""

    def __instancecheck__(cls, instance: object) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        return isinstance(instance, Tensor) and vars(cls).get("_mark") in vars(instance)


def _marked(cls: _Marking, data: Tensor | None, requires_grad: bool) -> Any:
    mark = vars(cls).get("_mark")
    if mark is None or not isinstance(data, Tensor) or type(data) is Tensor or not keeps_class(type(data)):
        return _wrap(cls, data, requires_grad)  # type: ignore[arg-type]
    made = data.detach().requires_grad_(requires_grad)
    if type(made) is not type(data):
        raise RuntimeError(
            f"a {type(data).__name__} cannot be a {cls.__name__}, since its detach() gives another class"
        )
    setattr(made, mark, True)
    return made


class Parameter(Tensor, metaclass=_Marking):
    """A tensor that is trained: it appears in its module's `parameters()`. It shares memory with `data`."""

    __torch_function__ = _C._disabled_torch_function_impl
    _mark = "_is_param"

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _marked(cls, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{_as_plain_text(self)}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike other tensors, a parameter leaves its gradient behind."""
        from copy import deepcopy

        copied = memo[id(self)] = _wrap(type(self), self.detach().clone(), self.requires_grad)
        vars(copied).update(deepcopy(vars(self), memo))
        return copied


class Buffer(Tensor, metaclass=_Marking):
    """A tensor that belongs to a module and is not trained. Only a `persistent` one is in the `state_dict`."""

    __torch_function__ = _C._disabled_torch_function_impl
    _mark = "_is_buffer"
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _marked(cls, data, getattr(data, "requires_grad", False))
        buffer.persistent = persistent
        return buffer

    def __repr__(self) -> str:
        return _as_plain_text(self)

    def __format__(self, format_spec: str) -> str:
        is_number = not self.closed and self.dim() == 0 and not self.is_meta
        return format(self.item(), format_spec) if is_number else super().__format__(format_spec)


_C.never_overrides(Parameter)
_C.never_overrides(Buffer)


class _Uninitialized(Tensor):
    """An empty tensor that stands for one whose shape is not known yet."""

    __torch_function__ = _C._disabled_torch_function_impl
    _becomes: ClassVar[type[Tensor]]

    def materialize(self, shape: Sequence[int], device: _Device = None, dtype: _DType = None) -> None:
        """Take a shape, with unset elements. The object stays the same, so an optimizer that holds it will train it."""
        self.data = _C.empty(tuple(shape), device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self._becomes  # type: ignore[assignment]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(f"an {type(self).__name__} has no elements yet: call its module on an input first")

    # On an empty tensor these would succeed, and a count or a custom initialisation would be silently wrong.
    copy_ = fill_ = nelement = normal_ = numel = uniform_ = zero_ = _refuse

    @property
    def shape(self) -> NoReturn:
        """Not known yet."""
        raise RuntimeError(f"an {type(self).__name__} has no shape yet: call its module on an input first")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = _wrap(type(self), self.detach().clone(), self.requires_grad)
        vars(copied).update(vars(self))
        return copied

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(_Uninitialized, Parameter):
    """A lazy module's parameter, until the module has seen an input."""

    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: _Device = None, dtype: _DType = None) -> Self:
        return _wrap(cls, _C.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(_Uninitialized, Buffer):
    """A lazy module's buffer, until the module has seen an input."""

    _becomes = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: _Device = None, dtype: _DType = None, persistent: bool = True
    ) -> Self:
        buffer = _wrap(cls, _C.empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: object) -> bool:
    """Whether it is a parameter or buffer that has no shape yet."""
    return isinstance(param, _Uninitialized)
