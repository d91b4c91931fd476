"""Context managers and decorators that turn gradient computation on or off in this thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from rushlight import _C
from rushlight._C import is_inference_mode_enabled

__all__ = ["enable_grad", "inference_mode", "is_inference_mode_enabled", "no_grad", "set_grad_enabled"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, without the cost of importing inspect


class _Switch(_C.Switch):
    def __new__(cls, mode: Any = None) -> Any:
        # `@no_grad` without parentheses passes the function here.
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def switched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        def switched_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._resume_inside(function(*args, **kwargs)))

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return cast(_Function, switched_generator if flags & _GENERATOR_FLAG else switched)

    def _resume_inside(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The mode holds while the generator runs, and not while its consumer does."""
        resume: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                with self:
                    items = [resume(message)]
            except StopIteration as stop:
                return stop.value
            finally:
                message = None  # an exception held here would form a cycle with its traceback
            try:
                resume, message = generator.send, (yield items.pop())
            except BaseException as error:
                resume, message = generator.throw, error


class no_grad(_Switch):
    """Disable gradient computation, so that results do not require grad and nothing is saved for backward."""

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_grad_mode, (False, None), None


class enable_grad(_Switch):
    """Enable gradient computation, for example inside `no_grad`."""

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_grad_mode, (True, None), None


class inference_mode(_Switch):
    """Like `no_grad`, except that `enable_grad` has no effect inside it."""

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_grad_mode, (not self.mode, bool(self.mode)), None


class set_grad_enabled(_C.GradModeCall, _Switch):
    """Turn gradient computation on or off: immediately as a function, or for a `with` block or decorated function."""

    def __call__(self, function: _Function) -> _Function:
        self._undo_call()
        # Its own block is undone after Ctrl-C only if it is freed, and the wrapper would keep it alive.
        return (enable_grad() if self.mode else no_grad())(function)
