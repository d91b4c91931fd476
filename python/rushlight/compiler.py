"""PyTorch's compiler interface. Nothing is compiled: models always run as they are written."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from rushlight._support import missing as _missing

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

_Model = TypeVar("_Model", bound=Callable[..., Any])


def allow_in_graph(fn: _Model) -> _Model:
    """Returns the function unchanged."""
    return fn


assume_constant_result = allow_in_graph


@overload
def compile(model: _Model, **options: Any) -> _Model: ...
@overload
def compile(model: None = None, **options: Any) -> Callable[[_Model], _Model]: ...
def compile(model: Any = None, **options: Any) -> Any:
    """Returns the model or function unchanged, whatever the options. Without a model, it returns a decorator.

    It does not trace, since a trace would miss changes to Python state. For faster inference, use
    `jit.optimize_for_inference(jit.trace(model, example))`.
    """
    if model is not None and not callable(model):
        raise TypeError(f"compile takes a module or a function, not {type(model).__name__}")
    return allow_in_graph if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator, with or without arguments, that has no effect."""
    return compile(fn)


def is_compiling() -> bool:
    """Always False."""
    return False


is_dynamo_compiling = is_exporting = is_compiling


def reset() -> None:
    """Does nothing."""


cudagraph_mark_step_begin = reset


_missing.explain_missing_names(__name__)
