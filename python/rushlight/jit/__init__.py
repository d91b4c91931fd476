"""Tracing a model into a file that runs without Python and gives the same results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, TypeVar

from rushlight import _C
from rushlight._support import missing as _missing
from rushlight.jit._conditions import require
from rushlight.jit._context import Context
from rushlight.jit._loading import ModelFileError, load
from rushlight.jit._module import ScriptModule, Verification, save
from rushlight.jit._module import refuse_to_save as _refuse_to_save
from rushlight.jit._optimize import freeze, optimize_for_inference
from rushlight.jit._tracing import TracingCheckError, trace
from rushlight.jit._values import TracerWarning
from rushlight.nn import Module as _Module

__all__ = [
    "Context",
    "Final",
    "ModelFileError",
    "ScriptModule",
    "TracerWarning",
    "TracingCheckError",
    "Verification",
    "annotate",
    "export",
    "freeze",
    "ignore",
    "is_scripting",
    "is_tracing",
    "load",
    "optimize_for_inference",
    "require",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "trace_module",
    "unused",
]

_T = TypeVar("_T")


def is_tracing() -> bool:
    """Whether `trace` is recording this thread."""
    return _C.recorder() is not None


def is_scripting() -> bool:
    """Always False: nothing is compiled from Python source."""
    return False


def script(obj: _T, optimize: bool | None = None, *, example_inputs: Sequence[Any] | None = None) -> _T | ScriptModule:
    """Returns the function, class or module unchanged, so it keeps its control flow and still runs in Python.

    With `example_inputs`, a list of tuples of arguments, it is traced on the first and checked on the rest. Only a
    traced result can be saved.
    """
    if example_inputs:
        return trace(obj, example_inputs[0], check_inputs=example_inputs[1:])  # type: ignore[arg-type]
    if isinstance(obj, _Module) and not hasattr(obj, "save"):
        vars(obj)["save"] = _refuse_to_save
    return obj


def trace_module(mod: _Module, inputs: Mapping[str, Any], **options: Any) -> ScriptModule:
    """`trace(mod, inputs["forward"])`. A file holds one graph, so trace any other method by itself."""
    if list(inputs) != ["forward"]:
        raise ValueError(f"jit.trace_module can trace only 'forward', not {list(inputs)}: use jit.trace(mod.method, x)")
    return trace(mod, inputs["forward"], **options)


def export(fn: _T) -> _T:
    """A TorchScript decorator, which has no effect here."""
    return fn


unused = script_if_tracing = script_method = export


def ignore(drop: Any = False, **options: Any) -> Callable[..., Any]:
    """A TorchScript decorator, with or without arguments, which has no effect here."""
    return drop if callable(drop) else export


def annotate(the_type: Any, the_value: _T) -> _T:
    """Returns `the_value` unchanged."""
    return the_value


_missing.explain_missing_names(__name__)

# The name belongs to a module of PyTorch's, which libraries reach through this one.
del annotations
