"""Subclasses of `Tensor`: their results keep the class, and a `__torch_function__` of their own sees each use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

# A subclass gets a stand-in for each of these, so that they cost plain tensors nothing. Of them only the views are in
# the table of operations, and they are here to be reported as `__get__`.
_ATTRIBUTES = """H T mH mT real imag data device dtype grad grad_fn is_cpu is_cuda is_leaf is_meta is_sparse layout ndim
    requires_grad shape""".split()
_METHODS = """__array__ __bool__ __deepcopy__ __float__ __format__ __index__ __int__ __len__ __repr__ backward data_ptr
    dim element_size is_floating_point item ndimension nelement numel numpy register_hook requires_grad_ retain_grad
    size storage_offset stride tolist untyped_storage""".split()


class DisableTorchFunctionSubclass(_C.Switch):
    """A context manager that disables the `__torch_function__` of subclasses. Modes stay active."""

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_overrides, 1, None


class DisableTorchFunction(_C.Switch):
    """A context manager that disables all `__torch_function__` overrides and modes."""

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_overrides, 2, None


def keeps_class(cls: type[Tensor]) -> bool:
    """Whether operations on its instances give instances, as they do not for `Parameter`."""
    return cls.__torch_function__ is not _C._disabled_torch_function_impl


def converted(result: Any, cls: type[Tensor]) -> Any:
    """The result, with its tensors as instances of `cls`."""
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, tuple | list) and not isinstance(result, _C.Size):
        items = [converted(item, cls) for item in result]
        return result._make(items) if hasattr(result, "_make") else type(result)(items)
    return result


def __torch_function__(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Runs `func` as on plain tensors, and gives the results this class."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    result = _C._disabled_torch_function_impl(func, types, args, kwargs)
    return result if func == Tensor.grad.__get__ else converted(result, cls)  # type: ignore[union-attr]


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if overloaded := _C.overloaded_arguments(args[:1]):
        return _C.handle_torch_function(function, overloaded, args, kwargs)
    return function(*args, **kwargs)


class _StandIn:
    def __init__(self, name: str) -> None:
        self._name = name


class _Attribute(_StandIn):
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        return getattr(Tensor, self._name) if tensor is None else _call(getattr(Tensor, self._name).__get__, tensor)

    def __set__(self, tensor: Tensor, value: Any) -> None:
        _call(getattr(Tensor, self._name).__set__, tensor, value)

    def __delete__(self, tensor: Tensor) -> None:
        getattr(Tensor, self._name).__delete__(tensor)


class _Method(_StandIn):
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        return getattr(Tensor, self._name) if tensor is None else MethodType(self, tensor)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(getattr(Tensor, self._name), *args, **kwargs)


def __init_subclass__(cls: type[Tensor], **options: Any) -> None:
    super(Tensor, cls).__init_subclass__(**options)
    if not keeps_class(cls):
        return
    is_default = getattr(cls.__torch_function__, "__func__", None) is __torch_function__
    for name in ["data"] if is_default else _ATTRIBUTES + _METHODS:
        found = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        real = next(member for member in found if not isinstance(member, _StandIn))
        if real is vars(Tensor)[name]:
            setattr(cls, name, (_Attribute if name in _ATTRIBUTES else _Method)(name))
        elif real is not found[0]:  # one base's stand-in must not hide another's own member
            setattr(cls, name, real)


for _owner, _name, _member in (
    (Tensor, "__torch_function__", classmethod(__torch_function__)),
    (Tensor, "__init_subclass__", classmethod(__init_subclass__)),
    (_C, "DisableTorchFunctionSubclass", DisableTorchFunctionSubclass),
    (_C, "DisableTorchFunction", DisableTorchFunction),
):
    setattr(_owner, _name, _member)
