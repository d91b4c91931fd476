"""Switches for whether this thread records operations. Each is a context manager and a decorator."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from rushlight import _C

__all__ = ["enable_grad", "inference_mode", "is_inference_mode_enabled", "no_grad", "set_grad_enabled"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, without the cost of importing inspect


class _ThreadState(threading.local):
    inference = False


_thread = _ThreadState()


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return _thread.inference


def _apply(recording: bool, inference: bool) -> None:
    _thread.inference = inference
    _C.set_grad_enabled(recording and not inference)


class _Switch:
    def __new__(cls, mode: Any = None) -> Any:
        # `@no_grad` without parentheses passes the function here.
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self) -> None:
        # By thread, so that one object can be entered from several, and more than once.
        self._outer: dict[int, list[tuple[bool, bool]]] = {}

    def _wanted(self) -> tuple[bool, bool]:
        """Whether to record, and whether this is inference mode."""
        raise NotImplementedError

    def __enter__(self) -> None:
        self._outer.setdefault(threading.get_ident(), []).append((_C.is_grad_enabled(), _thread.inference))
        _apply(*self._wanted())

    def __exit__(self, *exception: object) -> None:
        stack = self._outer[threading.get_ident()]
        _apply(*stack.pop())
        if not stack:
            del self._outer[threading.get_ident()]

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
    """Stop recording, so that results need no gradient and save nothing for one."""

    def _wanted(self) -> tuple[bool, bool]:
        return False, _thread.inference


class enable_grad(_Switch):
    """Record again inside `no_grad`."""

    def _wanted(self) -> tuple[bool, bool]:
        return True, _thread.inference


class inference_mode(_Switch):
    """As `no_grad`, and `enable_grad` inside it has no effect."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.mode = mode

    def _wanted(self) -> tuple[bool, bool]:
        return not self.mode, self.mode


class set_grad_enabled(_Switch):
    """Turn recording on or off: at once when called alone, else for the block or the function."""

    def __init__(self, mode: bool) -> None:
        super().__init__()
        self.mode = mode
        self._before: bool | None = _C.is_grad_enabled()
        _apply(*self._wanted())

    def _wanted(self) -> tuple[bool, bool]:
        return bool(self.mode), _thread.inference

    def _undo_call(self) -> None:
        if self._before is not None:
            _C.set_grad_enabled(self._before)
            self._before = None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self._undo_call()
        return super().__call__(function)
