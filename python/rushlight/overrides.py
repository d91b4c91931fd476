"""Overriding operations with `__torch_function__`, in an argument's class or in a mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "get_overridable_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]


class TorchFunctionMode(_C.Switch):
    """A context manager whose `__torch_function__` gets each operation on this thread. The mode is off inside it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method __torch_function__")

    def _change(self) -> tuple[Any, Any, Self]:
        return _C.swap_mode, (self, "function"), self


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that runs each call unchanged."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return func(*args, **kwargs or {})


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return _C.function_modes()


def _get_current_function_mode() -> TorchFunctionMode | None:
    return next(reversed(_C.function_modes()), None)


def has_torch_function(relevant_args: Iterable[object]) -> bool:
    """Whether a mode, or the class of one of these arguments, would override a call."""
    return _C.has_torch_function(tuple(relevant_args))


def has_torch_function_unary(argument: object) -> bool:
    """`has_torch_function` of one argument."""
    return _C.has_torch_function((argument,))


def has_torch_function_variadic(*arguments: object) -> bool:
    """`has_torch_function` of the arguments."""
    return _C.has_torch_function(arguments)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[object], *args: Any, **kwargs: Any
) -> Any:
    """Offers `public_api(*args, **kwargs)` to the innermost mode, and then to the classes of `relevant_args`."""
    return _C.handle_torch_function(public_api, _C.overloaded_arguments(tuple(relevant_args)), args, kwargs)


def wrap_torch_function(
    dispatcher: Callable[..., Iterable[object]],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that makes a function overridable. `dispatcher` returns the arguments to check for overrides."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(overridable, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


def is_tensor_like(inp: object) -> bool:
    """Whether it is a tensor, or has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether a `__torch_function__` was called for a method or an attribute of `Tensor`."""
    name = getattr(func, "__name__", "")
    return name == "__get__" or getattr(Tensor, name, None) is func


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose results the default `__torch_function__` leaves as they are."""
    return {vars(Tensor)[name].__get__ for name in ("_base", "grad")}


def _namespaces() -> dict[str, Any]:
    from importlib import import_module

    modules = ("", ".nn.functional", ".nn.init", ".fft", ".linalg", ".special")
    return {**{f"torch{name}": import_module(f"rushlight{name}") for name in modules}, "torch.Tensor": Tensor}


def get_overridable_functions() -> dict[Any, list[Callable[..., Any]]]:
    """For each module, and for `Tensor`, the operations that can be overridden."""
    namespaces = _namespaces().values()
    known = {id(record.function) for record in _C.operations()}
    return {owner: [member for member in vars(owner).values() if id(member) in known] for owner in namespaces}


def resolve_name(f: Callable[..., Any]) -> str | None:
    """An operation's full name under PyTorch, such as `torch.Tensor.add`."""
    name = getattr(f, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"torch.Tensor.{f.__self__.__name__}.{name}"  # type: ignore[attr-defined]
    for prefix, owner in _namespaces().items():
        for own in (name, name.partition("_")[2]):
            if vars(owner).get(own) is f:
                return f"{prefix}.{own}"
    return None


_missing.explain_missing_names(__name__)
