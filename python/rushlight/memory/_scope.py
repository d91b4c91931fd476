"""Scopes, which close the tensors made in them."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import frames as _frames
from rushlight.memory._lasting import lasting_tensors, reachable_tensors

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_innermost: ContextVar[Scope | None] = ContextVar("rushlight scope", default=None)


def _open_around(candidate: Scope | None, caller: int) -> Scope | None:
    # A new task inherits the variable, but not the scopes.
    while candidate is not None and candidate._caller != caller:
        candidate = candidate._outer
    return candidate


def _current() -> Scope | None:
    candidate = _innermost.get()
    return candidate and _open_around(candidate, _frames.caller())


# The native module calls the next three while any scope is open.


def note_new(tensor: Tensor, _: None) -> None:
    if current := _current():
        current._tensors[id(tensor)] = tensor


def note_grad(grad: Tensor, owner: Tensor) -> None:
    if current := _current():
        current._grad_owners[id(grad)] = owner


def disown(value: object, _: None = None) -> None:
    """Take the tensors in `value` out of every scope, because the graph needs them for backward."""
    holder = _current()
    keys = [id(tensor) for tensor in reachable_tensors([value])] if holder else []
    while holder is not None:
        for key in keys:
            holder._tensors.pop(key, None)
        holder = holder._outer


class Scope:
    """What `scope()` returns."""

    def __init__(self) -> None:
        self._caller: int | None = None
        self._outer: Scope | None = None
        self._line = ""
        # Both by a tensor's id.
        self._tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._grad_owners: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def keep(self, value: _Value) -> _Value:
        """Move the tensors in `value` to the enclosing scope, if there is one, and return `value`."""
        if self._caller is None:
            raise RuntimeError("keep() works inside the scope's with block only")
        outer, holders = _open_around(self._outer, self._caller), [self]
        # What a nested scope has made so far is on its way out through this one.
        inner = _current()
        while inner is not None and inner is not self:
            holders.append(inner)
            inner = inner._outer
        for tensor in reachable_tensors([value]):
            for holder in holders if inner is self else [self]:
                if holder._tensors.pop(id(tensor), None) is not None and outer is not None:
                    outer._tensors[id(tensor)] = tensor
        return value

    def __enter__(self) -> Scope:
        if self._caller is not None:
            raise RuntimeError("this scope is already open: call scope() again for a nested one")
        self._outer, self._caller, self._line = _current(), _frames.caller(), _frames.user_line()
        _innermost.set(self)
        _C.count_scopes(1)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._close_all()
        finally:
            self._caller = None
            self._tensors.clear()
            self._grad_owners.clear()
            _C.count_scopes(-1)
            if _innermost.get() is self:
                _innermost.set(self._outer)

    def _close_all(self) -> None:
        if not self._tensors:
            return
        self.keep([tensor for tensor in lasting_tensors() if id(tensor) in self._tensors])
        how = f"at the end of the scope opened at {self._line}; pass it to that scope's keep() to use it afterwards"
        outer = _open_around(self._outer, cast(int, self._caller))
        # Gradients come last, because they last only if their leaves do.
        for key, tensor in sorted(self._tensors.items(), key=lambda item: item[0] in self._grad_owners):
            owner = self._grad_owners.get(key)
            if owner is not None and not owner.closed and owner.is_leaf and owner.grad is tensor:
                self.keep(tensor)
                if outer is not None:
                    outer._grad_owners[key] = owner
            else:
                tensor._close(how)

    def __call__(self, function: _Function) -> _Function:
        import inspect

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("scope cannot decorate a generator: open a scope between one yield and the next")

        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with Scope() as own:
                return own.keep(function(*args, **kwargs))

        @functools.wraps(function)
        async def scoped_coroutine(*args: Any, **kwargs: Any) -> Any:
            with Scope() as own:
                return own.keep(await function(*args, **kwargs))

        return cast(_Function, scoped_coroutine if inspect.iscoroutinefunction(function) else scoped)


@overload
def scope() -> Scope: ...
@overload
def scope(function: _Function, /) -> _Function: ...
def scope(function: Callable[..., Any] | None = None, /) -> Any:
    """A context manager or decorator that, on exit, closes every tensor that this thread or task created in it.

    Tensors passed to `keep` and a decorated function's result survive. So does long-lived state: the parameters,
    buffers and tensor attributes of live modules, the gradients of leaves, and the state of optimizers and schedulers.
    """
    return Scope() if function is None else Scope()(function)
